"""Hands a call to PyTorch's dense kernel."""

import math
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from ..stats import Stats
from .call import extents_on
from .stats import add_dense, counts_for, describe


def needs_no_mask(rows: int, keys: int, keywords: dict[str, Any]) -> bool:
    """Whether PyTorch's `is_causal`, on or off, says all that the keywords do."""
    if any(keywords.get(name) is not None for name in ("attn_mask", "bias", "extents", "sinks")):
        return False
    aligned = keywords.get("alignment", "top_left") == "top_left" or rows in (1, keys)
    unbounded = tuple(keywords.get("window") or (None, None)) == (None, None)
    return keys > 0 and unbounded and (aligned or not keywords.get("is_causal"))


def _visible(query: torch.Tensor, keys: int, keywords: dict[str, Any]) -> torch.Tensor:
    """What extents, causality and the window leave, as `[batch or 1, 1, rows, keys]`."""
    batch, _, rows, _ = query.shape
    bounds: Any = (0, rows, 0, keys)
    if keywords.get("extents") is not None:
        extents = extents_on(query.device, keywords["extents"], (batch, rows, keys))
        bounds = extents.T[..., None, None, None]
    first_row, end_row, first_key, end_key = bounds
    row = torch.arange(rows, device=query.device).view(1, 1, -1, 1)
    key = torch.arange(keys, device=query.device)
    top_left = keywords.get("alignment", "top_left") == "top_left"
    own = row + (first_key - first_row if top_left else end_key - end_row)
    before, after = keywords.get("window") or (None, None)
    after = 0 if keywords.get("is_causal") else after
    seen: torch.Tensor = (row >= first_row) & (row < end_row) & (key >= first_key) & (key < end_key)
    if before is not None:
        seen &= key >= own - before
    if after is not None:
        seen &= key <= own + after
    return seen


def _masked(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, keywords: dict[str, Any]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output, and how many scores each head sees. Takes four dimensions."""
    seen, bias = _visible(query, key.shape[2], keywords), None
    for given in (keywords.get("attn_mask"), keywords.get("bias")):
        if given is not None and given.dtype == torch.bool:
            seen = seen & given
        elif given is not None:
            seen, bias = seen & (given > torch.finfo(given.dtype).min), given.to(query.dtype)
    blind = ~seen.any(-1, keepdim=True)  # such rows would be NaN, so they see all and are zeroed
    mask = seen | blind
    if bias is not None:
        mask = torch.where(seen, bias, 0).masked_fill(~mask, -math.inf)
    group = query.shape[1] // key.shape[1]
    if group > 1:  # the fused kernels that take a mask do not take grouped heads
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    output = scaled_dot_product_attention(query, key, value, mask, scale=keywords.get("scale"))
    return output.masked_fill(blind, 0), seen.sum((2, 3)).expand(query.shape[:2]).sum(0)


def _unmasked(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, keywords: dict[str, Any]
) -> tuple[torch.Tensor, int]:
    rows, keys = query.shape[2], key.shape[2]
    sees_all = rows == 1 and keywords.get("alignment") == "bottom_right"
    causal = bool(keywords.get("is_causal")) and not sees_all
    output = scaled_dot_product_attention(
        query, key, value, is_causal=causal, scale=keywords.get("scale"), enable_gqa=True
    )
    triangle = min(rows, keys) if causal else 0
    return output, len(query) * ((rows - triangle) * keys + triangle * (triangle + 1) // 2)


def run_dense(
    operands: tuple[torch.Tensor, ...], keywords: dict[str, Any], stats: Stats | None, note: str
) -> torch.Tensor:
    """The operands have four dimensions and one batch size. `note` says why they came here."""
    for name in ("softcap", "sinks", "alibi_slopes"):
        if keywords.get(name) is not None:
            raise NotImplementedError(f"{note}, and PyTorch's kernel cannot take {name}")
    query, key, value = operands
    run = _unmasked if needs_no_mask(query.shape[2], key.shape[2], keywords) else _masked
    output, visible = run(query, key, value, keywords)
    if stats is not None:
        if isinstance(visible, torch.Tensor):
            counts_for(stats, query.shape[1], query.device).T.add_(visible)
        else:
            add_dense(stats, query.shape[1], visible)
        describe(stats, "dense", "pytorch", note)
    return output
