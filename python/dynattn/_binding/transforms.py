"""Detects PyTorch's tracers and transforms, none of which can see a direct call into C.

Under one, a direct call would be recorded as uninitialised memory, or lose its tangent.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether a dispatch mode, as in `make_fx`, or a transform of `torch.func` is active."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._ops._len_torch_dispatch_stack_pre_dispatch()
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def no_forward_mode() -> NotImplementedError:
    return NotImplementedError("dynattn has no forward-mode derivative; use reverse mode")


def refuse_tangents(given: Iterable[Any]) -> None:
    if not in_forward_mode():
        return
    tensors = (x for x in given if isinstance(x, torch.Tensor))
    # The wrappers of torch.func hide a tangent.
    if is_transformed() or any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise no_forward_mode()


def refuse_functional_gradients() -> None:
    """PyTorch cannot use a custom operator's backward pass inside these transforms."""
    active = torch._C._functorch.get_interpreter_stack() or ()
    if any(x.key() == torch._C._functorch.TransformType.Grad for x in active):
        raise NotImplementedError(
            "dynattn does not work under torch.func.grad, vjp or jacrev; use torch.autograd.grad"
        )


def refuse_transforms(what: str, given: Iterable[Any]) -> None:
    """For the functions that have no PyTorch operator."""
    refuse_tangents(given)
    if is_transformed() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
        raise NotImplementedError(f"{what} cannot be traced or transformed by PyTorch")
