"""The Transformers adapter. Importing it makes `attn_implementation="dynattn"` work."""

from .._extras import require_torch_extra

require_torch_extra()

from transformers import AttentionInterface, AttentionMaskInterface  # noqa: E402

from .._switching.comparison import Comparison, Difference  # noqa: E402
from .._switching.switch import AttentionCall, Switch  # noqa: E402
from . import _attention, _masks  # noqa: E402
from ._enable import check_options, compare, disable, disabled, enable, enabled, watch  # noqa: E402
from ._profiles import make_profile  # noqa: E402
from ._split import SplitPrompt, split_prompt  # noqa: E402
from ._switch import NAME  # noqa: E402

__all__ = [
    "AttentionCall",
    "Comparison",
    "Difference",
    "SplitPrompt",
    "Switch",
    "check_options",
    "compare",
    "disable",
    "disabled",
    "enable",
    "enabled",
    "make_profile",
    "split_prompt",
    "watch",
]

AttentionInterface.register(NAME, _attention.attend)
AttentionMaskInterface.register(NAME, _masks.make_mask)
