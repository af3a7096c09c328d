"""Accelerator designs: a preset, and changes to its parameters."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._binding.libraries import simulator
from .._formats.stored import DESIGN
from ._rules import Rule

MAX_SWEEP_POINTS = 10_000
# They only choose the pattern, so they do nothing to a mask or beside a rule.
SELECTION_KEYS = ("threshold_high", "threshold_low", "threshold", "density")


@dataclass(frozen=True)
class Design:
    """Make one with `load`, and vary it with `replace`."""

    name: str
    preset: str
    kind: str
    parameters: Mapping[str, float]
    rule: Rule | None = field(default=None, kw_only=True)
    """Chooses the pattern in place of the design's own rule."""

    @staticmethod
    def load(name: str | Path) -> Design:
        """A preset by name, or a TOML file that holds `preset` and the keys that differ from it."""
        if str(name) in presets():
            kind, parameters = simulator().describe(simulator().design(str(name), {}))
            return Design(str(name), str(name), kind, {k: _plain(x) for k, x in parameters.items()})
        path = Path(name)
        if not path.is_file():
            raise ValueError(f"design '{name}' is neither a file nor one of {', '.join(presets())}")
        with DESIGN.reading_toml(path) as table:
            preset, title = table.pop("preset", None), table.pop("name", path.stem)
            # Version 1 staged a long head's keys in this many strips. They now go by in pages of
            # half the buffer, which leaves nothing to size.
            table.pop("staging_strips", None)
            if preset not in presets():
                given = "" if preset is None else f", not {preset!r}"
                raise ValueError(f"preset must be one of {', '.join(presets())}{given}")
            return Design.load(preset)._changed(str(title), table)

    def replace(self, name: str | None = None, **changes: float) -> Design:
        """A checked copy with other parameters."""
        return self._changed(self.name if name is None else name, changes)

    def with_rule(self, rule: Rule) -> Design:
        """This hardware, executing what `rule` keeps. It still pays for its own predictor."""
        name = f"{rule.name} on {self.name}"
        return Design(name, self.preset, self.kind, self.parameters, rule=rule)

    def method_options(self, keys: int = 0) -> dict[str, Any]:
        """The options under which `dynattn.attention` follows this design's own rule, in f32.

        DSA's learned predictor needs training, so a 4-bit estimate stands in for it; it keeps a
        share of the `keys` in a row.
        """
        settings = self.parameters
        if self.kind == "dense":
            return {"method": "dense"}
        options: dict[str, Any] = {"predictor": "quantized", "bits": settings["predict_bits"]}
        options["query_pruning"] = settings.get("query_pruning", 1)
        if self.kind == "sanger":
            return options | {"method": "sanger", "threshold": settings["threshold"]}
        if self.kind == "dsa":
            return options | {"method": "topk", "top_k": max(1, round(settings["density"] * keys))}
        if self.kind == "salo":
            return options | {"method": "salo"}
        options |= {"method": "nm", "m": settings["m"], "n": settings["n"]}
        if self.kind == "dynax":
            thresholds = settings["threshold_high"], settings["threshold_low"]
            options |= {"method": "xm", "thresholds": thresholds}
        return options

    def _changed(self, name: str, changes: Mapping[str, object]) -> Design:
        parameters = dict(self.parameters)
        for key, value in changes.items():
            if key not in parameters:
                raise ValueError(unknown_key(key, [self]))
            parameters[key] = _number(key, value)
        changed = Design(name, self.preset, self.kind, parameters, rule=self.rule)
        changed._handle()
        return changed

    def _handle(self) -> Any:
        """The C design, which is checked as it is made."""
        return simulator().design(self.preset, dict(self.parameters))


def presets() -> tuple[str, ...]:
    return tuple(simulator().presets())


def unknown_key(key: str, designs: Sequence[Design]) -> str:
    """Says that none of `designs` has `key`, and what they have."""
    known = list(dict.fromkeys(name for design in designs for name in design.parameters))
    close = difflib.get_close_matches(key, known, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}"
    return f"unknown key {key!r} for {' or '.join(design.name for design in designs)}; {hint}"


def _plain(value: float) -> float:
    """An int where the value is whole, so that 4 is echoed as 4."""
    return int(value) if value.is_integer() else value


def _number(key: str, value: Any) -> float:
    """Text passes too, because JSON echoes infinity as "inf"."""
    try:
        return _plain(float(value))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{key} must be a number, not {value!r}") from None


def sweep(design: Design, values: Mapping[str, Sequence[float]], **fixed: float) -> list[Design]:
    """One design for each combination of the values, all with the `fixed` changes too."""
    if (count := math.prod(map(len, values.values()))) > MAX_SWEEP_POINTS:
        raise ValueError(f"a sweep may have {MAX_SWEEP_POINTS} points, not {count}")
    points = []
    for combination in itertools.product(*values.values()):
        changes = dict(zip(values, combination, strict=True))
        name = " ".join([design.name, *(f"{key}={value:g}" for key, value in changes.items())])
        points.append(design._changed(name, fixed | changes))
    return points
