"""A model's settings and statistics, as its attention calls find them."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .._binding import Stats

MARK = "_dynattn"  # a module's attribute, which holds its switch and its name
NO_CALL = (
    "no attention call of {} reached dynattn, which replaces only scaled_dot_product_attention, "
    "nn.MultiheadAttention and Transformers' attention interface"
)


@dataclass(frozen=True, kw_only=True)
class AttentionCall:
    """What `watch` shows: `dynattn.attention(query, key, value, **problem, **options)`."""

    layer: str
    """The attention module's name."""
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    problem: dict[str, Any]
    """The keywords that define exact attention: the scale, the mask and so on."""
    options: dict[str, Any]
    """The method and its options, for this layer."""


Observer = Callable[[AttentionCall], torch.Tensor | None]


@dataclass(eq=False, repr=False, kw_only=True)
class Switch:
    """What `enable` returns: a model's settings, and what its attention has done since."""

    options: dict[str, Any]
    layers: defaultdict[str, Stats] = field(default_factory=lambda: defaultdict(Stats))
    """Statistics by the name of each attention module."""
    fallbacks: Counter[str] = field(default_factory=Counter)
    """The calls that were left to PyTorch, counted by their reason."""
    _given: dict[str, Any] = field(default_factory=dict)  # to `enable`
    _observer: Observer | None = None
    _hooks: list[Any] = field(default_factory=list)
    _reached: bool = False
    _warned: bool = False
    # By module name: whether it has called attention itself. Absent until it has run.
    _attends: dict[str, bool] = field(default_factory=dict)

    @property
    def stats(self) -> Stats:
        """Statistics over all layers."""
        total = Stats()
        for stats in self.layers.values():
            total.add(stats)
        return total

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        parts = [f"{len(self.layers)} layers: {self.stats}"] if self.layers else []
        parts += describe_fallbacks(self.fallbacks)
        done = "; ".join(parts) or "no call counted yet"
        return f"dynattn with {options or 'the default options'}; {done}"

    def _observe(
        self, layer: str, operands: tuple[Any, ...], problem: Any, options: dict[str, Any]
    ) -> torch.Tensor | None:
        """The observer's output for a call, if there is one."""
        if self._observer is None:
            return None
        query, key, value = operands
        output: Any = self._observer(
            AttentionCall(
                layer=layer, query=query, key=key, value=value, problem=problem, options={**options}
            )
        )
        shape = (*query.shape[:-1], value.shape[-1])
        if output is None or (isinstance(output, torch.Tensor) and output.shape == shape):
            return output
        raise TypeError(f"an observer must return None, or for {layer} a tensor of shape {shape}")

    def _check_reached(self, model: torch.nn.Module, *_: Any) -> None:
        if not self._reached and not torch.compiler.is_compiling() and switch_of(model)[0] is self:
            self._report_unreached(type(model).__name__)

    def _report_unreached(self, model_name: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(NO_CALL.format(model_name), stacklevel=1)


def describe_fallbacks(fallbacks: Counter[str]) -> list[str]:
    return [f"calls left to PyTorch: {n:,}, as {reason}" for reason, n in fallbacks.most_common()]


def switch_of(module: torch.nn.Module) -> tuple[Switch | None, str]:
    """The switch over a module, if any, and the module's name."""
    found: tuple[Switch | None, str] = getattr(module, MARK, (None, ""))
    return found
