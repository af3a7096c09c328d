"""Simulates a mapped design gate by gate, and gives the energy of what switched.

The modules' netlists are flattened into one, which gates.c runs with no delays, so glitches are not
counted. Each change of a pin costs what the library says, with a wire's load. A flip-flop's clock
costs only in the cycles in which its clock gate is open.
"""

import ctypes
import itertools
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from liberty import BUFFER, CLOCK_GATE, FLIP_FLOP, CellType, Library
from synthesize import SOURCES, UNITS, Parameters, identity
from timing import TREE_FAN_OUT

LOW, HIGH = 0, 1  # the two constant nets
WIRE, NOT = 0b10, 0b01  # tables of gates with one input
RAM_PORTS = [
    "write_i",
    "read_i",
    "write_address_i",
    "read_address_i",
    "write_data_i",
    "read_data_o",
]
Netlists = Callable[[str, Parameters], dict[str, Any]]


def _table(cell: CellType) -> int:
    *inputs, _ = cell.pins
    formula = compile(cell.function.replace("!", "~"), "function", "eval")
    rows = ({pin: row >> i & 1 for i, pin in enumerate(inputs)} for row in range(16))
    return sum((eval(formula, {}, values) & 1) << row for row, values in enumerate(rows))


def _nets(bits: list[Any]) -> list[int]:
    """Yosys numbers wires from 2, and writes constants as text."""
    return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]


class Template:
    """One module's own cells, on its own numbering of nets."""

    def __init__(self, module: dict[str, Any], library: Library, tables: dict[str, int]) -> None:
        self.ports = {name: np.array(_nets(x["bits"])) for name, x in module["ports"].items()}
        self.inputs = {name for name, x in module["ports"].items() if x["direction"] == "input"}
        self.children: list[tuple[tuple[str, Parameters], dict[str, Any]]] = []
        gates, flip_flops, enables, branches = [], [], {}, Counter[int]()
        inverses = []  # a flip-flop has an inverted output too
        costs: defaultdict[int, float] = defaultdict(float)
        for cell in module["cells"].values():
            kind, pins = cell["type"], {k: _nets(x) for k, x in cell["connections"].items()}
            if kind in SOURCES:
                self.children.append((identity(cell), {k: np.array(x) for k, x in pins.items()}))
                for port, direction in cell["port_directions"].items():
                    branches.update(set(pins[port]) if direction == "input" else ())
            elif kind in library.cells:
                nets = [pins[pin][0] for pin in library.cells[kind].pins]
                for net, femtojoules in zip(nets, library.cells[kind].pins.values(), strict=True):
                    costs[net] += femtojoules
                if kind == CLOCK_GATE:
                    enables[pins["GCK"][0]] = pins["E"][0]
                elif kind == FLIP_FLOP:
                    flip_flops.append([pins["CK"][0], *nets])
                    inverses.append([nets[1], LOW, LOW, LOW, pins["QN"][0], NOT])
                else:
                    gates.append([*nets[:-1], *[LOW] * (5 - len(nets)), nets[-1], tables[kind]])
        for net, count in branches.items():  # its share of a tree of buffers
            costs[net] += (count > 1) * count / (TREE_FAN_OUT - 1) * library.cells[BUFFER].toggle
        read = {*costs, *branches, *itertools.chain(*self.ports.values())}
        gates += [gate for gate in inverses if gate[4] in read]
        self.clock_gates = len(enables)
        self.gates = np.array(gates, np.uint32).reshape(-1, 6)
        gated = [[enables.get(clock, HIGH), *nets] for clock, *nets in flip_flops]
        self.flip_flops = np.array(gated, np.uint32).reshape(-1, 3)
        named = (x for wire in module["netnames"].values() for x in _nets(wire["bits"]))
        self.costs = np.zeros(max(named) + 1, np.float32)
        self.costs[list(costs)] = list(costs.values())


@dataclass
class Instance:
    unit: str
    template: Template
    nets: Any  # the flat number of each of its template's nets


