"""Makes a profile for a model, and applies one."""

from pathlib import Path
from typing import Any

import torch

from .._binding import check_option_types
from .._formats.profiles import Profile, read_profile
from ._identity import has_weights, layer_names, name_of, sample_weights

RUNNING_OPTIONS = ("threads", "isa")
_BESIDE_A_PROFILE = (*RUNNING_OPTIONS, "predictors")


def make_profile(
    model: torch.nn.Module, head_factors: dict[str, list[float]], **options: Any
) -> Profile:
    """A value for `enable`'s `profile`, which gives each head its own tolerance or threshold.

    `head_factors` holds one factor for each head, by the names that `Switch.layers` uses.
    """
    stored = {here: name for name, here in layer_names(model).items()}
    if unknown := head_factors.keys() - stored.keys():
        raise ValueError(f"{name_of(model)} has no layer {min(unknown)}")
    return Profile(
        model=name_of(model),
        options={name: x for name, x in options.items() if name not in RUNNING_OPTIONS},
        tuned={},
        head_factors={stored[layer]: list(factors) for layer, factors in head_factors.items()},
        weights=sample_weights(model, list(head_factors)),
    )


def options_by_layer(profile: Profile, model: torch.nn.Module) -> dict[str, dict[str, Any]]:
    """By module name. Refuses another model."""
    names = layer_names(model)
    refusal = f"the profile was made for {profile.model}, and {name_of(model)}"
    for layer in profile.head_factors:
        if layer not in names:
            raise ValueError(f"{refusal} has no layer {layer}")
    if not has_weights(model, [names[layer] for layer in profile.head_factors], profile.weights):
        raise ValueError(f"{refusal} has other weights")
    return {names[layer]: {"head_factors": x} for layer, x in profile.head_factors.items()}


def take_profile(options: dict[str, Any]) -> tuple[dict[str, Any], Profile | None]:
    """Replaces the option `profile`, a path, by the options that the file holds."""
    others = dict(options)
    given = others.pop("profile", None)
    if given is None:
        return others, None
    profile = given if isinstance(given, Profile) else read_profile(Path(given))
    try:
        check_option_types(profile.options, 1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{given} is not a usable profile: {error}") from None
    for name, value in others.items():
        if name not in _BESIDE_A_PROFILE and value not in (None, profile.options.get(name)):
            raise ValueError(f"{name} cannot be set beside a profile, which fixes it")
    beside = {name: others[name] for name in _BESIDE_A_PROFILE if name in others}
    return profile.options | beside, profile
