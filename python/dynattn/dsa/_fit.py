"""Fits predictors to a frozen model.

Queries and keys are linear in the layer's input, so one pass that gathers second moments is enough,
and least squares gives the weights.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from .. import hf
from .._switching.switcher import evaluating
from ..hf._identity import layer_names, name_of
from ..hf._learned.inputs import LayerInput, keep_input, rotate, take_input
from ..hf._learned.layer import Layer
from ..hf._learned.predictors import Predictors

Progress = Callable[[float], None]  # told the fraction done
Observe = Callable[[str, LayerInput, torch.Tensor, torch.Tensor, dict[str, Any]], None]

Window = torch.Tensor | Mapping[str, torch.Tensor]  # token ids, or a model's keywords

_RIDGE = 1e-3  # of the input's mean variance
_ROUNDING_STEPS = 20


def observe_layers(model: torch.nn.Module, windows: Iterable[Window], observe: Observe) -> None:
    """Runs each window dense, and shows each self-attention layer's name, input, q, k, problem."""
    stored_names = {here: name for name, here in layer_names(model).items()}

    def observer(call: hf.AttentionCall) -> None:
        if given := take_input(model.get_submodule(call.layer), call.query, call.key):
            observe(stored_names[call.layer], given, call.query, call.key, call.problem)

    hf.disable(model)
    with hf.watch(model, observer, method="dense"), evaluating(model), ExitStack() as hooks:
        for module in model.modules():
            if "attention" in type(module).__name__.lower():
                hooks.enter_context(keep_input(module))
        with torch.no_grad():
            for window in windows:
                inputs = window if isinstance(window, Mapping) else {"input_ids": window[None]}
                getattr(model, "base_model", model)(**inputs)


class Moments:
    """Sums over one layer's tokens, where x is the input and then 1, and y is q and then k."""

    def __init__(self) -> None:
        self.sums: dict[str, torch.Tensor] = {}
        self.query_heads = self.pairs = 0

    def add(self, given: LayerInput, q: torch.Tensor, k: torch.Tensor) -> None:
        self.query_heads = q.shape[1]
        x = torch.nn.functional.pad(given.hidden[0].float(), (0, 1), value=1)
        y = torch.cat([q, k], 1).float()
        terms = {"xx": x.T @ x, "xy": x.T @ y[0], "yy": y[0].mT @ y[0]}
        if given.turn:
            cos, sin = (part.float() for part in given.turn)
            norm = cos.square() + sin.square()
            terms["xy unturned"] = x.T @ rotate(y, cos / norm, -sin / norm)[0]
            self.pairs = cos.shape[-1]
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + term

    def mean(self, name: str) -> torch.Tensor:
        return self.sums[name].double() / float(self.sums["xx"][-1, -1])


