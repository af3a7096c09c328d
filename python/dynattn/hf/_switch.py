"""What a switch holds for Transformers' attention interface, and which models use that."""

import inspect
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from .._switching.switch import Switch, switch_of
from ._configs import OwnConfigs
from ._learned.predictors import Attachment

NAME = "dynattn"
_ADAPTED = ("transformers.models.bloom.modeling_bloom",)  # led to the interface by `enable`


@dataclass(eq=False, repr=False, kw_only=True)
class InterfaceSwitch(Switch):
    _layer_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    _inputs: frozenset[str] = frozenset()  # the model's, which may pass by its attention
    _attachment: Attachment | None = None  # DSA's predictors
    _configs: OwnConfigs | None = None

    def _options_for(self, module: Any, name: str, query: torch.Tensor) -> dict[str, Any]:
        options = self.options | self._layer_options.get(name, {})
        factors, heads = options.get("head_factors"), query.shape[1]
        if factors is not None and len(factors) > heads:  # tensor parallel: some heads are ours
            meshes = (x.device_mesh for x in module.parameters() if hasattr(x, "device_mesh"))
            mesh = next((x["tp"] if x.ndim > 1 else x for x in meshes), None)
            if mesh is not None and mesh.size() * heads == len(factors):
                first = mesh.get_local_rank() * heads
                options["head_factors"] = factors[first : first + heads]
        return options

    def _report_unreached(self, model_name: str) -> None:
        """An error, since such a model may have misread the mask that it was given."""
        raise NotImplementedError(unserved(model_name))


def unserved(name: str) -> str:
    return f"{name} computes attention itself, not through any function that dynattn replaces"


def uses_interface(module_name: str) -> bool:
    """Whether a modelling file looks its attention function up by name. True if unknown."""
    module = sys.modules.get(module_name)
    known = module is not None and module_name.startswith("transformers.models.")
    return not known or module_name in _ADAPTED or hasattr(module, "ALL_ATTENTION_FUNCTIONS")


def _may_call_pytorchs_attention(module_name: str) -> bool:
    if module_name.startswith("transformers.models."):
        return "scaled_dot_product_attention(" in inspect.getsource(sys.modules[module_name])
    return not module_name.startswith(("transformers.", "torch."))


def check_reachable(model: torch.nn.Module) -> None:
    """Refuses a Transformers model without the interface, if no call of it could reach us."""
    if not isinstance(model, PreTrainedModel):
        return
    kinds = {type(module) for module in model.modules()}
    files = {kind.__module__ for kind in kinds}
    if torch.nn.MultiheadAttention in kinds or any(map(_may_call_pytorchs_attention, files)):
        return
    raise NotImplementedError(unserved(type(model).__name__))


def interface_switch_of(module: torch.nn.Module) -> tuple[InterfaceSwitch | None, str]:
    switch, name = switch_of(module)
    return switch if isinstance(switch, InterfaceSwitch) else None, name
