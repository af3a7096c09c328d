"""Measures the heads once, then tries allocations on the whole task until one fits the loss."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch

from ... import hf, methods
from ..._formats.profiles import Profile
from ..tasks.comparison import Progress, Side, part_of, run_side
from ..tasks.task import Task, add_tally
from .allocation import Allocation, Allocator
from .curves import CurveRecorder
from .sensitivity import measure_sensitivity

_AIM, _CLOSE_ENOUGH = 0.93, 0.85  # shares of the loss allowed
_LONGEST_STEP = 8.0  # the most that one trial's allowance of error differs from the last's
_MEASURING_STEPS = 3  # for the progress bar, in trials
# The gentlest factor must let a flat head, whose groups all weigh 1, keep every key.
_TOP_WEIGHT, _LEVEL_RATIO = 8, 3
_USUAL_TOLERANCE = 0.15


@dataclass(frozen=True)
class Limits:
    loss: float
    minutes: float
    trials: int


@dataclass(frozen=True)
class Trial:
    allocation: Allocation
    sparsity: float
    measured_loss: float
    expected_loss: float

    @property
    def loss(self) -> float:
        return max(self.measured_loss, self.expected_loss)


class _OutOfTimeError(Exception):
    pass


def starting_options(options: dict[str, Any]) -> dict[str, Any]:
    """Unless told otherwise, `xm` prunes no query element, and X halves from M down to 1."""
    if "head_factors" in options:
        raise ValueError("head_factors is what tune searches for, so it cannot be set")
    if "predictors" in options:
        raise ValueError("tune cannot search with learned predictors; try compare --run instead")
    options = {"method": methods()[0]} | options
    hf.check_options(**options)
    try:
        hf.check_options(**options | {"head_factors": [1.0]})
    except ValueError:
        raise ValueError(f"method {options['method']} has no threshold to tune") from None
    if options["method"] == "tile" and "threshold" not in options:
        return {"tolerance": _USUAL_TOLERANCE} | options  # which the factors then multiply
    if options["method"] != "xm":
        return options
    if not {"predictor", "bits", "query_pruning"} & set(options):
        options |= {"bits": 6, "query_pruning": 1}
    if {"n", "levels", "thresholds"} & set(options):
        return options
    m = options.get("m", 64)
    levels = [m >> step for step in range(min(m.bit_length(), 8))]
    thresholds = [round(_TOP_WEIGHT / _LEVEL_RATIO**step, 4) for step in range(len(levels))]
    return options | {"levels": levels, "thresholds": thresholds}


def next_allowance(trials: list[Trial], goal: float) -> float:
    """The predicted error to try next: in proportion to the last, and between known outcomes."""
    last = trials[-1]
    step = goal * _AIM / max(last.loss, goal * _AIM / _LONGEST_STEP)
    guess = last.allocation.error * max(step, 1 / _LONGEST_STEP)
    low = max((t.allocation.error for t in trials if t.loss <= goal), default=0.0)
    failures = (t.allocation.error for t in trials if t.loss > goal and t.allocation.error > low)
    high = min(failures, default=None)
    return guess if high is None or low < guess < high else float((low * high) ** 0.5 or high / 2)


class _Search:
    def __init__(self, name: str, model: Any, task: Task, options: dict[str, Any]) -> None:
        self.name, self.model, self.task, self.options = name, model, task, options
        self.dense: list[Any] = []
        self.trials: list[Trial] = []

    def measure(self, progress: Progress) -> Allocator:
        fisher = measure_sensitivity(self.model, self.task, part_of(progress, 0, _MEASURING_STEPS))
        recorder, calls = CurveRecorder(self.options, fisher), 0

        def observe(call: hf.AttentionCall) -> Any:
            nonlocal calls
            calls += 1
            share = min(calls / len(fisher) / len(self.task.samples), 1)
            progress((1 + share * (_MEASURING_STEPS - 1)) / _MEASURING_STEPS)
            return recorder(call)

        with hf.watch(self.model, observe, method="dense"), torch.inference_mode():
            self.dense = [self.task.run(self.model, sample) for sample in self.task.samples]
        return Allocator(recorder.layers)

    def profile(self, allocation: Allocation) -> Profile:
        return replace(
            hf.make_profile(self.model, allocation.factors, **self.options), model=self.name
        )

    def attempt(self, allocation: Allocation, progress: Progress) -> None:
        side, task = Side(self.options | {"profile": self.profile(allocation)}), self.task
        for index, (sample, dense) in enumerate(zip(task.samples, self.dense, strict=True)):
            sparse = run_side(
                self.model, task, sample, side, part_of(progress, index, len(self.dense))
            )
            add_tally(side.total, task.tally(self.model, sample, dense, sparse))
        losses = task.loss(side.total), task.expected_loss(side.total)
        self.trials.append(Trial(allocation, side.stats.sparsity, *losses))

    def run(self, limits: Limits, progress: Progress, deadline: float) -> None:
        def on_time(fraction: float) -> None:
            if time.monotonic() > deadline:
                raise _OutOfTimeError
            progress(fraction)

        steps = _MEASURING_STEPS + limits.trials
        allocator = self.measure(lambda fraction: on_time(fraction * _MEASURING_STEPS / steps))
        allowance, seconds = limits.loss * _AIM, 0.0
        for number in range(limits.trials):
            start = time.monotonic()
            last_chance = number == limits.trials - 1 or start + 2 * seconds > deadline
            if last_chance and self.trials and all(t.loss > limits.loss for t in self.trials):
                allowance *= _CLOSE_ENOUGH
            allocation = allocator.within(allowance)
            if any(trial.allocation.factors == allocation.factors for trial in self.trials):
                return
            self.attempt(allocation, part_of(on_time, _MEASURING_STEPS + number, steps))
            seconds = time.monotonic() - start
            close = _CLOSE_ENOUGH * limits.loss <= self.trials[-1].loss <= limits.loss
            if close or time.monotonic() + seconds > deadline:
                return
            allowance = next_allowance(self.trials, limits.loss)


def _describe(trial: Trial) -> dict[str, float]:
    return {
        "sparsity": trial.sparsity,
        "measured_loss": trial.measured_loss,
        "expected_loss": trial.expected_loss,
    }


def tune(
    name: str, model: Any, task: Task, options: dict[str, Any], limits: Limits, progress: Progress
) -> Profile:
    """The sparsest profile whose trial stayed within the loss. `options` are starting options."""
    search, start = _Search(name, model, task, options), time.monotonic()
    try:
        search.run(limits, progress, start + 60 * limits.minutes)
    except _OutOfTimeError:
        if not search.trials:
            raise ValueError(
                f"--minutes {limits.minutes:g} ran out before the first trial ended; "
                f"give more, or use fewer or shorter {task.unit}"
            ) from None
    passed = [trial for trial in search.trials if trial.loss <= limits.loss]
    if not passed:
        least = min(trial.loss for trial in search.trials)
        raise ValueError(
            f"none of {len(search.trials)} trials stayed within {limits.loss:.2%}, and the best "
            f"lost {least:.2%}; allow more loss, trials or minutes, or set a finer predictor"
        )
    best = max(passed, key=lambda trial: trial.sparsity)
    tuned = {"max_loss": limits.loss, **_describe(best), "seconds": round(time.monotonic() - start)}
    tuned_in = {"trials": [_describe(trial) for trial in search.trials]}
    return replace(search.profile(best.allocation), tuned=tuned | tuned_in)
