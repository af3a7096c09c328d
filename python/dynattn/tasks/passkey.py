"""Retrieval: a number hidden in a long text must come back out of `generate`."""

import random
from functools import partial
from typing import Any

import torch

from .comparison import Comparison, Metrics

_NEEDLE = "\n\nThe pass key is {key}. Remember it. {key} is the pass key.\n\n"
_QUESTION = "\n\nWhat is the pass key? The pass key is"
_ANSWER_TOKENS = 8


def _prompt(tokenizer: Any, window: torch.Tensor, key: str, depth: float) -> torch.Tensor:
    needle, question = (
        torch.tensor(tokenizer(text, add_special_tokens=False)["input_ids"])
        for text in (_NEEDLE.format(key=key), _QUESTION)
    )
    room = len(window) - len(needle) - len(question) - _ANSWER_TOKENS
    if room < 2:
        raise ValueError(f"--length {len(window)} is too short to hide a pass key in")
    cut = max(round(depth * room), 1)
    return torch.cat([window[:cut], needle, window[cut:room], question])[None]


def passkey(comparison: Comparison, tokenizer: Any, windows: torch.Tensor) -> Metrics:
    """Each window hides one key, at depths spread evenly from the start to the end."""
    keys = random.Random(0)
    generate = partial(comparison.model.generate, max_new_tokens=_ANSWER_TOKENS, do_sample=False)
    comparison.warm_up(partial(generate, windows[:1, :16]))
    found: dict[str, tuple[float, float]] = {}
    for index, window in enumerate(windows):
        key, depth = str(keys.randrange(10_000, 100_000)), (index + 0.5) / len(windows)
        prompt = _prompt(tokenizer, window, key, depth)
        answers = comparison.both(partial(generate, prompt, attention_mask=torch.ones_like(prompt)))
        dense, sparse = (float(key in tokenizer.decode(x[0, prompt.shape[1] :])) for x in answers)
        found[f"found_at_depth_{depth:.3f}"] = dense, sparse
    dense, sparse = (sum(side) / len(found) for side in zip(*found.values(), strict=True))
    return {"accuracy": (dense, sparse), **found}