class Circuit:
    """A module with everything inside it, which starts with every net low."""

    def __init__(self, name: str, parameters: Parameters, netlists: Netlists, library: Library):
        self.netlists, self.library = netlists, library
        logic = library.cells.keys() - {FLIP_FLOP, CLOCK_GATE}
        self.tables = {kind: _table(library.cells[kind]) for kind in logic}
        self.templates: dict[tuple[str, Parameters], Template] = {}
        self.instances: list[Instance] = []
        self.rams: list[tuple[str, dict[str, int], Any]] = []  # unit, parameters and pins
        self.copies: list[Any] = []
        self.net_count, self.cycles = 2, 0
        top = self._add((name, parameters), {}, "")
        self.ports = {port: top.nets[nets] for port, nets in top.template.ports.items()}
        self._load()

    def _add(self, key: tuple[str, Parameters], outside: dict[str, Any], unit: str) -> Instance:
        if key not in self.templates:
            self.templates[key] = Template(self.netlists(*key), self.library, self.tables)
        template, unit = self.templates[key], UNITS.get(key[0], unit)
        nets = np.full(len(template.costs), -1)
        nets[:2] = LOW, HIGH
        for port in template.inputs & outside.keys():
            nets[template.ports[port]] = outside[port]
        for port in outside.keys() - template.inputs:
            # An output that is also an input, a constant or another output needs a copy.
            own, theirs = template.ports[port], outside[port]
            free = nets[own] < 0
            nets[own[free]] = theirs[free]
            differs = nets[own] != theirs
            self.copies.append(np.stack([nets[own][differs], theirs[differs]], 1))
        inner = np.flatnonzero(nets < 0)
        nets[inner] = self.net_count + np.arange(len(inner))
        self.net_count += len(inner)
        self.instances.append(instance := Instance(unit, template, nets.astype(np.uint32)))
        for child, pins in template.children:
            if child[0] == "dynax_ram":
                wires = np.concatenate([nets[pins[port]] for port in RAM_PORTS])
                self.rams.append((unit, dict(child[1]), wires))
            else:
                self._add(child, {port: nets[x] for port, x in pins.items() if len(x)}, unit)
        return instance

    def _load(self) -> None:
        """Lays the netlist out as gates.c's `netlist`."""
        gates = [
            np.c_[x.nets[x.template.gates[:, :5]], x.template.gates[:, 5]] for x in self.instances
        ]
        copies = np.concatenate([np.empty((0, 2), int), *self.copies])
        blank = np.zeros((len(copies), 3), int)
        gates.append(np.c_[copies[:, 0], blank, copies[:, 1], blank[:, 0] + WIRE])
        self.gates = np.ascontiguousarray(np.concatenate(gates), np.uint32)
        flip_flops = np.concatenate([x.nets[x.template.flip_flops] for x in self.instances])
        memories, pins, bits = [], 0, 0
        for _, sizes, wires in self.rams:
            address_bits = (sizes["Depth"] - 1).bit_length()
            memories.append([sizes["Width"], address_bits, pins, bits, 0])
            pins, bits = pins + len(wires), bits + (sizes["Width"] << address_bits)
        self.memories = np.array(memories, np.uint32).reshape(-1, 5)
        all_pins = np.array(list(itertools.chain(*(x[2] for x in self.rams))), np.uint32)
        self.changes = np.zeros(self.net_count, np.uint32)
        self.clocked = np.zeros(len(flip_flops), np.uint32)
        self.values = np.zeros(self.net_count, np.uint8)
        self.values[HIGH] = 1
        self._arrays = [self.gates, flip_flops, self.memories, all_pins, self.changes, self.clocked]
        self._arrays += [self.values, np.zeros_like(self.values), np.zeros(bits, np.uint8)]
        counts = [self.net_count, *map(len, self._arrays[:3])]
        self._netlist = np.array([*counts, *(x.ctypes.data for x in self._arrays)], np.uint64)
        self._engine, ordered = _engine(), np.empty_like(self.gates)
        if self._engine.sort_gates(self._netlist.ctypes, ordered.ctypes):
            raise MemoryError
        self.gates[:] = ordered

    def set(self, port: str, value: int) -> None:
        nets = self.ports[port]
        data = np.frombuffer(value.to_bytes(len(nets) // 8 + 1, "little"), np.uint8)
        bits = np.unpackbits(data, bitorder="little")[: len(nets)]
        self.changes[nets] += bits != self.values[nets]
        self.values[nets] = bits

    def get(self, port: str) -> int:
        bits = self.values[self.ports[port]]
        return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")

    def settle(self) -> None:
        self._engine.settle(self._netlist.ctypes)

    def tick(self) -> None:
        self._engine.tick(self._netlist.ctypes)
        self.cycles += 1

    def forget(self) -> None:
        """Counts from now on."""
        self.changes[:] = self.clocked[:] = self.memories[:, 4] = self.cycles = 0

    def picojoules(self, bit_cost: Callable[[int], float]) -> dict[str, Counter[str]]:
        """By unit and by cause. `bit_cost` is for one bit of a memory of so many bytes."""
        found: dict[str, Any] = defaultdict(Counter)
        gate, clock = self.library.cells[CLOCK_GATE].clock, clock_femtojoules(self.library)
        clocked = np.split(
            self.clocked, np.cumsum([len(x.template.flip_flops) for x in self.instances])
        )
        for x, cycles in zip(self.instances, clocked, strict=False):
            found[x.unit]["data"] += (
                float(self.changes[x.nets] @ x.template.costs.astype(float)) / 1000
            )
            gates = x.template.clock_gates * self.cycles * gate
            found[x.unit]["clock"] += (int(cycles.sum()) * clock + gates) / 1000
        for (unit, sizes, _), accesses in zip(self.rams, self.memories[:, 4], strict=True):
            cost = bit_cost(sizes["Width"] * sizes["Depth"] // 8)
            found[unit]["memory"] += int(accesses) * sizes["Width"] * cost
        return found


def clock_femtojoules(library: Library) -> float:
    """For one flip-flop in one cycle, with its share of the clock's tree."""
    return library.cells[FLIP_FLOP].clock + 2 * library.cells[BUFFER].toggle / (TREE_FAN_OUT - 1)


def _engine() -> ctypes.CDLL:
    source, built = Path(__file__).with_name("gates.c"), Path("build/rtl/gates.so").resolve()
    built.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-std=c11", "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
    return ctypes.CDLL(str(built))
