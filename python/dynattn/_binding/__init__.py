"""The Python side of the binding. It imports nothing else of the package, and torch only on use."""

from .cache import Cache, Sequence
from .call import check_option_types
from .fused import attention
from .native import whole_number
from .pattern import Blocks, Pattern
from .stages import execute, predict, schedule, select
from .stats import Stats

__all__ = [
    "Blocks",
    "Cache",
    "Pattern",
    "Sequence",
    "Stats",
    "attention",
    "check_option_types",
    "execute",
    "predict",
    "schedule",
    "select",
    "whole_number",
]
