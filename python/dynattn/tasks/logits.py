"""A language model's logits a few rows at a time: whole, they take 1.6 GB at 8,192 tokens."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

_ROWS_AT_ONCE = 512


def _run_with_head_input(
    model: Any, ids: torch.Tensor, replace: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]),)):
        logits: torch.Tensor = model(input_ids=ids).logits
    return logits


def prefill(model: Any, window: torch.Tensor) -> torch.Tensor:
    """Runs a window with logits for its last token only, and returns the output layer's input."""
    seen = []

    def keep_last(hidden: torch.Tensor) -> torch.Tensor:
        seen.append(hidden[0])
        return hidden[:, -1:]

    _run_with_head_input(model, window[None], keep_last)
    return seen[0]


@torch.inference_mode()
def log_probabilities(model: Any, hidden: torch.Tensor) -> Iterator[torch.Tensor]:
    """Goes through the model's own forward pass, so that any scale or cap on logits applies."""
    for rows in hidden.split(_ROWS_AT_ONCE):
        ids = torch.zeros((1, 1), dtype=torch.long)
        logits = _run_with_head_input(model, ids, lambda _, rows=rows: rows[None])  # type: ignore[misc]
        yield logits[0].float().log_softmax(-1)


class TokenScores:
    """Sums over the tokens that both sides predict."""

    def __init__(self) -> None:
        self.count = 0
        self.loss = torch.zeros(2, dtype=torch.float64)
        self.correct = torch.zeros(2, dtype=torch.float64)
        self.divergence = 0.0

    def add(self, model: Any, dense: torch.Tensor, sparse: torch.Tensor, targets: Any) -> None:
        """`dense` and `sparse` are the output layer's inputs for the rows predicting `targets`."""
        sides = log_probabilities(model, dense), log_probabilities(model, sparse)
        for wanted, *pair in zip(targets.split(_ROWS_AT_ONCE), *sides, strict=True):
            self.count += len(wanted)
            self.divergence += float((pair[0].exp() * (pair[0] - pair[1])).nansum())
            for side, predicted in enumerate(pair):
                self.loss[side] -= float(predicted.gather(1, wanted[:, None]).sum())
                self.correct[side] += float((predicted.argmax(-1) == wanted).sum())
