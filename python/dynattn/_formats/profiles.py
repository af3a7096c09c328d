"""The profile file: a method's options and each head's factor, for one model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .stored import PROFILE

_KINDS = {"model": str, "options": dict, "tuned": dict, "head_factors": dict, "weights": list}


@dataclass(frozen=True)
class Profile:
    model: str
    options: dict[str, Any]
    tuned: dict[str, Any]  # how it was found, for the reader
    head_factors: dict[str, list[float]]
    weights: list[float]


def write_profile(profile: Profile, path: Path) -> None:
    PROFILE.write_json(path, asdict(profile))


def _are_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(x) in (int, float) and abs(x) < 1e38 for x in values
    )


def _with_amount(options: dict[str, Any]) -> dict[str, Any]:
    """A profile for `tile` that names no tolerance was tuned on a threshold of 0.1."""
    names_none = options.get("tolerance") is None and options.get("threshold") is None
    is_tile = options.get("method") in (None, "tile")
    return options | {"threshold": 0.1} if is_tile and names_none else options


def read_profile(path: Path) -> Profile:
    with PROFILE.reading_json(path) as fields:
        for name, kind in _KINDS.items():
            if not isinstance(fields.get(name), kind):
                raise ValueError(f'it has no {kind.__name__} "{name}"')
        if not _are_numbers(fields["weights"]):
            raise ValueError("its weights must be numbers")
        for layer, factors in fields["head_factors"].items():
            if not _are_numbers(factors) or min(factors, default=-1) < 0:
                raise ValueError(f"{layer} needs factors of 0 or more")
        fields["options"] = _with_amount(fields["options"])
        return Profile(**{name: fields[name] for name in _KINDS})
