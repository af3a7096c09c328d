"""`torch.ops.dynattn.attention`, through which go all gradients and all compiled calls.

Its schema has a typed argument for each keyword, so that integers may be symbolic.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from .cpu import attend, differentiate
from .cuda.attention import run_attention
from .native import KEYWORDS
from .transforms import in_forward_mode, no_forward_mode

_SCHEMA_TYPES = {
    "array": "Tensor?",
    "per head": "Tensor?",
    "bool": "bool?",
    "int": "SymInt?",
    "float": "float?",
    "str": "str?",
    "ints": "SymInt[]?",
    "floats": "float[]?",
}
# A window travels as its two sides. `or_dense` is the CUDA back end's.
_KINDS = {name: kind for name, kind in KEYWORDS.items() if kind not in ("object", "window")}
_KINDS |= {"window_before": "int", "window_after": "int", "or_dense": "bool"}
_ARGUMENTS = "Tensor query, Tensor key, Tensor value, " + ", ".join(
    f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in _KINDS.items()
)
TENSOR_KEYWORDS = tuple(name for name, kind in _KINDS.items() if kind in ("array", "per head"))
# These change the output smoothly, so a missing gradient would be a wrong one. The other tensors
# only move the pattern, and their gradient is zero.
_NO_GRADIENT = ("attn_mask", "bias", "alibi_slopes", "sinks")

# The `stats` and `cache` of the eager call that this thread is in. No schema can carry them.
_objects: ContextVar[dict[str, Any] | None] = ContextVar("objects", default=None)


def _to_argument(value: Any, kind: str) -> Any:
    if value is None or kind in ("int", "float", "str"):
        return value
    if kind == "bool":
        return bool(value)
    if kind in ("ints", "floats"):
        return list(value)
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    return torch.tensor(value, dtype=torch.float32 if kind == "per head" else None, device="cpu")


def to_arguments(keywords: dict[str, Any]) -> list[Any]:
    """What follows the operands in a call of the operator."""
    for name in keywords:
        if name not in KEYWORDS and name != "or_dense":
            raise TypeError(f"{name} is not an option of dynattn")
    before, after = (None, None) if keywords.get("window") is None else keywords["window"]
    given = keywords | {"window_before": before, "window_after": after}
    return [_to_argument(given.get(name), kind) for name, kind in _KINDS.items()]


def _to_keywords(arguments: Sequence[Any]) -> dict[str, Any]:
    keywords = {name: x for name, x in zip(_KINDS, arguments, strict=True) if x is not None}
    keywords["window"] = keywords.pop("window_before", None), keywords.pop("window_after", None)
    return keywords


def run_directly(operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What the operator does, unseen by PyTorch."""
    if operands[0].is_cuda:
        if keywords.get("return_lse"):
            raise NotImplementedError("return_lse is not supported on CUDA")
        return run_attention(*operands, **keywords)
    return attend(operands, keywords, torch.get_num_threads(), operands[0].new_empty)


@torch.library.custom_op("dynattn::attention", mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor")
def attention_op(*inputs: Any) -> Any:
    if in_forward_mode():  # as in a traced graph; the dispatcher has dropped any tangent by now
        raise no_forward_mode()
    return run_directly(inputs[:3], _to_keywords(inputs[3:]) | (_objects.get() or {}))


def run_recorded(operands: tuple[Any, ...], keywords: dict[str, Any], **objects: Any) -> Any:
    """Calls the operator outside torch.compile, where it may have `stats` and a `cache`."""
    earlier = _objects.set(objects)
    try:
        return attention_op(*operands, *to_arguments(keywords))
    finally:
        _objects.reset(earlier)


@attention_op.register_fake
def _result_like(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any
) -> torch.Tensor:
    batch = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
    heads = [t.shape[-3] for t in (query, key, value) if t.ndim > 2]
    return query.new_empty(
        (*batch, *([max(heads)] if heads else []), query.shape[-2], value.shape[-1])
    )


@torch.library.custom_op(
    "dynattn::attention_backward",
    mutates_args=(),
    schema=f"(Tensor gradient, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
)
def _backward_op(gradient: torch.Tensor, *inputs: Any) -> Any:
    if in_forward_mode():
        raise no_forward_mode()
    return differentiate(gradient, inputs[:3], _to_keywords(inputs[3:]))


@_backward_op.register_fake
def _gradients_like(gradient: torch.Tensor, *inputs: Any) -> Any:
    return tuple(x.new_empty(x.shape) for x in inputs[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    named = dict(zip(_KINDS, inputs[3:], strict=True))
    ctx.save_for_backward(*inputs[:3], *(named.pop(name) for name in TENSOR_KEYWORDS))
    ctx.constants = named
    ctx.had_cache = (_objects.get() or {}).get("cache") is not None


def _backward(ctx: Any, gradient: torch.Tensor) -> Any:
    if ctx.had_cache:
        raise NotImplementedError("a call with a cache has no backward pass")
    for name, needed in zip(_KINDS, ctx.needs_input_grad[3:], strict=True):
        if needed and name in _NO_GRADIENT:
            raise NotImplementedError(f"dynattn has no gradient for {name}; detach or freeze it")
    query, key, value, *tensors = ctx.saved_tensors
    named = ctx.constants | dict(zip(TENSOR_KEYWORDS, tensors, strict=True))
    gradients = _backward_op(gradient, query, key, value, *(named[name] for name in _KINDS))
    return *gradients, *[None] * len(_KINDS)


def _no_second_derivative(*_: Any) -> Any:
    raise NotImplementedError("dynattn has no second derivative")


attention_op.register_autograd(_backward, setup_context=_save)
_backward_op.register_autograd(_no_second_derivative)


def _vmap_by_loop(operator: Any) -> None:
    """Each mapped item is a call of its own, so it selects the keys that it would alone."""

    def mapped(info: Any, dimensions: Any, *inputs: Any) -> Any:
        pairs = list(zip(inputs, dimensions, strict=True))
        results = [
            operator(*(x.select(at, item) if isinstance(at, int) else x for x, at in pairs))
            for item in range(info.batch_size)
        ]
        if isinstance(results[0], tuple):
            return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0, 0)
        return torch.stack(results), 0

    operator.register_vmap(mapped)


_vmap_by_loop(attention_op)
_vmap_by_loop(_backward_op)
