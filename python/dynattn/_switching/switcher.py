"""Switching a model over and back, for good or for one block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .._binding import attention, check_option_types
from .interception import unwatch_forward, watch_forward
from .switch import MARK, Switch, switch_of
from .tabpfn import register_with_tabpfn

Mark = tuple[Switch, str] | None


def check_module(model: Any) -> None:
    if isinstance(model, torch.nn.Module):
        return
    held = getattr(model, "__dict__", {}).items()
    parts = [f".{name}" for name, part in held if isinstance(part, torch.nn.Module)]
    hint = f"; pass its {' or '.join(parts)}" if parts else "; pass the module inside it"
    raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}{hint}")


def check_attention_options(options: dict[str, Any]) -> None:
    """Raises now what the first forward pass would."""
    for name in ("cache", "sequences", "reports_changes"):
        if name in options:
            raise TypeError(f"{name} is not an option of enable, which keeps its own cache")
    heads = len(options["head_factors"]) if options.get("head_factors") is not None else 1
    check_option_types(options, heads)
    nothing = np.zeros((1, heads, 0, 1), np.float32)
    attention(nothing, nothing, nothing, **options)


def switches_in(model: torch.nn.Module) -> set[Switch]:
    return {switch for module in model.modules() if (switch := switch_of(module)[0])}


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """`eval()` for one block."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class Switcher:
    """Serves any module. `dynattn.hf` extends it for Transformers' attention interface."""

    def make_switch(self, model: torch.nn.Module, given: dict[str, Any]) -> Switch:
        """Checks everything, and changes nothing."""
        check_module(model)
        options = {name: x for name, x in given.items() if name not in ("profile", "predictors")}
        for name in given.keys() - options.keys():
            if given[name] is not None:
                raise ValueError(f"{name} applies only to a Transformers model")
        check_attention_options(options)
        return Switch(options=options, _given=given)

    def intercepts(self, module: torch.nn.Module, switch: Switch) -> bool:
        return True

    def mark(self, module: torch.nn.Module, mark: Mark) -> None:
        vars(module).pop(MARK, None)
        if mark:
            vars(module)[MARK] = mark
        is_watched = mark and self.intercepts(module, mark[0])
        (watch_forward if is_watched else unwatch_forward)(module)

    def attach(self, model: torch.nn.Module, switch: Switch) -> None:
        register_with_tabpfn()
        for name, module in model.named_modules():
            self.mark(module, (switch, name))
        # A hook would cost this layer its fused path, and its attention always reaches us.
        if type(model) is not torch.nn.TransformerEncoderLayer:
            switch._hooks.append(model.register_forward_hook(switch._check_reached))

    def detach(self, model: torch.nn.Module, switch: Switch) -> None:
        while switch._hooks:
            switch._hooks.pop().remove()

    def enable(self, model: torch.nn.Module, options: dict[str, Any]) -> Switch:
        switch = self.make_switch(model, options)
        for earlier in switches_in(model):
            self.detach(model, earlier)
        self.attach(model, switch)
        return switch

    def disable(self, model: torch.nn.Module) -> None:
        check_module(model)
        for switch in switches_in(model):
            self.detach(model, switch)
        for module in model.modules():
            self.mark(module, None)

    @contextmanager
    def restoring_marks(self, model: torch.nn.Module) -> Iterator[None]:
        before = [(module, vars(module).get(MARK)) for module in model.modules()]
        try:
            yield
        finally:
            for module, mark in before:
                self.mark(module, mark)

    @contextmanager
    def switched(self, model: torch.nn.Module, switch: Switch) -> Iterator[Switch]:
        """`enable` for one block, over whatever the model had."""
        with self.restoring_marks(model):
            self.attach(model, switch)
            try:
                yield switch
            finally:
                self.detach(model, switch)

    @contextmanager
    def unswitched(self, model: torch.nn.Module) -> Iterator[None]:
        """`disable` for one block."""
        with self.restoring_marks(model):
            for module in model.modules():
                self.mark(module, None)
            yield
