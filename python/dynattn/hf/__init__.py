"""The Transformers adapter. Importing it makes `attn_implementation="dynattn"` work."""

from .._extras import require_torch_extra

require_torch_extra()

from transformers import AttentionInterface, AttentionMaskInterface  # noqa: E402

from . import _attention, _bloom, _caches, _masks  # noqa: E402
from ._switch import NAME, Switch, disable, enable  # noqa: E402

__all__ = ["Switch", "disable", "enable"]

AttentionInterface.register(NAME, _attention.attend)
AttentionMaskInterface.register(NAME, _masks.make_mask)
_caches.follow_dynamic_caches()
_bloom.adapt_bloom()
