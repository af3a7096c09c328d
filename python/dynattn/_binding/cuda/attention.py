"""The fused call on a GPU."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..pattern import Pattern
from ..stats import Stats
from . import library
from .call import DeviceCall
from .dense import needs_no_mask, run_dense
from .stats import add_sparse, counts_for, describe

# Why a decoding step runs dense, by the step's signature. A step that is like an earlier one but
# for its number of keys has nothing new to check or to plan.
_known_steps: dict[Hashable, str] = {}
_MOST_KNOWN_STEPS = 256


class _Planned:
    """A call that has passed every check."""

    def __init__(self, *operands: torch.Tensor, rows_first: bool = False, **keywords: Any) -> None:
        self.call = call = DeviceCall(operands, keywords)
        self.output: torch.Tensor = call.empty_output(operands[0], rows_first)
        self._arguments = call.handle, call.folded(self.output, "output")
        self._bytes, self.tile_rows, self._path, self.note = library.load().plan(*self._arguments)

    def run(self, stats: Stats | None, kept: int = 0, doublings: int = 0) -> torch.Tensor:
        """`kept` and `doublings` are addresses, as in `dynattn_cuda_launch`."""
        call = self.call
        # PyTorch's allocator reuses this only for later work on the same stream.
        workspace = torch.empty(self._bytes, dtype=torch.uint8, device=call.device)
        counts = errors = None
        if stats is not None:
            counts = counts_for(stats, call.heads, call.device)
            if self._path == "sparse":  # its error is weighted by its own counts
                counts, errors = torch.zeros_like(counts), counts.new_zeros(2, dtype=torch.float64)
        addresses = (0 if x is None else x.data_ptr() for x in (counts, errors))
        memory = [workspace.data_ptr(), self._bytes, *addresses, kept, doublings]
        with library.stream_on(call.device) as stream:
            library.load().attention(*self._arguments, stream, *memory)
        if counts is not None and errors is not None:
            add_sparse(stats, counts, errors)
        if stats is not None:
            describe(stats, self._path, "cuda", self.note, self._bytes)
        return self.output


def _is_plain(*operands: torch.Tensor) -> bool:
    """Whether PyTorch's fused kernels take the operands: four dimensions and no broadcasting."""
    query, key, value = operands
    whole = all(x.ndim == 4 and x.numel() and len(x) == len(query) for x in operands)
    return whole and query.shape[1] >= key.shape[1] == value.shape[1]


def _step_signature(operands: tuple[Any, ...], keywords: dict[str, Any]) -> Hashable:
    """All that a plain decoding step's plan depends on, or None for any other call."""
    if not (all(isinstance(x, torch.Tensor) for x in operands) and _is_plain(*operands)):
        return None
    query, key, value = operands
    scalars = all(isinstance(x, int | float | str | None) for x in keywords.values())
    if not scalars or query.shape[2] != 1 or key.shape[2] != value.shape[2]:
        return None
    tensors = ((x.device, x.dtype, x.shape[1], x.shape[3]) for x in operands)
    return *tensors, *((name, type(x), x) for name, x in keywords.items())


def hand_over(
    operands: tuple[torch.Tensor, ...], keywords: dict[str, Any], stats: Stats | None, why: str
) -> torch.Tensor:
    """For a model's call that this back end cannot serve. A paper's method never runs dense."""
    if keywords.get("method") not in (None, "tile", "dense"):
        raise NotImplementedError(why)
    alone = operands[0].ndim == 3
    output = run_dense(tuple(x[None] if alone else x for x in operands), keywords, stats, why)
    warnings.warn(f"dynattn runs PyTorch's dense attention instead: {why}", stacklevel=1)
    return output[0] if alone else output


def run_attention(
    *operands: torch.Tensor,
    stats: Stats | None = None,
    rows_first: bool = False,
    or_dense: bool = False,
    **keywords: Any,
) -> torch.Tensor:
    """With `or_dense`, PyTorch runs what would be refused."""
    library.load()  # a missing back end is an error even then
    signature = _step_signature(operands, keywords)
    if note := _known_steps.get(signature):
        return run_dense(operands, keywords, stats, note).contiguous()
    try:
        planned = _Planned(*operands, rows_first=rows_first, **keywords)
    except NotImplementedError as refusal:
        if not or_dense:
            raise
        output = hand_over(operands, keywords, stats, str(refusal))
    else:
        call, note = planned.call, planned.note
        if not (note and _is_plain(*operands) and needs_no_mask(call.rows, call.keys, keywords)):
            return planned.run(stats)
        output = run_dense(operands, keywords, stats, note)
        if signature is not None and len(_known_steps) < _MOST_KNOWN_STEPS:
            _known_steps[signature] = note
    return output if rows_first else output.contiguous()


def attention_and_pattern(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **keywords: Any
) -> tuple[torch.Tensor, Pattern]:
    """`dynattn.attention` for CUDA tensors, and the pattern that it executed.

    For study: it waits for the device, has no gradient, and takes two bytes for each tile and key.
    """
    stats = keywords.pop("stats", None)
    planned = _Planned(query, key, value, **keywords)
    call, tile_rows = planned.call, planned.tile_rows
    tiles = call.batch, call.heads, -(-call.rows // tile_rows)
    kept = torch.empty(*tiles, -(-call.keys // 32), dtype=torch.int32, device=call.device)
    doublings = torch.empty(*tiles, call.keys, dtype=torch.uint8, device=call.device)
    output = planned.run(stats, kept.data_ptr(), doublings.data_ptr())
    mask = np.unpackbits(kept.cpu().numpy().view(np.uint8), -1, call.keys, "little").view(bool)
    powers = doublings.cpu().numpy()[mask]
    return output, replace(
        Pattern.from_mask(mask),
        shape=(call.batch, call.heads, call.rows, call.keys),
        tile_rows=tile_rows,
        multipliers=np.exp2(powers, dtype=np.float32) if powers.any() else None,
    )
