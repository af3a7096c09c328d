"""A model in training, with all that a later step depends on."""

import copy
from typing import Any

import torch

from ... import dsa, hf
from ..tasks.task import Inputs
from .lessons import batches, count_tokens
from .losses import blocks_of, distance, trace

_SCORE_ERROR_WEIGHT = 0.01  # DSA's lambda
_VECTOR_SIZE = 0.5  # biases and gains are few, so they can learn fast, and a bias may start at 0
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def _size_of(weights: torch.Tensor) -> float:
    return float(weights.detach().square().mean().sqrt()) if weights.ndim > 1 else _VECTOR_SIZE


class Student:
    """Its blocks and predictors learn. It stays in eval() mode, so nothing is random."""

    def __init__(self, teacher: Any, options: dict[str, Any], predictors: dsa.Predictors | None):
        self.teacher, self.predictors = teacher, predictors
        self.model = copy.deepcopy(teacher).requires_grad_(False)
        self.options = options | ({"predictors": predictors} if predictors else {})
        self._parts = torch.nn.ModuleList([*blocks_of(self.model), *filter(None, [predictors])])
        self._weights = list(self._parts.requires_grad_().parameters())
        groups = [{"params": [x], "size": _size_of(x)} for x in self._weights]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def learn(self, lesson: list[Inputs], rate: float, in_bf16: bool) -> None:
        """One step, which moves each weight by up to about `rate` of its tensor's size."""
        tokens = sum(map(count_tokens, lesson))
        self._optimizer.zero_grad()
        with hf.enabled(self.model, **self.options), torch.autocast("cpu", enabled=in_bf16):
            for inputs in batches(lesson):
                with torch.no_grad():
                    wanted = trace(self.teacher, inputs)
                loss = distance(wanted, trace(self.model, inputs))
                if self.predictors:
                    loss = loss + _SCORE_ERROR_WEIGHT * self.predictors.loss()
                torch.autograd.backward(loss * count_tokens(inputs) / tokens)
        if not torch.nn.utils.clip_grad_norm_(self._weights, 1).isfinite():
            raise ValueError("training met numbers that are not finite; try a lower --rate")
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["size"]
        self._optimizer.step()

    def state(self) -> dict[str, torch.Tensor]:
        """Its own tensors, by name: writing to them changes it."""
        tensors = dict(self._parts.state_dict())
        for index, weights in enumerate(self._weights):
            moments = self._optimizer.state[weights]
            for name in _MOMENTS:
                if name not in moments:
                    moments[name] = torch.zeros(() if name == "step" else weights.shape)
                tensors[f"adam.{index}.{name}"] = moments[name]
        return tensors
