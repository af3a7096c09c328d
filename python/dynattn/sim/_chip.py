"""Attention in DynaX's own fixed-point arithmetic, and patterns put together head by head."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._binding import Pattern
from .._binding.libraries import simulator
from ._design import Design
from ._rules import Head


def run_on_chip(design: Design, head: Head, mask: Any = None, output: Any = None) -> Any:
    """Gives the mask of a "dynax" or "nm" design, unless one is given, and fills any `output`."""
    (rows, size), keys, selects = head.q.shape, len(head.k), mask is None
    mask = np.empty((rows, keys), bool) if selects else np.ascontiguousarray(mask)
    words = None if output is None else np.empty((rows, size), np.int16)
    operands, sizes = (head.q, head.k, head.v), (rows, keys, size)
    worth = simulator().run_head(
        design._handle(), sizes, operands, head.scale, head.causal, selects, mask, words
    )
    if words is not None:
        output[:] = words * worth
    return mask


def join_heads(patterns: Iterable[Pattern], batch: int) -> Pattern:
    """From the pattern of each head of each item. They have one shape and one height of tile."""
    heads = list(patterns)
    counts = np.concatenate([[0], *(np.diff(x.offsets) for x in heads)])
    multipliers = None
    if any(x.multipliers is not None for x in heads):
        parts = [np.ones(len(x.indices)) if x.multipliers is None else x.multipliers for x in heads]
        multipliers = np.concatenate(parts, dtype=np.float32)
    return Pattern(
        (batch, len(heads) // batch, *heads[0].shape[2:]),
        heads[0].tile_rows,
        counts.cumsum(dtype=np.int64),
        np.concatenate([x.indices for x in heads]),
        multipliers,
    )
