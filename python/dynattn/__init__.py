"""Dynamic sparse attention. Importing it needs NumPy alone."""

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
    from .hf import Comparison, Switch

__version__: str = _core.version()
__all__ = [
    "Blocks",
    "Cache",
    "Pattern",
    "Sequence",
    "Stats",
    "attention",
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


def enable(model: Any, **options: Any) -> "Switch":
    """Switches a loaded Transformers model to dynattn, with the method options of `attention`.

    `profile=PATH` takes them, and each head's factor, from a file that `dynattn tune` wrote.
    `predictors=PATH` selects with DSA's predictors, from a file that `dynattn train` wrote.
    """
    from . import hf

    return hf.enable(model, **options)


def disable(model: Any) -> None:
    """Switches a model back to the attention that it had."""
    from . import hf

    hf.disable(model)


def compare(model: Any, inputs: Any, *, rounds: int = 1, **options: Any) -> "Comparison":
    """Runs a Transformers model dense and sparse, and reports the speed and each output's change.

    `inputs` is a tensor, or the model's keywords. `options` are `enable`'s, and by default those
    that the model is enabled with. Each side runs once for its outputs, and at least `rounds` more
    times against the clock. The model is left as it was. Padding is left out of the figures. Both
    sides' outputs are held at once; `logits_to_keep` among the inputs saves memory.
    """
    from . import hf

    return hf.compare(model, inputs, rounds=rounds, **options)
