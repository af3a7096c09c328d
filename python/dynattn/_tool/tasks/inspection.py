"""Looks inside one head: while the model runs sparse, or as an accelerator would see it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ... import Pattern, hf, predict, select
from ...sim import Activations, Design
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
    q: Any, k: Any, v: Any, head: int, problem: dict[str, Any], options: dict[str, Any]
) -> tuple[Floats, Floats | None, Pattern]:
    """All heads go through each stage, since a predictor may share one scale among them."""
    exact = _probabilities(predict(q, k, method="topk", predictor="exact", **problem)[0, head])
    estimate = None
    if options.get("method") not in _WITHOUT_ESTIMATE:
        estimate = _probabilities(predict(q, k, **problem, **options)[0, head])
    return exact, estimate, _one_head(select(q, k, v, **problem, **options), head)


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
        stages.append(_stages(q, k, call.value, head, call.problem, call.options))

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


def _head_densities(layer: Activations, design: Design) -> list[float]:
    pattern, (rows, keys) = layer.pattern_for(design), (layer.q.shape[2], layer.k.shape[2])
    visible = np.tri(rows, keys, keys - rows if layer.causal else keys, dtype=bool)
    heads = (_one_head(pattern, head).to_mask()[0, 0] for head in range(layer.q.shape[1]))
    return [(mask & visible).sum() / visible.sum() for mask in heads]


def inspect_design(
    layers: Sequence[Activations], design: Design, layer: int | None, head: int, progress: Progress
) -> HeadView:
    """With the patterns that `dynattn sim` executes. None is the middle layer."""
    wanted = len(layers) // 2 if layer is None else layer
    if wanted >= len(layers):
        raise ValueError(f"--layer {wanted} is past the model's last layer, {len(layers) - 1}")
    chosen = layers[wanted]
    if head >= chosen.q.shape[1]:
        raise ValueError(f"--head {head} is past the layer's last head, {chosen.q.shape[1] - 1}")
    q, k = (
        torch.from_numpy(x[:1, i, None])
        for x, i in [(chosen.q, head), (chosen.k, head // chosen.group)]
    )
    if q.shape[2] * k.shape[2] * chosen.q.shape[1] > MOST_SCORES:
        raise ValueError(f"a layer has over {MOST_SCORES} scores to draw; lower --length")
    densities = np.full((len(layers), max(x.q.shape[1] for x in layers)), np.nan)
    for number, each in enumerate(layers):
        densities[number, : each.q.shape[1]] = _head_densities(each, design)
        progress((number + 1) / len(layers))
    problem = {"scale": chosen.scale, "is_causal": chosen.causal, "alignment": "bottom_right"}
    exact = _probabilities(predict(q, k, method="topk", predictor="exact", **problem)[0, 0])
    estimate = None
    if not design.rule:
        estimate = _probabilities(predict(q, k, **problem, **design.method_options())[0, 0])
    pattern = _one_head(chosen.pattern_for(design), head)
    return HeadView(wanted, head, exact, estimate, pattern, densities)
