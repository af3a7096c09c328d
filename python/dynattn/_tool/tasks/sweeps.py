"""The settings that `dynattn compare` tries for each method, from gentle to harsh."""

from collections.abc import Callable
from typing import Any

Sweep = Callable[[int], list[dict[str, Any]]]  # given the length

SWEEPS: dict[str, Sweep] = {
    "tile": lambda length: [{"tolerance": value} for value in (0.05, 0.15, 0.5)],
    "xm": lambda length: [{"n": n} for n in (32, 16, 8)],
    "nm": lambda length: [{"n": n} for n in (16, 8, 4)],
    "topk": lambda length: [{"top_k": max(length // part, 1)} for part in (8, 16, 32)],
    "sanger": lambda length: [{"threshold": float(f"{x / length:.2g}")} for x in (0.3, 1, 3)],
    "salo": lambda length: [{}],
    "window": lambda length: [{"near_keys": max(length // part, 1)} for part in (8, 16, 32)],
}


def sweep(method: str, length: int) -> list[dict[str, Any]]:
    """A method without a sweep runs at its defaults."""
    settings = SWEEPS[method](length) if method in SWEEPS else [{}]
    return [{"method": method, **setting} for setting in settings]
