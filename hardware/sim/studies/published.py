"""The chips' published figures, all at second hand, and what follows from them.

Between nodes, area goes as the square of the feature size, and delay and capacitance in proportion
to it. The voltages are unknown and taken as equal, so power at one clock goes as the capacitance.
We know no power for DynaX.
"""

from typing import NamedTuple

from common import load


class Chip(NamedTuple):
    nanometres: int
    mm2: float
    megahertz: int
    watts: float = float("nan")


CHIPS = {
    "dynax-s": Chip(28, 1.08, 500),
    "dynax-l": Chip(28, 6.05, 500),
    "sanger": Chip(55, 16.9, 500, 2.76),
    "salo": Chip(45, 5.97, 1000, 3.75),
}
BASELINES = ("sanger", "salo")
SPEED_CLAIMS, ENERGY_CLAIMS = (1.99, 1.50), (5.16, 4.20)

# The units of hardware/rtl/synthesize.py whose structure DynaX's authors give.
ARRAY_UNITS = (
    "Prediction array",
    "Exponent and sums",
    "Top-N chains",
    "X:N pruning",
    "Execution arrays",
)


def watts_at(watts: float, node: int, other_node: int) -> float:
    return watts * other_node / node


def mm2_at(mm2: float, node: int, other_node: int) -> float:
    return mm2 * (other_node / node) ** 2


def area_at_28(size: str) -> tuple[float, float]:
    """Of our RTL, and of its arrays alone."""
    units = load(f"cells-{size}")["units"]
    mm2 = {name: mm2_at(x["cells_mm2"] + x["memory_mm2"], 45, 28) for name, x in units.items()}
    return mm2["All"], sum(mm2[name] for name in ARRAY_UNITS)


def rtl_watts(size: str) -> float:
    """At 45 nm and 500 MHz."""
    whole = load(f"cells-{size}")["units"]["All"]
    return float(whole["clock_w"] + whole["data_w"] + whole["memory_w"] + whole["leakage_w"])


def by_watts() -> list[float]:
    """Each baseline's published watts at 45 nm for its simulated time, over the energy on chip of
    our DynaX-S. All have their published sizes and clocks."""
    presets = load("bert")["presets"]
    watts = {name: watts_at(CHIPS[name].watts, CHIPS[name].nanometres, 45) for name in BASELINES}
    return [watts[name] * presets[name]["time"] / presets["dynax"]["on_chip"] for name in BASELINES]


def by_area() -> list[float]:
    """The gains in energy at the claimed speeds, if at one node and clock every chip drew the
    same power for each square millimetre that it publishes."""
    areas = (mm2_at(CHIPS[name].mm2, CHIPS[name].nanometres, 28) for name in BASELINES)
    return [x * mm2 / CHIPS["dynax-s"].mm2 for x, mm2 in zip(SPEED_CLAIMS, areas, strict=True)]


def watts_needed() -> list[float]:
    """What DynaX-S must draw at 28 nm for each claim to hold, at the claimed speeds."""
    watts = (watts_at(CHIPS[name].watts, CHIPS[name].nanometres, 28) for name in BASELINES)
    return [w * s / e for w, s, e in zip(watts, SPEED_CLAIMS, ENERGY_CLAIMS, strict=True)]
