"""Looks inside one head while the model runs sparse."""

from typing import Any

import numpy as np
import torch

from ... import Pattern, hf, predict, select
from ..pictures.head import Floats, HeadView
from .comparison import Progress
from .task import Task

MOST_SCORES = 1 << 29  # in one layer, all of which are held at once
_WITHOUT_ESTIMATE = ("dense", "window")


def _probabilities(scores: torch.Tensor) -> Floats:
    return scores.softmax(-1).masked_fill(scores == -torch.inf, torch.nan).numpy()


def _one_head(pattern: Pattern, head: int) -> Pattern:
    _, _, rows, keys = pattern.shape
    tiles = -(-rows // pattern.tile_rows)
    offsets = pattern.offsets[head * tiles : (head + 1) * tiles + 1]
    indices = pattern.indices[offsets[0] : offsets[-1]]
    return Pattern((1, 1, rows, keys), pattern.tile_rows, offsets - offsets[0], indices)


def _stages(
    q: Any, k: Any, head: int, problem: dict[str, Any], options: dict[str, Any]
) -> tuple[Floats, Floats | None, Pattern]:
    """All heads go through each stage, since a predictor may share one scale among them."""
    exact = _probabilities(predict(q, k, method="topk", predictor="exact", **problem)[0, head])
    estimate = None
    if options.get("method") not in _WITHOUT_ESTIMATE:
        estimate = _probabilities(predict(q, k, **problem, **options)[0, head])
    return exact, estimate, _one_head(select(q, k, **problem, **options), head)


def inspect_head(
    model: Any,
    task: Task,
    options: dict[str, Any],
    layer: int | None,
    head: int,
    progress: Progress,
) -> HeadView:
    """On the task's first sample. Layers count in the order that they run; None is the middle."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", 1)
    wanted = depth // 2 if layer is None else layer
    stages: list[Any] = []

    def observe(call: hf.AttentionCall) -> None:
        q, k = call.query, call.key
        progress(min(len(switch.layers) / depth, 1))
        if q.shape[1] * q.shape[2] * k.shape[2] > MOST_SCORES:
            raise ValueError(f"a layer has over {MOST_SCORES} scores to draw; lower --length")
        if len(switch.layers) - 1 != wanted or stages:
            return
        if head >= q.shape[1]:
            raise ValueError(f"--head {head} is past the layer's last head, {q.shape[1] - 1}")
        stages.append(_stages(q, k, head, call.problem, call.options))

    with hf.watch(model, observe, **options) as switch, torch.inference_mode():
        task.run(model, task.prepare(model, task.samples[0]))
    layers = list(switch.layers.values())
    if not stages:
        raise ValueError(f"--layer {wanted} is past the model's last layer, {len(layers) - 1}")
    densities = np.full((len(layers), max(len(stats.head_kept) for stats in layers)), np.nan)
    for row, stats in zip(densities, layers, strict=True):
        row[: len(stats.head_kept)] = np.divide(stats.head_kept, np.maximum(stats.head_visible, 1))
    truth, estimate, pattern = stages[0]
    return HeadView(wanted, head, truth, estimate, pattern, densities)
