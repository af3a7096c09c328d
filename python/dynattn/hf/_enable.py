"""Switching a Transformers model over and back, through its attention interface."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from transformers import PreTrainedModel

from .._switching import comparison
from .._switching.switch import Observer, Switch
from .._switching.switcher import (
    Mark,
    Switcher,
    check_attention_options,
    check_module,
    switches_in,
)
from ._batching import allow_batching, forget_manager
from ._bloom import adapt_bloom
from ._caches import HOOK, stop_following
from ._configs import OwnConfigs
from ._keywords import inputs_of
from ._learned.predictors import Attachment
from ._profiles import options_by_layer, take_profile
from ._switch import NAME, InterfaceSwitch, check_reachable, uses_interface


def _take_predictors(options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Replaces the option `predictors` by what it implies."""
    others = {name: x for name, x in options.items() if name != "predictors"}
    predictors = options.get("predictors")
    if predictors is not None:
        others["method"] = others.get("method") or "dsa"
        others["predictor"] = others.get("predictor") or "learned"
    usual = "learned" if others.get("method") == "dsa" else None
    if ((others.get("predictor") or usual) == "learned") != (predictors is not None):
        raise ValueError(
            'predictor "learned", which method "dsa" uses, goes with predictors: '
            "the file that dynattn train writes"
        )
    return others, predictors


def check_options(**options: Any) -> None:
    """Raises what `enable` would for these options, with no need to load a model first."""
    check_attention_options(_take_predictors(take_profile(options)[0])[0])


def _has_interface(model: torch.nn.Module) -> bool:
    kinds = {type(module) for module in model.modules() if isinstance(module, PreTrainedModel)}
    return any(uses_interface(kind.__module__) for kind in kinds)


def _stock_configs(model: torch.nn.Module) -> OwnConfigs:
    """The attention from before any switch, or Transformers' default if that was dynattn too."""
    default = "sdpa" if getattr(model, "_supports_sdpa", False) else "eager"
    records = [x._configs for x in switches_in(model) if isinstance(x, InterfaceSwitch)]

    def choose(config: Any) -> str | None:
        choices = config._attn_implementation, *(x.choice_before(config) for x in records if x)
        return next((choice for choice in choices if choice != NAME), default)

    return OwnConfigs(model, choose)


def _is_loaded_by_name(model: torch.nn.Module) -> bool:
    configs = (getattr(module, "config", None) for module in model.modules())
    return any(getattr(config, "_attn_implementation", None) == NAME for config in configs)


class _TransformersSwitcher(Switcher):
    """Uses the attention interface wherever a model has it, and intercepts calls elsewhere."""

    def make_switch(self, model: torch.nn.Module, given: dict[str, Any]) -> Switch:
        check_module(model)
        if not _has_interface(model):
            check_reachable(model)
            return super().make_switch(model, given)
        options, profile = take_profile(given)
        options, predictors = _take_predictors(options)
        check_attention_options(options)
        return InterfaceSwitch(
            options=options,
            _given=given | ({"profile": profile} if profile else {}),
            _inputs=inputs_of(model),
            _layer_options=options_by_layer(profile, model) if profile else {},
            _attachment=None if predictors is None else Attachment(predictors, model),
        )

    def intercepts(self, module: torch.nn.Module, switch: Switch) -> bool:
        if not isinstance(switch, InterfaceSwitch):
            return True
        is_served = type(module).__module__.startswith(("transformers.", "dynattn."))
        return not (is_served or isinstance(module, PreTrainedModel) or switch._attachment)

    def mark(self, module: torch.nn.Module, mark: Mark) -> None:
        super().mark(module, mark)
        adapt_bloom(module, mark is not None)
        allow_batching(module, mark is not None and isinstance(mark[0], InterfaceSwitch))

    def attach(self, model: torch.nn.Module, switch: Switch) -> None:
        if isinstance(switch, InterfaceSwitch):
            switch._configs = OwnConfigs(model, lambda _: NAME)
            switch._hooks += switch._attachment.add_hooks() if switch._attachment else []
        super().attach(model, switch)

    def detach(self, model: torch.nn.Module, switch: Switch) -> None:
        if isinstance(switch, InterfaceSwitch) and switch._configs:
            switch._configs.give_back(model)
        super().detach(model, switch)

    def disable(self, model: torch.nn.Module) -> None:
        super().disable(model)
        for module in model.modules():
            stop_following(module)
            forget_manager(module)
        if _is_loaded_by_name(model):
            _stock_configs(model)

    @contextmanager
    def restoring_marks(self, model: torch.nn.Module) -> Iterator[None]:
        unfollowed = [module for module in model.modules() if HOOK not in vars(module)]
        try:
            with super().restoring_marks(model):
                yield
        finally:
            for module in unfollowed:
                stop_following(module)

    @contextmanager
    def unswitched(self, model: torch.nn.Module) -> Iterator[None]:
        configs = _stock_configs(model)
        try:
            with super().unswitched(model):
                yield
        finally:
            configs.give_back(model)


SWITCHER = _TransformersSwitcher()


def enable(model: torch.nn.Module, **options: Any) -> Switch:
    """See `dynattn.enable`. Enabling again replaces the options."""
    return SWITCHER.enable(model, options)


def disable(model: torch.nn.Module) -> None:
    """See `dynattn.disable`. A model that was loaded with dynattn gets Transformers' default."""
    SWITCHER.disable(model)


def compare(
    model: torch.nn.Module, inputs: Any, *, rounds: int = 1, **options: Any
) -> comparison.Comparison:
    """See `dynattn.compare`."""
    return comparison.compare(SWITCHER, model, inputs, rounds, options)


def enabled(model: torch.nn.Module, **options: Any) -> AbstractContextManager[Switch]:
    """`enable` for one `with` block. Afterwards the model is as it was."""
    return SWITCHER.switched(model, SWITCHER.make_switch(model, options))


def disabled(model: torch.nn.Module) -> AbstractContextManager[None]:
    """`disable` for one `with` block. Afterwards the model is as it was."""
    check_module(model)
    return SWITCHER.unswitched(model)


def watch(
    model: torch.nn.Module, observer: Observer, **options: Any
) -> AbstractContextManager[Switch]:
    """Inside the `with` block, `observer` sees each attention call before it runs.

    If it returns a tensor, `[batch, heads, rows, value size]`, that is the call's output. Otherwise
    the call runs with `options`, which are `enable`'s. Afterwards the model is as it was.
    """
    if not callable(observer):
        raise TypeError(f"observer must be a function of an AttentionCall, not {observer!r}")
    switch = SWITCHER.make_switch(model, options)
    switch._observer = observer
    return SWITCHER.switched(model, switch)
