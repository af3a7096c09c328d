"""The arguments of one library call. The compiled module reads and checks them."""

import sys
from typing import Any

import numpy as np

from .arrays import Array, empty_like, fold_batch, is_torch
from .libraries import core

_OPERANDS = ("query", "key", "value")
_BATCHED_KEYWORDS = ("attn_mask", "bias", "learned_q", "learned_k")


def check_option_types(keywords: dict[str, Any], heads: int) -> None:
    """Refuses an unknown option, or one of the wrong type."""
    core.check_options(dict(keywords), heads)


def fold_call(
    operands: tuple[Array, ...], keywords: dict[str, Any]
) -> tuple[tuple[int, ...], tuple[Array, ...], dict[str, Any]]:
    """The batch's dimensions if it has several, and the arguments with those folded into one."""
    for operand in operands:
        if getattr(operand, "ndim", 0) > 4:
            break
    else:
        return (), operands, keywords
    if keywords.get("page_table") is not None:
        raise ValueError("query, key and value have at most four dimensions with a page_table")
    if keywords.get("packed"):
        raise ValueError("query, key and value have at most four dimensions with packed=True")
    shapes = sorted({tuple(getattr(array, "shape", ())[:-3]) for array in operands})
    try:
        outer = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"query, key and value have different batches: {shapes}") from None
    operands = tuple(fold_batch(x, outer, n) for x, n in zip(operands, _OPERANDS, strict=False))
    folded = {name: fold_batch(keywords.get(name), outer, name) for name in _BATCHED_KEYWORDS}
    return outer, operands, keywords | folded


class Call:
    """A query, a key and perhaps a value, with the keywords of `attention`, on `device` or the CPU.

    `handle` keeps alive whatever they point to.
    """

    def __init__(
        self, operands: tuple[Array, ...], keywords: dict[str, Any], device: Any = None
    ) -> None:
        if is_torch(operands[0]):
            from .transforms import refuse_transforms

            refuse_transforms("dynattn's stages", (*operands, *keywords.values()))
        self._outer, operands, keywords = fold_call(operands, keywords)
        follows_torch = device is None and is_torch(operands[0])
        threads = sys.modules["torch"].get_num_threads() if follows_torch else 0
        (
            self.handle,
            self._dimensions,
            self.batch,
            self.heads,
            self.key_heads,
            self.rows,
            self.keys,
            self.value_size,
        ) = core.describe(operands, keywords, device, threads)

    def folded(self, array: Array, name: str) -> Array:
        """With one batch dimension, as the library takes it."""
        return fold_batch(array, self._outer, name) if self._outer else array

    def shape(self, heads: int, length: int, size: int) -> tuple[int, ...]:
        """[..., heads, length, size], with as many dimensions as the operands."""
        if self._outer:
            return (*self._outer, heads, length, size)
        return (self.batch, heads, length, size)[-self._dimensions :]

    def empty_output(self, query: Array, rows_first: bool = False) -> Array:
        """With `rows_first`, it is laid out in memory as `[..., rows, heads, value size]`."""
        if rows_first and self.rows > 1 and self.heads > 1:
            shape = self.shape(self.rows, self.heads, self.value_size)
            return empty_like(query, shape).swapaxes(-2, -3)
        return empty_like(query, self.shape(self.heads, self.rows, self.value_size))
