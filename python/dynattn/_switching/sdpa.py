"""Serves a switched model's calls of `scaled_dot_product_attention`, or leaves them to PyTorch."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from .._binding import Stats, attention
from .._binding.pytorch import attention_in_model
from .switch import Switch

# On smaller calls, our cost in Python outweighs what our kernels gain.
_LEAST_ROWS, _LEAST_KEYS = 32, 64
_LEAST_SCORES = 512 * 512  # in one head
# With fewer keys, predicting costs more than it saves unless attention is very peaked. Wider heads
# belong to image autoencoders, which keep nine tenths of their scores.
_LEAST_SPARSE_KEYS, _WIDEST_SPARSE_HEAD = 1024, 256
_TYPES = (torch.float32, torch.bfloat16, torch.float16)

TOO_SHORT = "the sequence is too short to gain"


def _may_run_dense(options: dict[str, Any]) -> bool:
    """Whether the user asked for speed, and not for a particular rule of selection."""
    is_free = options.get("method") in (None, "tile", "dense") and options.get("threshold") is None
    return is_free and not options.get("never_dense")


def is_too_short(switch: Switch, rows: int, keys: int) -> bool:
    is_small = rows < _LEAST_ROWS or keys < _LEAST_KEYS or rows * keys < _LEAST_SCORES
    return is_small and switch._observer is None and _may_run_dense(switch.options)


def _why_unserved(switch: Switch, operands: tuple[Any, ...], mask: Any, dropout: float) -> str:
    query, key, _ = operands
    if query.is_nested or key.is_nested:
        return "the tensors are nested"
    if query.ndim < 2 or key.ndim < 2 or is_too_short(switch, query.shape[-2], key.shape[-2]):
        return TOO_SHORT
    if dropout:
        return "attention dropout is on"
    if query.device.type not in ("cpu", "cuda"):
        return f"the tensors are on {query.device.type}"
    if query.dtype not in _TYPES:
        return f"the tensors are {str(query.dtype).removeprefix('torch.')}"
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        return "the mask needs a gradient"
    if not torch.compiler.is_compiling():
        for given in (*operands, mask):
            if given is not None and type(given) not in (torch.Tensor, torch.nn.Parameter):
                return f"a tensor is a {type(given).__name__}"
    return ""


def with_blind_rows(mask: torch.Tensor, value: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """A row that an additive mask hides whole gets the mean value, as it does in PyTorch."""
    blind = mask.amax(-1, keepdim=True) == torch.finfo(mask.dtype).min
    mean = value.mean(-2, keepdim=True)
    if value.ndim > 2:
        mean = mean.repeat_interleave(output.shape[-3] // value.shape[-3], -3)
    return torch.where(blind, mean.to(output.dtype), output)


def count_fallback(switch: Switch, name: str, reason: str) -> None:
    if not torch.compiler.is_compiling():
        switch._attends[name] = True
        switch.fallbacks[reason] += 1
    switch._reached = True


def _run(switch: Switch, name: str, operands: tuple[Any, ...], problem: dict[str, Any]) -> Any:
    query, key, value = operands
    options, output = dict(switch.options), None
    may_gain = key.shape[-2] >= _LEAST_SPARSE_KEYS and key.shape[-1] <= _WIDEST_SPARSE_HEAD
    if query.is_cpu and not may_gain and _may_run_dense(options):
        options = {x: options[x] for x in ("threads", "isa") if x in options} | {"method": "dense"}
    if not torch.compiler.is_compiling():
        output = switch._observe(name, operands, problem, options)
        options["stats"] = switch.layers[name] if name in switch.layers else Stats()
    # PyTorch lays its output out as the query is, and models rely on that when they call view().
    rows_first = query.ndim == 4 and query.stride(1) < query.stride(2)
    if output is None:
        run: Any = attention_in_model if query.is_cuda else attention
        output = run(*operands, rows_first=rows_first, **problem, **options)
    if not torch.compiler.is_compiling():
        switch.layers[name], switch._attends[name] = options["stats"], True
    switch._reached = True
    mask = problem["attn_mask"]
    if mask is not None and mask.is_floating_point() and key.shape[-2]:
        output = with_blind_rows(mask, value, output)
    return output.transpose(1, 2).contiguous().transpose(1, 2) if rows_first else output


def serve(
    switch: Switch,
    name: str,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`scaled_dot_product_attention` for the module that `switch` knows as `name`."""
    operands = query, key, value
    problem: dict[str, Any] = {"attn_mask": attn_mask, "is_causal": is_causal}
    problem |= {"scale": scale, "enable_gqa": enable_gqa}
    reason = _why_unserved(switch, operands, attn_mask, dropout_p)
    if not reason:
        try:
            return _run(switch, name, operands, problem)
        except NotImplementedError as error:
            reason = str(error)
    count_fallback(switch, name, reason)
    return scaled_dot_product_attention(*operands, dropout_p=dropout_p, **problem)
