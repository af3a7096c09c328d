"""Reads each cell's area, leakage and energy from the Nangate 45 nm library's Liberty file."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

VOLTS = 1.1
WIRE_FF = 0.3  # for each pin that a net reaches, about what the library's own wire loads give
FLIP_FLOP, CLOCK_GATE, BUFFER, NAND = "DFF_X1", "CLKGATE_X1", "BUF_X4", "NAND2_X1"

# The tools read the library anew for each module, so they get only these cells.
USED = re.compile(
    r"(N?AND|N?OR)[234]_X[12]|(AOI|OAI)2[12]_X[12]|(XN?OR|MUX)2_X1|(INV|BUF)_X[1248]"
    r"|DFF_X1|CLKGATE_X1"
)


@dataclass(frozen=True)
class CellType:
    area: float  # square micrometres
    leakage: float  # nanowatts
    pins: dict[str, float]  # femtojoules each time that a data pin changes, inputs first
    clock: float  # femtojoules in each cycle in which it is clocked
    function: str  # of a gate's output, as Liberty writes it

    @property
    def toggle(self) -> float:
        """Femtojoules when each of its data pins changes once."""
        return sum(self.pins.values())


@dataclass(frozen=True)
class Library:
    text: str  # of the cells in use
    cells: dict[str, CellType]


def _number(text: str, attribute: str) -> float:
    return float(re.findall(rf"\b{attribute}\s*:\s*([\d.]+)", text)[0])


def _edge_energy(text: str) -> float:
    """The mean over the power tables in `text`, each at a 17 ps edge and a load of about 2 fF."""
    energies = []
    for table in re.findall(r"(?:rise|fall)_power ?\(\w+_7\).*?values \((.*?)\)", text, re.DOTALL):
        rows = [row.split(",") for row in re.findall(r'"(.*?)"', table)]
        energies.append(float(rows[2][1] if len(rows) > 1 else rows[0][2]))
    return fmean(energies) if energies else 0.0


def _cell_type(text: str) -> CellType:
    _, *parts = re.split(r"\n\s*pin \((\w+)\)", text)
    pins, clock, function = {}, 0.0, ""
    for name, pin in zip(parts[::2], parts[1::2], strict=True):
        is_input = re.search(r"direction\s*:\s*input", pin)
        charge = (_number(pin, "capacitance") + WIRE_FF) * VOLTS**2 / 2 if is_input else 0
        if name == "CK":
            still = [x for x in pin.split("internal_power") if re.search('"(!D & !Q|D & Q)', x)]
            clock = 2 * (charge + _edge_energy("".join(still) or pin))
        elif name not in ("QN", "IQ"):  # Q stands for both
            pins[name] = charge + _edge_energy(pin)
            function = "".join(re.findall(r'\sfunction\s*:\s*"(.*?)"', pin)) or function
    area, leakage = _number(text, "area"), _number(text, "cell_leakage_power")
    return CellType(area, leakage, pins, clock, function)


def read_library(path: Path) -> Library:
    whole = path.read_text()
    if "library (NangateOpenCellLibrary)" not in whole:
        raise ValueError(f"{path} is not the Nangate Open Cell Library, whose cells this names")
    whole = re.sub(r"/\*.*?\*/", "", whole[: whole.rindex("}")], flags=re.DOTALL)
    header, *parts = re.split(r"\n\s*cell \((\w+)\)", whole)
    used = {n: text for n, text in zip(parts[::2], parts[1::2], strict=True) if USED.fullmatch(n)}
    text = header + "".join(f"\ncell ({name}){text}" for name, text in used.items()) + "}\n"
    return Library(text, {name: _cell_type(text) for name, text in used.items()})
