"""The inputs of each training step."""

import itertools
import random
from collections.abc import Iterator

import torch

from ..tasks.task import Inputs

_STEPS_A_POOL = 32


def count_tokens(inputs: Inputs) -> int:
    return inputs["input_ids"].numel()


def _cut(inputs: list[Inputs], tokens: int) -> list[list[Inputs]]:
    """Into runs of at least `tokens`. What is left over joins the last."""
    runs: list[list[Inputs]] = [[]]
    held = 0
    for item in inputs:
        if held >= tokens:
            runs.append([])
            held = 0
        runs[-1].append(item)
        held += count_tokens(item)
    return [*runs[:-2], runs[-2] + runs[-1]] if held < tokens and len(runs) > 1 else runs


def some_of(inputs: list[Inputs], tokens: int) -> list[Inputs]:
    """About `tokens`, drawn from all over."""
    return _cut(random.Random(0).sample(inputs, len(inputs)), tokens)[0]


def lessons(inputs: list[Inputs], tokens: int) -> Iterator[list[Inputs]]:
    """Endless steps of about `tokens` each, always in the same order.

    A few steps' worth is sorted by length, so that short inputs can share a pass unpadded.
    """
    order = random.Random(0)
    while True:
        for pool in _cut(order.sample(inputs, len(inputs)), _STEPS_A_POOL * tokens):
            steps = _cut(sorted(pool, key=count_tokens), tokens)
            yield from order.sample(steps, len(steps))


def batches(lesson: list[Inputs]) -> Iterator[Inputs]:
    for _, alike in itertools.groupby(lesson, count_tokens):
        group = list(alike)
        yield {name: torch.cat([inputs[name] for inputs in group]) for name in group[0]}
