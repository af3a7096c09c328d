"""The fused call."""

from typing import Any

from ._arrays import Array, check_array, empty_like, is_torch
from ._call import Call
from ._native import library
from ._stats import Stats, collecting


def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    **keywords: Any,
) -> Array:
    """Dynamic sparse attention, called like PyTorch's `scaled_dot_product_attention`.

    Takes torch tensors or NumPy arrays, `[..., heads, length, head size]`, and returns the query's
    kind and type. The keywords describe the problem further (`alignment`, `window`, `bias`,
    `softcap`, `alibi_slopes`, `sinks`, `extents`), choose a method (`method`, `threshold`, ...),
    or ask for `stats`. docs/python.md lists them.
    """
    if dropout_p != 0:
        raise NotImplementedError("dropout_p must be 0: dynattn has no attention dropout")
    keywords.update(attn_mask=attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)
    if is_torch(query):
        from ._torch import attention as torch_attention

        return torch_attention(query, key, value, keywords)
    return attend(query, key, value, **keywords)[0]


def empty_output(call: Call, query: Array, value: Array, rows_first: bool) -> Array:
    shape = call.result_shape(value.shape[-1])
    if rows_first:
        return empty_like(query, (*shape[:-3], shape[-2], shape[-3], shape[-1])).swapaxes(-2, -3)
    return empty_like(query, shape)


def attend(
    query: Array,
    key: Array,
    value: Array,
    *,
    stats: Stats | None = None,
    rows_first: bool = False,
    **keywords: Any,
) -> tuple[Array, Call]:
    """Checks and runs a call on the CPU.

    With `rows_first`, the result is laid out in memory as `[..., rows, heads, value size]`.
    """
    check_array(value, "value")
    call = Call(query, key, value, **keywords)
    output = empty_output(call, query, value, rows_first)
    with collecting(stats, call.heads) as raw_stats:
        library.dynattn_attention(
            call.problem, call.options, call.view(output, "output"), raw_stats
        )
    return output, call
