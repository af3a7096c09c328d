"""Dynamic sparse attention. Importing it needs NumPy alone."""

import sys
from typing import TYPE_CHECKING, Any

from ._binding import (
    Blocks,
    Cache,
    Pattern,
    Sequence,
    Stats,
    attention,
    execute,
    predict,
    schedule,
    select,
)
from ._binding.libraries import core as _core

if TYPE_CHECKING:
    from ._switching.comparison import Comparison
    from ._switching.switch import Switch
    from ._switching.switcher import Switcher

__version__: str = _core.version()
__all__ = [
    "Blocks",
    "Cache",
    "Pattern",
    "Sequence",
    "Stats",
    "attention",
    "check_option_types",
    "compare",
    "disable",
    "enable",
    "execute",
    "instruction_sets",
    "methods",
    "predict",
    "schedule",
    "select",
]


def methods() -> tuple[str, ...]:
    """The names that `method=` takes. The first is the default."""
    return tuple(_core.methods())


def instruction_sets() -> tuple[str, ...]:
    """The names that `isa=` takes on this CPU, best first."""
    return tuple(_core.instruction_sets())


def check_option_types(**options: Any) -> None:
    """Raises `TypeError` for a name that is no method option, or for a value of the wrong type."""
    factors = options.get("head_factors")
    _core.check_options(options, 1 if factors is None else len(factors))


def _switcher() -> "Switcher":
    """Transformers takes seconds to import, and is needed only if the program has its models."""
    if "transformers.modeling_utils" in sys.modules:
        from .hf._enable import SWITCHER

        return SWITCHER
    from ._switching.switcher import Switcher

    return Switcher()


def enable(model: Any, **options: Any) -> "Switch":
    """Switches a `torch.nn.Module` to dynattn, with the method options of `attention`.

    No other model is affected. The result counts what the model's attention does from now on.
    A Transformers model also takes `profile=PATH`, a file of options that `dynattn tune` wrote, and
    `predictors=PATH`, a file of DSA's predictors that `dynattn train` wrote.
    """
    return _switcher().enable(model, options)


def disable(model: Any) -> None:
    """Switches a model back to the attention that it had."""
    _switcher().disable(model)


def compare(model: Any, inputs: Any, *, rounds: int = 1, **options: Any) -> "Comparison":
    """Runs a model with and without dynattn, and reports the speed and each output's change.

    `inputs` is a tensor, a tuple of arguments or a mapping of keywords. `options` are `enable`'s,
    and by default those that the model is enabled with. Each side runs once for its outputs, and at
    least `rounds` more times against the clock. The model is left as it was. Tokens that an
    `attention_mask` keyword marks as padding are left out of the figures. Both sides' outputs are
    held at once; for a language model, `logits_to_keep` among the inputs saves memory.
    """
    from ._switching.comparison import compare

    return compare(_switcher(), model, inputs, rounds, options)
