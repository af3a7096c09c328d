"""How far a model's pass lies from its teacher's."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from ..tasks.task import Inputs

_TEMPERATURE = 2  # softens a sure teacher, whose second choices then teach too
_LOGITS_WEIGHT = 0.1  # their gradients are rare and large, and would drown the others


@dataclass(frozen=True)
class Trace:
    states: list[torch.Tensor]  # each block's output
    logits: list[torch.Tensor]


def blocks_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def trace(model: torch.nn.Module, inputs: Inputs) -> Trace:
    states: list[torch.Tensor] = []

    def keep(_module: Any, _inputs: Any, output: Any) -> None:
        states.append(output if torch.is_tensor(output) else output[0])

    with ExitStack() as hooks:
        for block in blocks_of(model):
            hooks.enter_context(block.register_forward_hook(keep))
        outputs = model(**inputs)
    return Trace(states, [x for name, x in outputs.items() if name.endswith("logits")])


def _state_error(wanted: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
    """Relative to each token's own size, since a few tokens are far larger than the rest."""
    return ((found - wanted).square().sum(-1) / wanted.square().sum(-1).clamp(min=1e-12)).mean()


def _divergence(wanted: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
    truth, guess = ((logits.float() / _TEMPERATURE).log_softmax(-1) for logits in (wanted, found))
    return (
        torch.nn.functional.kl_div(guess, truth, reduction="none", log_target=True).sum(-1).mean()
    )


def distance(teacher: Trace, student: Trace) -> torch.Tensor:
    """Every token of every block teaches, so far less data is needed than for the logits alone."""
    terms = list(map(_state_error, teacher.states, student.states))
    terms += [_LOGITS_WEIGHT * x for x in map(_divergence, teacher.logits, student.logits)]
    return torch.stack(terms).sum()
