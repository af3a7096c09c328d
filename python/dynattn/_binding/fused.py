"""The fused call."""

from functools import partial
from typing import Any

from .arrays import Array, empty_like, is_torch, with_equal_heads
from .cpu import attend


def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    return_lse: bool = False,
    **keywords: Any,
) -> Array:
    """Dynamic sparse attention, called like PyTorch's `scaled_dot_product_attention`.

    Takes torch tensors or NumPy arrays, `[..., heads, length, head size]`, and returns the query's
    kind and type. The keywords describe the problem further (`alignment`, `window`, `bias`,
    `softcap`, `alibi_slopes`, `sinks`, `extents`), choose a method (`method`, `tolerance`, ...),
    or ask for `stats`. docs/python.md lists them.

    With `return_lse`, the result is the output and each row's log-sum-exp, `[..., heads, length]`
    in float32, by which results over different keys can be merged. With `page_table`, integers of
    shape `[batch, pages for each item]`, key and value are pools, `[pages, heads, page size, head
    size]`; entries outside an item's `extents` may be -1. Neither has gradients or runs on CUDA.

    With `packed=True`, the queries of all items lie end to end in a batch of one, and `extents`
    gives each item's rows and keys. For decoding, pass `sequences` or a `cache`.
    """
    if dropout_p != 0:
        raise NotImplementedError("dropout_p must be 0: dynattn has no attention dropout")
    keywords["attn_mask"], keywords["is_causal"] = attn_mask, is_causal
    keywords["scale"], keywords["enable_gqa"] = scale, enable_gqa
    if return_lse:
        keywords["return_lse"] = True
    if enable_gqa:
        key, value = with_equal_heads(query, key, value)
    if is_torch(query):
        # A relative import would take three times as long, on every call.
        import dynattn._binding.pytorch as pytorch

        return pytorch.attention(query, key, value, keywords)
    return attend((query, key, value), keywords, 0, partial(empty_like, query))
