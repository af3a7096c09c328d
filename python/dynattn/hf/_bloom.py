"""BLOOM computes its ALiBi attention itself, so its attention module gets a second forward pass."""

from functools import wraps
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.bloom.modeling_bloom import BloomAttention, build_alibi_tensor

from ._masks import LazyMask
from ._switch import ADAPTED, NAME, switch_of


def _positions(module: Any, alibi: torch.Tensor, mask: torch.Tensor | None) -> dict[str, Any]:
    """ALiBi as slopes. BLOOM counts real tokens only, so other padding takes its own bias."""
    layout = mask.layout_ if isinstance(mask, LazyMask) else None
    if (
        layout is None
        or not layout.keywords["is_causal"]
        or "attn_mask" in layout.keywords
        or layout.padded_rows
    ):
        return {"position_bias": alibi.unflatten(0, (-1, module.num_heads))}
    two_tokens = build_alibi_tensor(torch.ones(1, 2), module.num_heads, torch.float32)
    return {"alibi_slopes": two_tokens[:, 0, 1].to(alibi.device)}


def _forward(
    module: Any,
    hidden_states: torch.Tensor,
    residual: torch.Tensor,
    alibi: torch.Tensor,
    attention_mask: torch.Tensor | None,
    layer_past: Any = None,
    output_attentions: bool = False,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    if module.pretraining_tp > 1 and module.slow_but_exact:
        raise NotImplementedError("dynattn cannot serve BLOOM with slow_but_exact; set it to False")
    query, key, value = module._reshape(module.query_key_value(hidden_states))
    if layer_past is not None:
        key, value = layer_past.update(key, value, module.layer_idx)
    mixed, _none = ALL_ATTENTION_FUNCTIONS[NAME](
        module,
        query,
        key,
        value,
        attention_mask,
        dropout=module.attention_dropout.p if module.training else 0.0,
        scaling=module.inv_norm_factor,
        output_attentions=output_attentions,
        **_positions(module, alibi, attention_mask),
    )
    output = module.dense(mixed.flatten(2))
    return residual + torch.dropout(output, module.hidden_dropout, module.training), None


def adapt_bloom() -> None:
    own = BloomAttention.forward

    @wraps(own)
    def forward(module: Any, *arguments: Any, **keywords: Any) -> Any:
        # A model loaded with dynattn has no switch, but its mask is boolean and BLOOM's never is.
        boolean = getattr(keywords.get("attention_mask"), "dtype", None) == torch.bool
        chosen: Any = _forward if boolean or switch_of(module)[0] else own
        return chosen(module, *arguments, **keywords)

    ADAPTED.add(BloomAttention.__module__)
    BloomAttention.forward = forward  # type: ignore[method-assign,assignment]
