"""Reads masks, picks layers and heads, and writes results."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..._formats.captures import Layer
from ...sim import Activations, Mask, Result

USUAL_LENGTH = 1024  # tokens, for `sim` and `show` alike


def chosen(flag: str, numbers: list[int], count: int) -> list[int]:
    """`numbers`, checked to be distinct and below `count`. Empty means all."""
    for number in numbers:
        if not 0 <= number < count:
            raise ValueError(f"{flag} must be from 0 to {count - 1}, not {number}")
        if numbers.count(number) > 1:
            raise ValueError(f"{flag} gives {number} twice")
    return numbers or list(range(count))


def activations_of(layer: Layer, heads: list[int]) -> Activations:
    """With no `heads`, all of them."""
    q, k, v = layer.q, layer.k, layer.v
    if heads:
        shared = [head * k.shape[1] // q.shape[1] for head in chosen("--head", heads, q.shape[1])]
        q, k, v = q[:, heads], k[:, shared], v[:, shared]
    return Activations(q, k, v, layer.scale, layer.causal, name=layer.name, heads=heads or None)


def _read_tensor(path: Path, name: str | None) -> Any:
    with safe_open(path, "numpy") as file:
        names = list(file.keys())
        if name not in names and (name is not None or len(names) != 1):
            raise ValueError(f"choose one of its tensors with --tensor: {', '.join(names[:20])}")
        return file.get_tensor(name or names[0])


def read_mask(
    path: Path, tensor: str | None, head_size: int, causal: bool, heads: list[int]
) -> Mask:
    """With no `heads`, all of them."""
    try:
        if path.suffix.lower() == ".safetensors":
            mask = _read_tensor(path, tensor)
        elif path.suffix.lower() != ".npy" or tensor is not None:
            raise ValueError("give a .npy file, or a .safetensors file and perhaps --tensor")
        else:
            mask = np.lib.format.open_memmap(path, "r")
        if heads and mask.ndim >= 2:
            mask = mask[None] if mask.ndim == 2 else mask
            mask = mask[..., chosen("--head", heads, mask.shape[-3]), :, :]
        return Mask.from_array(mask, head_size, causal)
    except (SafetensorError, ValueError, TypeError, OSError) as error:
        raise ValueError(f"{path} is not a usable mask: {error}") from None


def as_json(results: Sequence[Result]) -> str:
    """One object for one result, else a list of them."""
    return json.dumps(results[0] if len(results) == 1 else results, indent=2, allow_nan=False)


def _cells(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
            yield prefix + key, f"'{value}" if formula else value


def as_csv(results: Sequence[Result]) -> str:
    """A row a result, with nested keys joined by dots."""
    rows = [dict(_cells(result)) for result in results]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
