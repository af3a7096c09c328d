"""The function for Transformers' attention interface."""

from typing import Any

import torch

from .._binding import attention
from .._binding.pytorch import attention_in_model
from .._switching.sdpa import with_blind_rows
from ._batching import is_batched, packed_problem
from ._caches import cache_keywords
from ._keywords import check_idle, is_causal_unmasked, refusal
from ._masks import Layout, LazyMask
from ._switch import interface_switch_of


def _attention_for(query: torch.Tensor) -> Any:
    return attention_in_model if query.is_cuda else attention


def _layout_of(
    mask: torch.Tensor | None, causal: bool, query: torch.Tensor, key: torch.Tensor
) -> Layout:
    if mask is not None:
        layout: Layout | None = getattr(mask, "layout_", None)
        sizes = query.shape[0], query.shape[2], key.shape[2]
        if layout and (layout.fits_any_size or (mask.shape[0], *mask.shape[2:]) == sizes):
            return layout
        mask = mask.dense() if isinstance(mask, LazyMask) else mask
        return Layout({"attn_mask": mask[..., : key.shape[2]]}, [])
    # With no mask, causal means top left: a static cache's later keys are empty slots.
    return Layout({"is_causal": bool(causal and query.shape[2] > 1)}, [])


def _run_padded_rows(
    layout: Layout,
    operands: tuple[torch.Tensor, ...],
    problem: dict[str, Any],
    output: torch.Tensor,
) -> None:
    query, key, value = operands
    shared = {name: item for name, item in problem.items() if name not in layout.keywords}
    bias = shared.pop("bias", None)
    for item, rows, keys in layout.padded_rows:
        if bias is not None:
            shared["bias"] = bias.expand(*query.shape[:3], key.shape[2])[item, :, rows, keys]
        output[item, :, rows] = _attention_for(query)(
            query[item, :, rows], key[item, :, keys], value[item, :, keys], method="dense", **shared
        )


def takes_cache(options: dict[str, Any], key: torch.Tensor) -> bool:
    centered = options.get("predictor") in (None, "centered")
    return key.is_cpu and centered and options.get("method") in (None, "tile")


@torch.compiler.disable  # type: ignore[untyped-decorator,unused-ignore]
def _attend_batch(
    module: torch.nn.Module, operands: tuple[Any, ...], problem: dict[str, Any], others: Any
) -> Any:
    """One call for all the requests of a continuous batch, prompts and decoding steps alike."""
    query, key, value = operands
    key, value, layout, sequences = packed_problem(module, key, value, others)
    (switch, name), problem = interface_switch_of(module), problem | layout
    options, output = {}, None
    if switch:
        if switch._attachment:
            raise refusal(module, "DSA's predictors do not work with continuous batching")
        options = switch._options_for(module, name, query)
        output = switch._observe(name, (query, key, value), problem, options)
        options["stats"], switch._reached = switch.layers[name], True
    if sequences and takes_cache(options, key):  # a request's pages are only ever appended to
        options |= {"sequences": sequences, "reports_changes": True}
    if output is None:
        output = attention(query, key, value, rows_first=True, **problem, **options)
    return output.transpose(1, 2).contiguous()


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    alibi_slopes: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    switch, name = interface_switch_of(module)
    check_idle(module, attention_mask, others, switch._inputs if switch else frozenset())
    if dropout and module.training:
        raise refusal(module, "it has no attention dropout; set that to 0 or call eval()")
    if sinks is not None:
        if s_aux is not None or sinks.shape != (*query.shape[:3], 1):
            raise refusal(module, "its sinks are not one logit for each head and row")
        # Softmax ignores a shift: lower a row's scores by its sink, and every sink is 0.
        position_bias = -sinks if position_bias is None else position_bias - sinks
        s_aux = sinks.new_zeros(query.shape[1])
    problem = {"scale": scaling, "enable_gqa": True, "softcap": softcap, "sinks": s_aux}
    problem |= {} if alibi_slopes is None else {"alibi_slopes": alibi_slopes}
    if is_batched(others):
        if position_bias is not None or attention_mask is not None:
            raise refusal(module, "continuous batching cannot take its own mask or bias")
        return _attend_batch(module, (query, key, value), problem, others), None
    if attention_mask is None and is_causal is None:
        is_causal = is_causal_unmasked(module)
    layout = _layout_of(attention_mask, bool(is_causal), query, key)
    problem |= layout.keywords
    mask: Any = problem.get("attn_mask")
    additive = mask is not None and mask.is_floating_point()
    if position_bias is not None:
        problem |= {"attn_mask": mask + position_bias} if additive else {"bias": position_bias}

    options = switch._options_for(module, name, query) if switch else {}
    if switch and switch._attachment:
        options = switch._attachment.options_for(module, query, key, problem, options)
    if switch:
        switch._reached = True
    output = None
    if not torch.compiler.is_compiling():
        if switch:
            stats = switch.layers[name]
            output = switch._observe(name, (query, key, value), problem, options)
            options["stats"] = stats
        trains = query.requires_grad or key.requires_grad or value.requires_grad
        if takes_cache(options, key) and not trains:  # the backward pass must see the same keys
            options |= cache_keywords(module, key, value, query.shape[2])
    if output is None:
        output = _attention_for(query)(query, key, value, rows_first=True, **problem, **options)
    if additive and s_aux is None and key.shape[2]:
        output = with_blind_rows(mask, value, output)
    if layout.padded_rows:
        output = output.clone() if output.requires_grad else output
        _run_padded_rows(layout, (query, key, value), problem, output)
    return output.transpose(1, 2).contiguous(), None
