"""Scores a task with the model's attention computed by simulated accelerators."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import hf
from ...sim import Activations, Design, Run
from .comparison import Progress
from .task import Tally, Task, add_tally


def _run_on(chip: Run, model: Any, task: Task, sample: Any) -> Any:
    def attend(call: hf.AttentionCall) -> torch.Tensor:
        return torch.from_numpy(chip.add(Activations.from_call(call))).to(call.query.dtype)

    prepared = task.prepare(model, sample)
    with hf.watch(model, attend, method="dense"):
        return task.run(model, prepared)


def evaluate_chips(
    model_name: str, task: Task, dtype: str, designs: Sequence[Design], progress: Progress
) -> dict[str, Any]:
    """Under "chips", each design's result from `sim.simulate`, with its scores and dense's.

    Each design meets the activations that its own earlier layers lead to.
    """
    model = task.load_model(model_name, dtype)
    chips = [Run(design, accuracy=True) for design in designs]
    totals: list[Tally] = [{} for _ in designs]
    with torch.inference_mode():
        for number, sample in enumerate(task.samples):
            dense = task.run(model, task.prepare(model, sample))
            for turn, (chip, total) in enumerate(zip(chips, totals, strict=True), 1):
                add_tally(
                    total, task.tally(model, sample, dense, _run_on(chip, model, task, sample))
                )
                progress((number + turn / len(chips)) / len(task.samples))
    results = []
    for chip, total in zip(chips, totals, strict=True):
        metrics = task.metrics(total)
        scores = {
            side: {name: pair[place] for name, pair in metrics.items()}
            for place, side in enumerate(("dense", "sparse"))
        }
        results.append(scores | {"loss": task.loss(total)} | chip.result())
    return {"dtype": dtype, "chips": results}
