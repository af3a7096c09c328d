"""One layer's predictor."""

from typing import Any

import torch

from ..._binding.libraries import core
from ..._binding.transforms import refuse_transforms
from .inputs import LayerInput, rotate


class Layer(torch.nn.Module):
    """`reduction` is `[K, width]`, of -1, 0 and 1.

    `weights` is `[query heads + key heads, rank, K + 1]`, whose last column is a constant term.
    """

    reduction: torch.Tensor

    def __init__(self, reduction: torch.Tensor, weights: torch.Tensor, rotary: bool) -> None:
        super().__init__()
        self.register_buffer("reduction", reduction.float().contiguous())
        self.weights = torch.nn.Parameter(weights.float().contiguous(), requires_grad=False)
        self.rotary = rotary

    @property
    def learns(self) -> bool:
        return self.weights.requires_grad and torch.is_grad_enabled()

    def forward(self, given: LayerInput, running: dict[str, Any]) -> torch.Tensor:
        """The approximate queries and then keys, `[batch, heads, length, rank]`."""
        if self.rotary and given.turn is None:
            raise ValueError("the predictors were made for a model with rotary positions")
        return self._in_torch(given) if self.learns else self._in_c(given, running)

    def _in_torch(self, given: LayerInput) -> torch.Tensor:
        reduced = torch.nn.functional.pad(given.hidden.float() @ self.reduction.T, (0, 1), value=1)
        result = torch.einsum("blk,nrk->bnlr", reduced, self.weights)
        return rotate(result, *given.turn) if self.rotary and given.turn else result

    def _in_c(self, given: LayerInput, running: dict[str, Any]) -> torch.Tensor:
        factors = given.hidden[:, None], self.reduction, self.weights
        refuse_transforms("DSA's predictors", ())
        cos, sin = given.turn if self.rotary and given.turn else (None, None)
        (batch, length, _), (heads, rank, _) = given.hidden.shape, self.weights.shape
        result = torch.empty(batch, heads, length, rank, dtype=torch.float32, device="cpu")
        core.project(*factors, cos, sin, result, running, torch.get_num_threads())
        return result


def score_error(
    queries: tuple[torch.Tensor, torch.Tensor],
    keys: tuple[torch.Tensor, torch.Tensor],
    real: torch.Tensor,
) -> torch.Tensor:
    """The mean squared difference of the true and the approximate q.k, each less its row's mean.

    `real`, `[batch, length]`, marks the tokens that count. The difference is A B' for A = [q, -q~]
    and B = [k, k~], and its squares sum to those of A'A * B'B, so no score is ever formed.
    """
    real = real[:, None, :, None]
    counts = real.sum(2, keepdim=True)
    a = torch.cat([queries[0].float(), -queries[1].float()], -1).where(real, 0)
    b = torch.cat([keys[0].float(), keys[1].float()], -1).where(real, 0)
    b = (b - b.sum(2, keepdim=True) / counts.clamp(min=1)).where(real, 0)
    with torch.autocast("cpu", enabled=False):
        squares = (a.mT @ a).unflatten(1, (b.shape[1], -1)) * (b.mT @ b)[:, :, None]
    mean: torch.Tensor = squares.sum() / (a.shape[1] * counts.square().sum().clamp(min=1))
    return mean
