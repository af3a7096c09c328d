"""Runs every case of a plan, with the contenders interleaved."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ... import Stats, instruction_sets
from ..._formats.captures import Capture
from ..._measure import cpu_name, measure_peak, race
from .contenders import Contender, enter_layer, sparse_name
from .flex import BLOCK
from .inputs import build, describe

_LEAST_SECONDS = 1.0  # short cases run extra rounds until they have taken this long


@dataclass(frozen=True)
class Plan:
    """Empty lists mean the defaults."""

    lengths: list[int]
    dtypes: list[str]
    threads: list[int]
    inputs: str
    decode: bool
    flex: bool
    rounds: int
    options: dict[str, Any]


def _run_layers(contender: Contender) -> None:
    """All layers in one turn, so that none finds its inputs left in the cache by a rival."""
    for run in contender.runs:
        run()


def _results(
    contenders: dict[str, Contender], seconds: dict[str, list[float]], peak_seconds: float
) -> dict[str, Any]:
    """`peak_seconds` is how long dense attention would take at the machine's peak."""
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    peer = min((name for name in medians if name.startswith("sdpa")), key=medians.__getitem__)
    return {
        "sdpa" if name == peer else name: {
            "seconds": medians[name],
            "fastest": min(seconds[name]),
            "slowest": max(seconds[name]),
            "speedup": medians[peer] / medians[name],
            "error": statistics.mean(contender.errors),
            "density": contender.stats.density,
            "share_of_peak": peak_seconds * contender.stats.density / medians[name],
        }
        for name, contender in contenders.items()
        if name == peer or not name.startswith("sdpa")
    }


def _run_case(capture: Capture, plan: Plan, length: int, dtype: str) -> dict[str, Any]:
    captured_length = capture.layers[0].q.shape[2]
    # Finding a block mask needs whole blocks and every true score.
    flex = plan.flex and not plan.decode and length % BLOCK == 0 and length <= captured_length
    if flex:
        torch.compiler.reset()
    contenders: dict[str, Contender] = {}
    for layer in capture.layers:
        work = build(layer, plan.inputs, length, dtype, plan.decode)
        enter_layer(contenders, work, plan.options, flex)
    turns = {name: partial(_run_layers, contender) for name, contender in contenders.items()}
    seconds = race(turns, plan.rounds, _LEAST_SECONDS)

    stats = Stats(time_stages=True)
    for run in contenders[sparse_name(plan.options)].runs:
        run(stats=stats)  # type: ignore[call-arg]
    peak = measure_peak(torch.get_num_threads())
    operations = 2 * stats.visible * (work.q.shape[-1] + work.v.shape[-1])
    total = sum(stats.stage_seconds.values())
    return {
        "length": length,
        "work": "one decoding step" if plan.decode else "prefill",
        "dtype": dtype,
        "threads": torch.get_num_threads(),
        "inputs": describe(plan.inputs, length, captured_length),
        "rounds": len(seconds["sdpa"]),
        "peak_gflops": peak / 1e9,
        "contenders": _results(contenders, seconds, operations / peak),
        "stage_shares": {stage: spent / total for stage, spent in stats.stage_seconds.items()},
        "workspace_bytes": stats.workspace_bytes,
    }


def run_suite(capture: Capture, plan: Plan, progress: Callable[[float], None]) -> dict[str, Any]:
    longest, all_threads = capture.layers[0].q.shape[2], torch.get_num_threads()
    lengths = plan.lengths or [*(2**p for p in range(7, (longest - 1).bit_length())), longest]
    if max(plan.threads, default=1) > all_threads:
        raise ValueError(f"--threads {max(plan.threads)} is more than the {all_threads} allowed")
    cases = list(itertools.product(plan.dtypes, plan.threads or sorted({1, all_threads}), lengths))
    results = []
    try:
        for dtype, threads, length in cases:
            torch.set_num_threads(threads)
            with torch.inference_mode():
                results.append(_run_case(capture, plan, length, dtype))
            progress(len(results) / len(cases))
    finally:
        torch.set_num_threads(all_threads)
    return {
        "model": capture.model,
        "layers": len(capture.layers),
        "options": plan.options,
        "cpu": cpu_name(),
        "isa": plan.options.get("isa") or instruction_sets()[0],
        "torch": torch.__version__,
        "cases": results,
    }
