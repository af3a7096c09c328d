"""Each head's error against the scores that it keeps, over a range of thresholds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import Stats, attention
from ...hf import AttentionCall

FACTORS = 3.0 ** np.arange(-3, 5)
_SAMPLED_ROWS = 384
_POSITIONAL = ("attn_mask", "bias", "alibi_slopes", "extents")


def _may_sample(rows: int, problem: dict[str, Any], options: dict[str, Any]) -> bool:
    """Whether a row's selection stays the same when it is taken away from its neighbours."""
    by_row = options.get("method") in ("xm", "sanger") and options.get("tile_rows", 1) == 1
    plain = all(problem.get(name) is None for name in _POSITIONAL)
    unwindowed = problem.get("window", (None, None)) == (None, None)
    return by_row and plain and unwindowed and rows > 2 * _SAMPLED_ROWS


def _sample_rows(
    q: torch.Tensor, keys: int, problem: dict[str, Any], generator: torch.Generator
) -> tuple[torch.Tensor, dict[str, Any]]:
    """One random row from each of many equal stretches, and the problem that those rows pose."""
    count = q.shape[2]
    places = torch.arange(_SAMPLED_ROWS) + torch.rand(_SAMPLED_ROWS, generator=generator)
    rows = (places.double() * count / _SAMPLED_ROWS).long().clamp(max=count - 1)
    if not problem.get("is_causal"):
        return rows, problem
    shift = keys - count if problem.get("alignment") == "bottom_right" else 0
    visible = torch.arange(keys) <= rows[:, None] + shift
    return rows, problem | {"is_causal": False, "attn_mask": visible}


@dataclass
class LayerCurves:
    """Sums over calls. The arrays are `[len(FACTORS), heads]`."""

    error: NDArray[np.float64]
    kept: NDArray[np.float64]
    rows: int = 0
    visible: float = 0.0


@dataclass
class CurveRecorder:
    """An observer that runs each layer dense, and tries every factor on the side."""

    options: dict[str, Any]
    fisher: dict[str, torch.Tensor]
    layers: dict[str, LayerCurves] = field(default_factory=dict)
    _generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def __call__(self, call: AttentionCall) -> Any:
        layer, q, k, v, problem = call.layer, call.query, call.key, call.value, call.problem
        output = exact = attention(q, k, v, method="dense", **problem)
        batch, heads, rows, _ = q.shape
        if _may_sample(rows, problem, self.options):
            chosen, problem = _sample_rows(q, k.shape[2], problem, self._generator)
            q, exact = q[:, :, chosen], exact[:, :, chosen]
        weight, shape = rows / q.shape[2], (len(FACTORS), heads)
        curves = self.layers.setdefault(layer, LayerCurves(np.zeros(shape), np.zeros(shape)))
        for index, factor in enumerate(FACTORS):
            stats = Stats()
            options: dict[str, Any] = {"head_factors": [factor] * heads, "stats": stats}
            options = self.options | options
            error = (attention(q, k, v, **problem, **options) - exact).float()
            divergence = ((error @ self.fisher[layer]) * error).sum((0, 2, 3)) / 2
            curves.error[index] += weight * divergence.numpy()
            curves.kept[index] += weight * np.array(stats.head_kept)
        curves.rows += batch * rows
        curves.visible += weight * stats.visible
        return output
