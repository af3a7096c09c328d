"""The four stages, each alone. They take the keywords of `attention`, and record no gradient."""

from typing import Any

import numpy as np

from .arrays import Array, empty_like, with_equal_heads
from .call import Call
from .libraries import core
from .native import whole_number
from .pattern import Blocks, Pattern, parts_of, pattern_from
from .stats import Stats, record, timing_for


def predict(query: Array, key: Array, **keywords: Any) -> Array:
    """The method's estimate of every score, in float32, with minus infinity where hidden."""
    call = Call((query, key), keywords)
    estimates = empty_like(query, call.shape(call.heads, call.rows, call.keys), float32=True)
    core.predict(call.handle, call.folded(estimates, "estimates"))
    return estimates


def select(
    query: Array,
    key: Array,
    value: Array | None = None,
    *,
    estimates: Array | None = None,
    stats: Stats | None = None,
    **keywords: Any,
) -> Pattern:
    """The pattern that `attention` would execute, or the one that `estimates` lead to.

    `tile` weighs keys by their values. With no `value` it takes them to be unrelated and of equal
    length, so the pattern then differs from the one that `attention` would execute.
    """
    if value is not None and keywords.get("enable_gqa"):
        key, value = with_equal_heads(query, key, value)
    call = Call((query, key) if value is None else (query, key, value), keywords)
    parts, counted = core.select(
        call.handle, call.folded(estimates, "estimates"), timing_for(stats)
    )
    record(stats, counted)
    return pattern_from(parts)


def schedule(pattern: Pattern, *, slots: int, width: int, strip: int = 0, span: int = 1) -> Blocks:
    """Packs a pattern for an array that takes `slots` runs of at most `width` keys at once.

    A run lies in one aligned `strip` of keys, or anywhere if that is 0, and a block's runs lie in
    at most `span` strips.
    """
    offsets, runs = core.schedule(
        parts_of(pattern),
        whole_number(slots, "slots"),
        whole_number(width, "width"),
        whole_number(strip, "strip", 0),
        whole_number(span, "span"),
    )
    return Blocks(np.frombuffer(offsets, np.int64), np.frombuffer(runs, np.int64).reshape(-1, 3))


def execute(
    query: Array,
    key: Array,
    value: Array,
    pattern: Pattern,
    *,
    stats: Stats | None = None,
    **keywords: Any,
) -> Array:
    """Exact attention over a pattern."""
    if keywords.get("enable_gqa"):
        key, value = with_equal_heads(query, key, value)
    call = Call((query, key, value), keywords)
    output = call.empty_output(query)
    folded = call.folded(output, "output")
    record(stats, core.execute(call.handle, parts_of(pattern), folded, timing_for(stats)))
    return output
