"""Attention as PyTorch sees it: under autocast, in autograd, in torch.compile and in torch.func."""

from itertools import chain
from typing import Any

import torch

from .call import Call
from .cuda.attention import hand_over
from .torch_op import TENSOR_KEYWORDS, attention_op, run_directly, run_recorded, to_arguments
from .transforms import is_transformed, refuse_functional_gradients, refuse_tangents


def _compiled(operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for name in ("stats", "cache", "sequences", "packed", "return_lse", "page_table"):
        if keywords.pop(name, None) is not None:
            raise NotImplementedError(f"{name} cannot be used inside torch.compile")
    keywords.pop("rows_first", None)
    return attention_op(*operands, *to_arguments(keywords))


def _recorded(operands: tuple[Any, ...], keywords: dict[str, Any], needs_gradient: bool) -> Any:
    """Goes through the operator, which autograd, tracers and transforms can see."""
    if needs_gradient and operands[0].is_cuda:
        raise NotImplementedError("gradients are not supported on CUDA; use torch.no_grad()")
    for name in ("return_lse", "page_table", "packed", "sequences"):
        if keywords.get(name) is not None and needs_gradient:
            raise NotImplementedError(f"a call with {name} has no gradients; use torch.no_grad()")
        if keywords.get(name) is not None:
            raise NotImplementedError(f"a call with {name} cannot be traced or transformed")
    stats = keywords.pop("stats", None)
    keywords.pop("rows_first", None)
    if is_transformed():
        refuse_functional_gradients()
    else:
        Call(operands, keywords)  # so that a wrong argument gets our error, not the dispatcher's
    return run_recorded(operands, keywords, stats=stats, cache=keywords.get("cache"))


def _needs_gradient(operands: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    for given in (*operands, *map(keywords.get, TENSOR_KEYWORDS)):
        if given is not None and getattr(given, "requires_grad", False):
            return True
    return False


def attention(query: Any, key: Any, value: Any, keywords: dict[str, Any]) -> Any:
    operands = query, key, value
    device = "cuda" if query.is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        operands = query.to(dtype), key.to(dtype), value.to(dtype)
    if torch.compiler.is_compiling():
        return _compiled(operands, keywords)
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
        raise NotImplementedError("torch.jit.trace cannot record dynattn; use torch.compile")
    refuse_tangents(chain(operands, keywords.values()))
    needs_gradient = torch.is_grad_enabled() and _needs_gradient(operands, keywords)
    if needs_gradient or is_transformed():
        return _recorded(operands, keywords, needs_gradient)
    return run_directly(operands, keywords)


def attention_in_model(*operands: torch.Tensor, **keywords: Any) -> Any:
    """`dynattn.attention`, but what the CUDA back end does not support goes to PyTorch."""
    inputs = (*operands, keywords.get("bias"), keywords.get("attn_mask"))
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        why = "gradients are not supported on CUDA; use torch.no_grad() for inference"
        return hand_over(operands, keywords, keywords.get("stats"), why)
    query, key, value = operands
    return attention(query, key, value, keywords | {"or_dense": True})
