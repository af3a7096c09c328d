"""Every keyword that a model may give its attention function is used, known to be idle, or refused.

Models hand their own `**kwargs` down to every layer, so most of what arrives is not for attention.
"""

import inspect
import sys
from typing import Any

import torch
from transformers import PreTrainedModel

from ._masks import LazyMask

PLACE = "dynattn_place"  # added by our paged cache, in continuous batching
# The mask holds what these say. They are there for kernels that take no mask.
_IN_THE_MASK = {"sliding_window", "position_ids", "seq_idx", "max_length_q", "max_length_k"}
# So it does for these, if there is one.
_PACKING = ("cu_seq_lens_q", "cu_seq_lens_k")
# The keys that a model chose itself. Only a mask that it then built holds them.
_CHOSEN_KEYS = ("indices", "block_indices")
_FOR_OTHERS = {
    # What to return and keep.
    *("output_hidden_states", "output_router_logits", "return_dict", "logits_to_keep"),
    *("use_cache", "cache_position", "deterministic"),
    # Continuous batching's, for its cache and its sampling.
    *("write_index", "read_index", "logits_indices", "logits_processor_args", PLACE),
    # The loss.
    *("labels", "shift_labels", "num_items_in_batch", "return_loss"),
    # What tokenizers and processors give.
    *("token_type_ids", "mm_token_type_ids", "special_tokens_mask", "offset_mapping", "length"),
    *("overflow_to_sample_mapping", "interpolate_pos_encoding", "grid_thw"),
}


def refusal(module: torch.nn.Module, reason: str) -> NotImplementedError:
    return NotImplementedError(f"dynattn cannot serve {type(module).__name__}: {reason}")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator,unused-ignore]
def _has_other_attention(module_name: str) -> bool:
    found = vars(sys.modules.get(module_name, sys)).values()
    kinds = [x for x in found if isinstance(x, type) and issubclass(x, PreTrainedModel)]
    own = [kind for kind in kinds if kind.__module__ == module_name]
    return not own or any(kind._supports_sdpa or kind._supports_flash_attn for kind in own)


def is_causal_unmasked(module: torch.nn.Module) -> bool:
    """Eager attention never reads `is_causal`, so a model that has no other may set it wrongly."""
    if not getattr(module, "is_causal", False):
        return False
    return bool(_has_other_attention(type(module).__module__))


def inputs_of(model: torch.nn.Module) -> frozenset[str]:
    """What a model and its parts declare as their own inputs, such as an image's size."""
    kinds = {type(module) for module in model.modules() if isinstance(module, PreTrainedModel)}
    return frozenset(name for x in kinds for name in inspect.signature(x.forward).parameters)


def check_idle(
    module: torch.nn.Module, mask: Any, keywords: dict[str, Any], inputs: frozenset[str]
) -> None:
    """Raises unless attention is the same without these keywords. `inputs` are the model's."""
    for name, value in keywords.items():
        if value is None or name in _IN_THE_MASK or name in _FOR_OTHERS:
            continue
        if name == "output_attentions":
            if value:
                raise refusal(module, "output_attentions needs every score, and it computes few")
        elif name in _PACKING:
            if mask is None and PLACE not in keywords:
                raise refusal(module, f"it packs sequences by {name}, with no mask")
        elif name in _CHOSEN_KEYS:
            if mask is None or isinstance(mask, LazyMask):
                raise refusal(module, f"it chooses its own keys, by {name}")
        elif name not in inputs:
            raise refusal(
                module,
                f"its attention got the unknown keyword {name}, which might change the result. "
                "If that is one of your inputs, leave it out",
            )
