"""One model run with its own attention and with dynattn, in turn, against the clock."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ... import Stats, hf, methods
from ..._measure import cpu_name
from .task import Tally, Task, add_tally

Progress = Callable[[float], None]  # told the fraction done


@dataclass
class Side:
    """One way to run the model, and what it has scored and cost so far."""

    options: dict[str, Any] | None  # of `enable`; None is the model's own attention
    method: str = ""
    total: Tally = field(default_factory=dict)
    stats: Stats = field(default_factory=Stats)
    attention_seconds: float | None = None
    model_seconds: float = 0.0


@dataclass
class State:
    """How far a comparison has come. The first side is the model's own attention."""

    sides: list[Side]
    done: int = 0  # samples
    results: dict[int, Any] = field(default_factory=dict)  # of the next sample, by side


@contextmanager
def _timing_attention(model: Any, side: Side, progress: Progress) -> Iterator[None]:
    name = model.config._attn_implementation
    if name not in ALL_ATTENTION_FUNCTIONS:  # eager attention has no entry to wrap
        yield
        return
    function, calls = ALL_ATTENTION_FUNCTIONS[name], 0
    layers = getattr(model.config.get_text_config(), "num_hidden_layers", 1)

    def timed(*arguments: Any, **keywords: Any) -> Any:
        nonlocal calls
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        side.attention_seconds = (side.attention_seconds or 0) + time.perf_counter() - start
        calls += 1
        progress(calls / layers)
        return result

    ALL_ATTENTION_FUNCTIONS[name] = timed
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS[name]


@contextmanager
def clocked(model: Any, side: Side, progress: Progress = lambda _: None) -> Iterator[None]:
    """Adds a block's times to `side`. `progress` is told the passes through the model so far."""
    with _timing_attention(model, side, progress):
        start = time.perf_counter()
        yield
        side.model_seconds += time.perf_counter() - start


@contextmanager
def running(model: Any, side: Side) -> Iterator[hf.Switch | None]:
    chosen = hf.disabled(model) if side.options is None else hf.enabled(model, **side.options)
    with chosen as switch, torch.inference_mode():
        yield switch
    if switch and not switch.layers:  # a task that runs part of the model passes the switch's check
        why = "; ".join(switch.fallbacks) or "it computes attention itself"
        raise NotImplementedError(f"dynattn served no call of {type(model).__name__}: {why}")


def run_side(model: Any, task: Task, sample: Any, side: Side, progress: Progress) -> Any:
    def advance(passes: float) -> None:
        progress(min(task.share_done(sample, passes), 1))

    with running(model, side) as switch:
        prepared = task.prepare(model, sample)
        if switch:
            switch.layers.clear()
        with clocked(model, side, advance):
            result = task.run(model, prepared)
    if switch:
        side.method = switch.options.get("method") or methods()[0]
        side.stats.add(switch.stats)
    progress(1)
    return result


def part_of(progress: Progress, index: int, count: int) -> Progress:
    """The progress of one of `count` equal steps."""
    return lambda fraction: progress((index + fraction) / count)


def compare(
    model: Any, task: Task, state: State, progress: Progress, save: Callable[[], None]
) -> None:
    """Runs each remaining sample on every side. The order reverses from sample to sample."""
    sides = state.sides
    runs = len(sides) * len(task.samples)
    for side in reversed(sides):  # a profile or predictor for another model is refused here
        with running(model, side):
            task.warm_up(model)
    for number, sample in enumerate(task.samples[state.done :], state.done):
        results = state.results
        for turn, index in enumerate(range(len(sides))[:: -1 if number % 2 else 1]):
            if index not in results:
                part = part_of(progress, number * len(sides) + turn, runs)
                results[index] = run_side(model, task, sample, sides[index], part)
                save()
        for index, side in enumerate(sides[1:], 1):
            add_tally(side.total, task.tally(model, sample, results[0], results[index]))
        state.done, state.results = number + 1, {}
        save()


def report_pair(task: Task, dense: Side, sparse: Side) -> dict[str, Any]:
    rows: dict[str, tuple[float | None, float | None]] = {
        **task.metrics(sparse.total),
        "sparsity": (0.0, sparse.stats.sparsity),
        **{
            f"estimated_{name}": (0.0, estimate)
            for name in ("dropped_weight", "error")
            if not math.isnan(estimate := getattr(sparse.stats, name))
        },
        "attention_seconds": (dense.attention_seconds, sparse.attention_seconds),
        "model_seconds": (dense.model_seconds, sparse.model_seconds),
    }
    options = sparse.options or {}
    return {
        "method": sparse.method,
        "options": {name: value for name, value in options.items() if name != "method"},
        "dense": {name: pair[0] for name, pair in rows.items()},
        "sparse": {name: pair[1] for name, pair in rows.items()},
        "loss": task.loss(sparse.total),
        **task.details(sparse.total),
    }


def report_machine(model: Any, side: Side) -> dict[str, Any]:
    return {
        "baseline": model.config._attn_implementation,
        "dtype": str(model.dtype).removeprefix("torch."),
        "cpu": cpu_name(),
        "isa": side.stats.isa,
        "threads": torch.get_num_threads(),
    }