def _ternary(matrix: torch.Tensor) -> torch.Tensor:
    """The signs of the largest third of each column, which is as sparse as DSA's matrix."""
    least = matrix.abs().kthvalue(2 * len(matrix) // 3 + 1, dim=0).values
    return matrix.sign() * (matrix.abs() >= least)


def _fitted_reduction(root: torch.Tensor, importance: torch.Tensor, size: int) -> torch.Tensor:
    """Spans nearly the directions that matter most. `importance` is of the whitened input."""
    best = torch.linalg.eigh(importance).eigenvectors[:, -size:]
    basis = torch.linalg.qr(torch.linalg.solve_triangular(root.T, best, upper=True)).Q.float()
    reduction = _ternary(basis)
    for _ in range(
        _ROUNDING_STEPS
    ):  # any rotation spans the same, so take the one that rounds best
        left, _, right = torch.linalg.svd(basis.T @ reduction)
        reduction = _ternary(basis @ left @ right)
    return reduction.double()


def _random_reduction(width: int, size: int, generator: torch.Generator) -> torch.Tensor:
    dice = torch.randint(6, (width, size), generator=generator)
    return (dice == 0).double() - (dice == 1).double()


def _balance(spreads: torch.Tensor, heads: int, pairs: int) -> torch.Tensor:
    """Factors that give a channel one spread in q and in k, so that it rounds well in both."""
    power = spreads.diagonal(dim1=1, dim2=2).clamp(min=1e-12)
    paired = power[:, :pairs] + power[:, pairs : 2 * pairs]
    power = torch.cat([paired, paired, power[:, 2 * pairs :]], 1)
    queries, keys = power[:heads].unflatten(0, (len(power) - heads, -1)).mean(1), power[heads:]
    factors = (keys / queries) ** 0.25
    return torch.cat([factors.repeat_interleave(heads // len(keys), 0), 1 / factors])


def _solve(moments: Moments, ratio: float, generator: torch.Generator | None) -> Layer:
    xx, heads = moments.mean("xx"), moments.query_heads
    centre = xx[-1, :-1]
    covariance = xx[:-1, :-1] - centre.outer(centre)
    covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-12)
    root = torch.linalg.cholesky(covariance)

    def regress(name: str) -> tuple[torch.Tensor, torch.Tensor]:
        """y's mean, and its weights on the whitened input."""
        xy = moments.mean(name)
        cross = (xy[:, :-1] - centre[:, None] * xy[:, -1:]).transpose(0, 1)
        whitened = torch.linalg.solve_triangular(root, cross.flatten(1), upper=False)
        return xy[:, -1], whitened.view(cross.shape).transpose(0, 1)

    # A layer may be handed rotary positions and not use them, so take the form that explains more.
    forms = {name != "xy": regress(name) for name in moments.sums if name.startswith("xy")}
    rotary = max(forms, key=lambda turns: sum(float(x.square().sum()) for x in forms[turns]))
    means, maps = forms[rotary]
    spreads = moments.mean("yy")
    key_means = forms[False][0][heads:]
    spreads[heads:] -= key_means[:, :, None] * key_means[:, None]

    size = max(round(ratio * len(centre)), 1)
    if generator:
        reduction = _random_reduction(len(centre), size, generator)
    else:  # an error in q counts by the spread of the keys that it meets, and the reverse
        sharing = heads // len(key_means)
        keys = spreads[heads:].repeat_interleave(sharing, 0)
        variances = (spreads[:heads] * keys).sum((1, 2), keepdim=True).clamp(min=1e-12)
        queries = (spreads[:heads] / variances).unflatten(0, (-1, sharing)).sum(1)
        weighted = maps @ torch.cat([keys / variances, queries])
        reduction = _fitted_reduction(root, torch.einsum("nar,nbr->ab", weighted, maps), size)

    weights = torch.linalg.pinv(root.T @ reduction) @ maps
    constants = means - centre @ reduction @ weights
    pairs = moments.pairs if rotary else 0
    constants[heads:, 2 * pairs :] -= means[heads:, 2 * pairs :]  # softmax ignores this shift
    weights = torch.cat([weights, constants[:, None]], 1).mT
    return Layer(reduction.T, weights * _balance(spreads, heads, pairs)[:, :, None], rotary)


def fit(
    model: torch.nn.Module,
    windows: torch.Tensor | Sequence[Window],
    *,
    ratio: float = 0.25,
    random: bool = False,
    progress: Progress = lambda _: None,
) -> Predictors:
    """Predictors for `model`, from unpadded token ids, `[windows, length]`. Leaves it disabled.

    The input is reduced to `ratio` of its width by a matrix of -1, 0 and 1. That matrix is fitted
    too, unless `random` asks for the paper's.
    """
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio is {ratio}, but must be above 0 and at most 1")
    if len(windows) == 0:
        raise ValueError("windows is empty")
    moments: dict[str, Moments] = {}

    def counted() -> Iterable[Window]:
        for index, window in enumerate(windows):
            yield window
            progress(0.8 * (index + 1) / len(windows))

    def gather(name: str, given: LayerInput, q: Any, k: Any, _: Any) -> None:
        moments.setdefault(name, Moments()).add(given, q, k)

    observe_layers(model, counted(), gather)
    if not moments:
        raise NotImplementedError(f"{name_of(model)} has no attention layer whose input is in view")
    generator = torch.Generator().manual_seed(0) if random else None
    layers = {}
    for name, layer_moments in moments.items():
        if not all(total.isfinite().all() for total in layer_moments.sums.values()):
            raise ValueError(f"layer {name} has activations that are not finite")
        layers[name] = _solve(layer_moments, ratio, generator)
        progress(0.8 + 0.2 * len(layers) / len(moments))
    return Predictors(name_of(model), layers)
