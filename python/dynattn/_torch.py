"""Attention as PyTorch sees it: under autocast, in autograd and in torch.compile."""

import ast
from typing import Any

import torch

from ._attention import run_attention

_TENSOR_KEYWORDS = ("attn_mask", "bias", "alibi_slopes", "sinks", "extents", "head_factors")


@torch.library.custom_op("dynattn::attention", mutates_args=())
def attention_op(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    tensors: list[torch.Tensor | None],
    scale: float | None,
    literals: str,
) -> torch.Tensor:
    """`tensors` follows _TENSOR_KEYWORDS, and `literals` is a dictionary of the other keywords."""
    given = {name: t for name, t in zip(_TENSOR_KEYWORDS, tensors, strict=True) if t is not None}
    keywords = ast.literal_eval(literals) | given
    output: torch.Tensor = run_attention(query, key, value, scale=scale, **keywords)
    return output


@attention_op.register_fake
def _result_like(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any
) -> torch.Tensor:
    batch = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
    heads = [t.shape[-3] for t in (query, key, value) if t.ndim > 2]
    return query.new_empty(
        (*batch, *([max(heads)] if heads else []), query.shape[-2], value.shape[-1])
    )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, keywords: dict[str, Any], *inputs: torch.Tensor) -> Any:
        return run_attention(*inputs[:3], **keywords)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        raise NotImplementedError("dynattn.attention has no backward pass")


def _compiled(query: Any, key: Any, value: Any, keywords: dict[str, Any]) -> torch.Tensor:
    for name in ("stats", "cache"):
        if keywords.pop(name, None) is not None:
            raise NotImplementedError(f"{name} cannot be used inside torch.compile")
    keywords.pop("rows_first", None)
    tensors = [
        keywords.pop(name) if isinstance(keywords.get(name), torch.Tensor) else None
        for name in _TENSOR_KEYWORDS
    ]
    scale = keywords.pop("scale")
    literals = "{" + ", ".join(f"{name!r}: {item!r}" for name, item in keywords.items()) + "}"
    output: torch.Tensor = attention_op(query, key, value, tensors, scale, literals)
    return output


def attention(query: Any, key: Any, value: Any, keywords: dict[str, Any]) -> Any:
    if (query.is_cpu or query.is_cuda) and torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if torch.compiler.is_compiling():
        return _compiled(query, key, value, keywords)
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
        raise NotImplementedError("torch.jit.trace cannot record dynattn; use torch.compile")
    if torch.is_grad_enabled():
        inputs = [query, key, value, *(keywords.get(name) for name in _TENSOR_KEYWORDS)]
        if any(getattr(tensor, "requires_grad", False) for tensor in inputs):
            if query.is_cuda:
                raise NotImplementedError(
                    "gradients are not supported on CUDA; use torch.no_grad()"
                )
            return _Differentiable.apply(keywords, *inputs)  # type: ignore[no-untyped-call,unused-ignore]
    return run_attention(query, key, value, **keywords)
