"""What each counted event costs."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._formats.stored import ENERGY

TABLES = Path(__file__).with_name("tables")
CURVES = ("multiply", "add", "sram")
WORD_BITS = 64
# The optional table [overheads]. tables/45nm.toml explains its keys.
_LEAKING = {"gates": "gate_nw", "flip_flops": "flip_flop_nw", "memory_bits": "memory_bit_nw"}
_SWITCHING = {"register_bits": "register", "multiplexer_bits": "multiplexer"}
OVERHEADS = ("clock", *_SWITCHING.values(), *_LEAKING.values())


def _cost(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e12:
        raise ValueError(f"{name} must be a positive number of picojoules, not {value!r}")
    return float(value)


def _curve(name: str, entries: Any) -> dict[int, float]:
    sizes = list(entries) if isinstance(entries, dict) else []
    if not sizes or not all(re.fullmatch("[1-9][0-9]{0,11}", size) for size in sizes):
        raise ValueError(f"[{name}] must hold lines such as `64 = 0.2`: a size and its picojoules")
    return {int(size): _cost(f"{name}.{size}", entries[size]) for size in sorted(sizes, key=int)}


def _overheads(entries: Any) -> dict[str, float]:
    if not isinstance(entries, dict) or entries.keys() != set(OVERHEADS):
        raise ValueError(f"[overheads] must hold exactly {', '.join(OVERHEADS)}")
    for key, value in entries.items():
        if type(value) not in (int, float) or not 0 <= value < 1e12:
            raise ValueError(f"overheads.{key} must be a number from 0, not {value!r}")
    return {key: float(value) for key, value in entries.items()}


def _interpolate(curve: dict[int, float], size: int) -> float:
    sizes = list(curve)
    if len(sizes) == 1:
        return curve[sizes[0]]
    upper = bisect.bisect(sizes, size, 1, len(sizes) - 1)
    low, high = sizes[upper - 1 : upper + 1]
    return curve[low] * math.pow(curve[high] / curve[low], math.log(size / low, high / low))


@dataclass(frozen=True)
class EnergyTable:
    source: str
    dram: float
    curves: dict[str, dict[int, float]]
    overheads: dict[str, float] = field(default_factory=dict)  # empty: they cost nothing

    @staticmethod
    def load(name: str | Path = "45nm") -> EnergyTable:
        """A bundled table, "45nm" or "7nm", or a TOML file in their format."""
        bundled = {path.stem: path for path in sorted(TABLES.glob("*.toml"))}
        path = bundled.get(str(name), Path(name))
        if not path.exists():
            raise ValueError(f"energy table '{name}' is neither a file nor {' or '.join(bundled)}")
        keys = {"source", "dram", *CURVES}
        with ENERGY.reading_toml(path) as table:
            overheads = _overheads(table.pop("overheads")) if "overheads" in table else {}
            if unknown := sorted(table.keys() - keys):
                raise ValueError(f"unknown key '{unknown[0]}'")
            if missing := sorted(keys - table.keys()):
                raise ValueError(f"'{missing[0]}' is missing")
            curves = {kind: _curve(kind, table[kind]) for kind in CURVES}
            dram = _cost("dram", table["dram"])
            return EnergyTable(str(table["source"]), dram, curves, overheads)

    def picojoules(self, kind: str, width: int) -> float:
        """The cost of one operation, or of one bit moved."""
        if kind == "dram":
            return self.dram / WORD_BITS
        return _interpolate(self.curves[kind], width) / (WORD_BITS if kind == "sram" else 1)

    def _overhead_costs(
        self, counters: Mapping[str, int], clock_mhz: float
    ) -> Iterator[tuple[str, str, float]]:
        """A unit, a cause and picojoules, for each of one run's counters that has a cost."""
        cycles = counters["cycles"]
        for name, count in counters.items():
            if self.overheads and name.startswith(("hardware.", "switched.")):
                _, unit, part = name.split(".")
                if part in _SWITCHING:
                    yield unit, _SWITCHING[part], count * self.overheads[_SWITCHING[part]]
                else:  # a nanowatt for a microsecond is a femtojoule
                    nanowatts = count * self.overheads[_LEAKING[part]]
                    yield unit, "leakage", nanowatts * cycles / clock_mhz / 1000
                if part == "register_bits":  # clocks are gated, so only these are clocked
                    yield unit, "clock", count * self.overheads["clock"]
