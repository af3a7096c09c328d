"""Intercepts attention calls while a switched module runs, on that thread alone.

Nothing global is patched. A `TorchFunctionMode` sees every torch function that the module calls,
however it was imported. That costs a few microseconds for each, so a module that has run without
calling attention is not watched again, unless its class or its code mentions attention.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from .sdpa import TOO_SHORT, count_fallback, is_too_short, serve
from .switch import Switch, switch_of

# These have fused paths, which PyTorch leaves as soon as any mode is active.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_CHECKPOINTED = "a function is checkpointed, and not a whole module"
_NEEDS_WEIGHTS = "MultiheadAttention returns every weight unless need_weights=False"


def _multi_head_attention(switch: Switch, name: str, *arguments: Any, **keywords: Any) -> Any:
    """A mode cannot see inside a function that it intercepts, so this runs PyTorch's own code
    with another `scaled_dot_product_attention` among its globals."""
    stock: Any = functional.multi_head_attention_forward
    if keywords.get("need_weights", True):  # PyTorch hands it to a mode by keyword
        count_fallback(switch, name, _NEEDS_WEIGHTS)
        return stock(*arguments, **keywords)
    replaced = {"scaled_dot_product_attention": partial(serve, switch, name)}
    ours = FunctionType(stock.__code__, stock.__globals__ | replaced, None, stock.__defaults__)
    return ours(*arguments, **keywords)


def _is_checkpointed() -> bool:
    """Whether the running module made this call inside a checkpointed function, PyTorch's or its
    own. The backward pass would repeat that function outside the module, unseen by us."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_name != "_run" or frame.f_globals is not globals()):
        is_autograd_function = frame.f_code.co_varnames[:1] == ("ctx",)
        if is_autograd_function or frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        frame = frame.f_back
    return False


class Interceptor(TorchFunctionMode):
    def __init__(self, switch: Switch, name: str) -> None:
        super().__init__()
        self.switch, self.name = switch, name
        self._trains = torch.is_grad_enabled() and not torch.compiler.is_compiling()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_plain = func is functional.scaled_dot_product_attention
        if is_plain or func is functional.multi_head_attention_forward:
            if not (self._trains and _is_checkpointed()):
                run: Any = serve if is_plain else _multi_head_attention
                return run(self.switch, self.name, *args, **(kwargs or {}))
            count_fallback(self.switch, self.name, _CHECKPOINTED)
        return func(*args, **(kwargs or {}))


def active_interceptor() -> Interceptor | None:
    mode = _get_current_function_mode()
    return mode if isinstance(mode, Interceptor) else None


@contextmanager
def _outside_parent() -> Iterator[None]:
    """Suspends an enclosing module's interceptor, so that each call is seen once."""
    if active_interceptor() is None:
        yield
    else:
        with _pop_mode_temporarily():
            yield


def _mentions_attention(module: nn.Module) -> bool:
    if isinstance(module, _FUSED):  # a subclass, whose parent's fused path would pass us by
        return True
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    words = " ".join([type(module).__name__, *getattr(code, "co_names", ())]).lower()
    return "attention" in words.partition(" ")[0] or "scaled_dot_product" in words


class _Forward:
    """Stands in for one module's `forward`. Hooks would not do: Ctrl-C skips the closing one."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._earlier = vars(module).get("forward")  # as Accelerate or torch.compile leaves
        self._always = _mentions_attention(module)

    @property
    def __wrapped__(self) -> Any:
        """Also gives `inspect.signature` the model's own parameters."""
        return self._earlier or type(self._module).forward.__get__(self._module)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        switch, name = switch_of(self._module)
        if switch is None:
            return self.__wrapped__(*arguments, **keywords)
        if torch.compiler.is_compiling():
            with Interceptor(switch, name):
                return self.__wrapped__(*arguments, **keywords)
        return self._run(switch, name, arguments, keywords)

    def _run(self, switch: Switch, name: str, arguments: Any, keywords: Any) -> Any:
        if not self._always and switch._attends.get(name) is False:
            return self.__wrapped__(*arguments, **keywords)
        with _outside_parent(), Interceptor(switch, name):
            output = self.__wrapped__(*arguments, **keywords)
        switch._attends.setdefault(name, False)
        return output


class _FusedForward(_Forward):
    """For PyTorch's own classes, which keep their fused paths where we would gain nothing."""

    def _run(self, switch: Switch, name: str, arguments: Any, keywords: Any) -> Any:
        module: Any = self._module
        with _outside_parent():
            if isinstance(module, nn.TransformerEncoder):  # it may drop padding, by nesting
                return self.__wrapped__(*arguments, **keywords)
            is_layer = isinstance(module, nn.TransformerEncoderLayer)
            names = ["src"] if is_layer else ["query", "key", "value"]
            given = dict(zip(names, arguments, strict=False)) | keywords
            query, key = given.get(names[0]), given.get("key", given.get("src"))
            attention = module.self_attn if is_layer else module
            if query is None or key is None or not hasattr(attention, "batch_first"):
                return self.__wrapped__(*arguments, **keywords)
            if is_too_short(switch, *(_length(x, attention.batch_first) for x in (query, key))):
                counted = switch.fallbacks.total()
                output = self.__wrapped__(*arguments, **keywords)
                if switch.fallbacks.total() == counted:  # or else the layer's attention counted it
                    count_fallback(switch, name, TOO_SHORT)
                return output
            if query.is_nested and is_layer:
                return self._each_item(switch, name, query)
            if query.is_nested:
                count_fallback(switch, name, "the tensors are nested")
                return self.__wrapped__(*arguments, **keywords)
            with Interceptor(switch, name):
                return self.__wrapped__(*arguments, **keywords)

    def _each_item(self, switch: Switch, name: str, nested: torch.Tensor) -> torch.Tensor:
        """Only the fused path takes a nested tensor, and then it has no mask."""
        items = [self._run(switch, name, (x[None],), {})[0] for x in nested.unbind()]
        return torch.nested.as_nested_tensor(items, layout=nested.layout)


def _length(tokens: torch.Tensor, batch_first: bool) -> int:
    if tokens.is_nested:
        return max(len(item) for item in tokens.unbind())
    return tokens.shape[1] if batch_first and tokens.ndim == 3 else tokens.shape[0]


def watch_forward(module: nn.Module) -> None:
    if isinstance(vars(module).get("forward"), _Forward):
        return
    if isinstance(module, torch.jit.ScriptModule):  # it runs no Python
        return
    is_pytorchs = getattr(type(module).forward, "__module__", "").startswith("torch.")
    if not is_pytorchs and not isinstance(module, nn.TransformerEncoder):
        vars(module)["forward"] = _Forward(module)
    elif isinstance(module, _FUSED):
        vars(module)["forward"] = _FusedForward(module)


def unwatch_forward(module: nn.Module) -> None:
    """If other code has wrapped ours since, ours stays, and does nothing without a switch."""
    forward = vars(module).get("forward")
    if isinstance(forward, _Forward):
        del vars(module)["forward"]
        if forward._earlier is not None:
            vars(module)["forward"] = forward._earlier
