"""Tells whether a stored file was made for a model."""

import math

import torch
from transformers import PreTrainedModel

_WEIGHTS_PER_LAYER = 8
_ROUNDING = 0.01  # above what a change of number type does to the weights


def name_of(model: torch.nn.Module) -> str:
    return str(getattr(model, "name_or_path", "") or type(model).__name__)


def layer_names(model: torch.nn.Module) -> dict[str, str]:
    """Each module's name in a file, which no task head or wrapper alters, to its name here."""
    base = next(m for m in model.modules() if isinstance(m, PreTrainedModel)).base_model
    inside = {id(module): name for name, module in base.named_modules()}
    return {inside.get(id(module), f"/{name}"): name for name, module in model.named_modules()}


def sample_weights(model: torch.nn.Module, layers: list[str]) -> list[float]:
    """The first few weights of each layer, which tell models of one shape apart."""
    found: list[float] = []
    for layer in layers:
        matrices = [p for p in model.get_submodule(layer).parameters() if p.ndim == 2]
        for matrix in matrices[:1]:
            whole = matrix.full_tensor() if hasattr(matrix, "full_tensor") else matrix  # if sharded
            found += whole[0, :_WEIGHTS_PER_LAYER].tolist()
    return [float(f"{weight:.4g}") for weight in found]


def has_weights(model: torch.nn.Module, layers: list[str], sample: list[float]) -> bool:
    own = sample_weights(model, layers)
    return len(own) == len(sample) and math.dist(own, sample) <= _ROUNDING * math.hypot(*sample)
