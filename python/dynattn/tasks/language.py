"""Perplexity and masked-token accuracy."""

from functools import partial
from typing import Any

import torch

from .comparison import Comparison, Metrics
from .logits import TokenScores, prefill

MASKED_SHARE = 0.15


def perplexity(comparison: Comparison, tokenizer: Any, windows: torch.Tensor) -> Metrics:
    model, scores = comparison.model, TokenScores()
    comparison.warm_up(partial(prefill, model, windows[0, :64]))
    for window in windows:
        dense, sparse = comparison.both(partial(prefill, model, window))
        scores.add(model, dense[:-1], sparse[:-1], window[1:])
    return {
        "perplexity": tuple((scores.loss / scores.count).exp().tolist()),
        "kl_divergence": (0.0, scores.divergence / scores.count),
    }


def masked_accuracy(comparison: Comparison, tokenizer: Any, windows: torch.Tensor) -> Metrics:
    """Masks a seeded 15% of the tokens, never the first or the last."""
    if tokenizer.mask_token_id is None:
        raise ValueError("the model's tokenizer has no mask token")
    model, scores = comparison.model, TokenScores()
    generator = torch.Generator().manual_seed(0)
    comparison.warm_up(partial(prefill, model, windows[0, :64]))
    for window in windows:
        places = 1 + torch.randperm(len(window) - 2, generator=generator)
        places = places[: max(round(MASKED_SHARE * len(places)), 1)]
        masked = window.index_fill(0, places, tokenizer.mask_token_id)
        dense, sparse = comparison.both(partial(prefill, model, masked))
        scores.add(model, dense[places], sparse[places], window[places])
    return {
        "accuracy": tuple((scores.correct / scores.count).tolist()),
        "kl_divergence": (0.0, scores.divergence / scores.count),
    }
