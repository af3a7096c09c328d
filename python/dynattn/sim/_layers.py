"""What a design runs on: a given pattern, or activations from which it picks its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._binding import Pattern, attention, execute
from ._chip import join_heads, run_on_chip
from ._design import SELECTION_KEYS, Design
from ._rules import Head

_PREDICTOR_KEYS = ("predict_bits", "query_pruning", "m", "n")
_ON_CHIP = ("dynax", "nm")  # the kinds whose arithmetic is modelled
_PLAIN_KEYWORDS = ("scale", "enable_gqa", "is_causal", "alignment")


@dataclass(frozen=True, eq=False)
class Mask:
    """A pattern that every design must execute. With `causal` the last query is at the last key."""

    pattern: Pattern
    head_size: int = 64
    causal: bool = False
    group: int = field(default=1, kw_only=True)
    """How many consecutive heads share their keys and values."""

    @staticmethod
    def from_array(mask: Any, head_size: int = 64, causal: bool = False) -> Mask:
        """From `[..., Lq, Lk]` of booleans, or of zeros and ones; true keeps a score."""
        mask = np.asarray(mask)
        if mask.ndim < 2 or mask.size == 0 or mask.dtype.kind not in "biuf":
            raise ValueError(
                f"a mask is booleans or numbers [..., Lq, Lk] with no size zero, "
                f"not {mask.dtype} {list(mask.shape)}"
            )
        heads = (_kept(mask[index], causal) for index in np.ndindex(mask.shape[:-2]))
        pattern = join_heads(map(Pattern.from_mask, heads), math.prod(mask.shape[:-3]))
        return Mask(pattern, head_size, causal)

    def pattern_for(self, design: Design) -> Pattern:
        if design.rule:
            raise ValueError(f"{design.rule.name} needs activations; a mask is already a pattern")
        return self.pattern


def _kept(head: Any, causal: bool) -> Any:
    if head.dtype != bool and (other := head[(head != 0) & (head != 1)]).size:
        raise ValueError(f"a mask holds 1 (kept) and 0 alone, but this one holds {other[0]}")
    if causal and np.triu(head, head.shape[1] - head.shape[0] + 1).any():
        raise ValueError("the mask keeps a key after its query, so it is not causal")
    return head != 0


def _check_shapes(q: Any, k: Any, v: Any) -> None:
    shapes = tuple(np.shape(operand) for operand in (q, k, v))
    if (
        any(len(shape) != 4 or 0 in shape for shape in shapes)
        or k.shape != v.shape
        or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3])
        or q.shape[1] % k.shape[1]
    ):
        raise ValueError(
            "q must be [B, H, Lq, D], and k and v [B, Hkv, Lk, D] with Hkv dividing H and no size "
            f"zero; they are {shapes[0]}, {shapes[1]} and {shapes[2]}"
        )


@dataclass(eq=False)
class Activations:
    """One layer's inputs, from which each design picks its own pattern.

    They are NumPy arrays: q is `[B, H, Lq, D]`, and k and v are `[B, Hkv, Lk, D]` with Hkv dividing
    H. No `scale` means 1 / √D. With `causal` the last query is at the last key. As on the chip,
    each head has scales of its own, so its pattern does not depend on the heads beside it.
    """

    q: Any
    k: Any
    v: Any
    scale: float | None = None
    causal: bool = False
    name: str = field(default="", kw_only=True)
    """The attention module's, which a profile needs."""
    heads: Sequence[int] | None = field(default=None, kw_only=True)
    """The heads' numbers in that module, if these are not all of them."""
    _last: tuple[object, Pattern] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        _check_shapes(self.q, self.k, self.v)
        if not all(np.isfinite(operand).all() for operand in (self.q, self.k, self.v)):
            raise ValueError("q, k and v must be finite")

    @staticmethod
    def from_call(call: Any) -> Activations:
        """From the `dynattn.hf.AttentionCall` that `watch` shows, if a chip could run it."""
        problem = call.problem
        for name, value in problem.items():
            is_idle = value is None or (name == "window" and value == (None, None))
            if name not in _PLAIN_KEYWORDS and not is_idle:
                raise ValueError(f"{call.layer} needs `{name}`, which no simulated chip has")
        q, k, v = (x.detach().float().numpy() for x in (call.query, call.key, call.value))
        causal = bool(problem.get("is_causal"))
        if causal and problem.get("alignment") != "bottom_right":  # the later keys are empty slots
            k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
        return Activations(q, k, v, problem.get("scale"), causal, name=call.layer)

    @property
    def head_size(self) -> int:
        return int(self.q.shape[3])

    @property
    def group(self) -> int:
        return int(self.q.shape[1] // self.k.shape[1])

    def pattern_for(self, design: Design) -> Pattern:
        """What the design's rule keeps. A sweep of other parameters reuses the last answer."""
        if self._last is None or self._last[0] != _rule_of(design):
            patterns = (_select(design, head) for head in self._heads())
            self._last = _rule_of(design), join_heads(patterns, len(self.q))
        return self._last[1]

    def output_for(self, design: Design) -> Any:
        """Attention in the chip's arithmetic where that is modelled, else exact on its pattern."""
        pattern = self.pattern_for(design)
        if not self._is_on_chip(design):
            return execute(*self._floats(), pattern, **self._problem())
        output = np.empty(self.q.shape, np.float32)
        heads = zip(self._heads(), output.reshape(-1, *output.shape[2:]), strict=True)
        for number, (head, rows) in enumerate(heads):
            run_on_chip(design, head, _mask_of(pattern, number), rows)
        return output

    def _is_on_chip(self, design: Design) -> bool:
        """The chip cannot weight a sampled key, so such a pattern is executed in f32."""
        weights = self.pattern_for(design).multipliers
        return design.kind in _ON_CHIP and (weights is None or bool((weights == 1).all()))

    def _squared_errors(self, design: Design, output: Any) -> dict[str, float]:
        """Of the output against the library's in f32; "reference" is dense attention's size."""
        dense = attention(*self._floats(), method="dense", **self._problem())
        differences = {"reference": dense, "against_dense": output - dense}
        if self._is_on_chip(design):
            same = execute(*self._floats(), self.pattern_for(design), **self._problem())
            differences["against_same_pattern"] = output - same
        return {name: float(np.square(x, dtype=float).sum()) for name, x in differences.items()}

    def _floats(self) -> tuple[Any, Any, Any]:
        q, k, v = (np.ascontiguousarray(x, np.float32) for x in (self.q, self.k, self.v))
        return q, k, v

    def _problem(self) -> dict[str, Any]:
        layout = {"is_causal": self.causal, "alignment": "bottom_right", "enable_gqa": True}
        return {"scale": self.scale, **layout}

    def _heads(self) -> Iterator[Head]:
        q, k, v = self._floats()
        scale = 1 / math.sqrt(self.head_size) if self.scale is None else self.scale
        for item, head in np.ndindex(q.shape[:2]):
            shared, number = (item, head // self.group), self.heads[head] if self.heads else head
            yield Head(q[item, head], k[shared], v[shared], scale, self.causal, self.name, number)


def _rule_of(design: Design) -> object:
    keys = SELECTION_KEYS + _PREDICTOR_KEYS
    return design.rule or (design.kind, [design.parameters.get(key) for key in keys])


def _select(design: Design, head: Head) -> Pattern:
    rows, keys = len(head.q), len(head.k)
    if design.rule:
        return design.rule.choose(head)
    if design.kind in _ON_CHIP:
        return Pattern.from_mask(run_on_chip(design, head))
    if design.kind != "dense":
        return head.select(**design.method_options(keys))
    tiles = -(-rows // (height := min(rows, 256)))
    every = np.tile(np.arange(keys, dtype=np.int32), tiles)
    return Pattern((1, 1, rows, keys), height, np.arange(tiles + 1) * keys, every)


def _mask_of(pattern: Pattern, head: int) -> Any:
    """One head's, counted over the batch."""
    tiles = -(-pattern.shape[2] // pattern.tile_rows)
    offsets = pattern.offsets[head * tiles : (head + 1) * tiles + 1]
    indices = pattern.indices[offsets[0] : offsets[-1]]
    alone = Pattern((1, 1, *pattern.shape[2:]), pattern.tile_rows, offsets - offsets[0], indices)
    return alone.to_mask()[0, 0]


Layer = Mask | Activations
