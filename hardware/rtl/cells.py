"""Maps dynax_device to the Nangate 45 nm cells, and gives its area, clock rate and power.

Each distinct module is mapped and timed once, and kept in the cache. Nothing is placed or routed.
The library has no memories, so they are macros with the model below, and an access costs what the
simulator's 45 nm table says. Power comes from running the first head of a capture on the core's
gates; the bus is idle.
"""

import argparse
import hashlib
import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import power
import timing
from liberty import BUFFER, CLOCK_GATE, FLIP_FLOP, NAND, Library, read_library
from reference import reference
from switching import Circuit, clock_femtojoules
from synthesize import (
    ABC,
    BARE_SCRIPT,
    SCRIPT,
    SOURCES,
    STATE,
    TOP,
    UNITS,
    Cell,
    Parameters,
    identity,
    netlist,
    parameter,
    parameter_names,
    setting,
    sources_of,
)

from dynattn import sim
from dynattn._formats.captures import read_capture

# A six-transistor cell is about 0.35 square micrometres at 45 nm, and fills 70% of a macro. That
# buys two ports, and more cost in proportion. A bit leaks as logic of that area does.
MEMORY_BIT_AREA = 0.5
CLOCK_MHZ = 500  # at which power is given
RANDOM_BIT = 0.5  # the chance that a new datum changes a bit

MAPPING = (
    f"dffunmap -srst-only; clockgate -pos {CLOCK_GATE} E:CK:GCK -min_net_size 4\n"
    "dfflibmap -liberty {0}/used.lib\n"
    "abc -liberty {0}/used.lib -constr {0}/limits "
    f"-script +{ABC};topo;buffer,-p,-N,10;upsize;dnsize"
)
# Without a driving cell, ABC buffers neither ports nor flip-flops.
LIMITS = "set_driving_cell BUF_X1\nset_load 2\n"
Parts = Counter[tuple[str, str]]  # by unit ("" if none) and kind: a cell's type, or one of these
MEMORY_BITS, PORTED_BITS, TREE_LOADS = "memory bits", "two-port bits", "tree loads"


@dataclass
class Module:
    parts: Parts
    arrivals: dict[str, timing.Arrivals]  # at each output port, and at STATE


def _wires(bits: list[Any]) -> set[int]:
    return set(bits) - {"0", "1", "x"}


def _memory_ports(cell: Cell) -> int:
    """Reads whose addresses differ only in constant bits are one wide port."""
    bits = parameter(cell, "ABITS")
    return sum(
        len({frozenset(_wires(wires[at : at + bits])) for at in range(0, len(wires), bits)})
        for wires in (cell["connections"]["RD_ADDR"], cell["connections"]["WR_ADDR"])
    )


class Survey:
    """What one module holds, and the groups of wires at which its own paths start and end."""

    def __init__(self, module: dict[str, Any]) -> None:
        self.sources: timing.Wires = defaultdict(set)
        self.sinks: timing.Wires = defaultdict(set)
        self.gates: list[Cell] = []
        self.loads: Counter[int] = Counter()
        self.parts: Counter[str] = Counter()
        self.children: Counter[tuple[str, Parameters]] = Counter()
        self.memory_edges: timing.Edges = []
        for port, details in module["ports"].items():
            side = self.sources if details["direction"] == "input" else self.sinks
            side[port] = _wires(details["bits"])
        self.inputs, self.outputs = list(self.sources), list(self.sinks)
        for cell in module["cells"].values():
            if cell["type"] in SOURCES:
                self.add_child(cell)
            elif cell["type"] == "$mem_v2":
                self.add_memory(cell)
            elif not cell["type"].startswith("$"):
                self.gates.append(cell)
                self.parts[cell["type"]] += 1
            elif cell["type"] != "$scopeinfo":
                sys.exit(f"Yosys left a {cell['type']} cell unmapped")
        self.parts[TREE_LOADS] = sum(count for count in self.loads.values() if count > 1)

    def add_child(self, cell: Cell) -> None:
        self.children[identity(cell)] += 1
        number = list(self.children).index(identity(cell))
        for port, bits in cell["connections"].items():
            if cell["port_directions"][port] == "output":
                self.sources[f"{number}.{port}"] |= _wires(bits)
            elif port != "clk_i":
                self.sinks[f"{number}.{port}"] |= _wires(bits)
                self.loads.update(_wires(bits))

    def add_memory(self, cell: Cell) -> None:
        ports, bits = cell["connections"], parameter(cell, "SIZE") * parameter(cell, "WIDTH")
        self.parts[MEMORY_BITS] += bits
        self.parts[PORTED_BITS] += bits * _memory_ports(cell) // 2
        self.sources["read"] |= _wires(ports["RD_DATA"])
        self.sinks["address"] |= _wires(ports["RD_ADDR"] + ports["RD_EN"])
        self.sinks["write"] |= _wires(ports["WR_ADDR"] + ports["WR_DATA"] + ports["WR_EN"])
        clocked = parameter(cell, "RD_CLK_ENABLE") + 1 == 1 << parameter(cell, "RD_PORTS")
        self.memory_edges += [
            (STATE, "read", timing.MEMORY_READ_NS),
            ("address", STATE, 0) if clocked else ("address", "read", timing.MEMORY_READ_NS),
            ("write", STATE, 0),
        ]


class Mapper:
    def __init__(self, library: Path, cache: Path) -> None:
        self.library, self.cache = read_library(library), cache.resolve()
        self.cache.mkdir(parents=True, exist_ok=True)
        self.liberty = self.cache / "used.lib"
        self.liberty.write_text(self.library.text)
        (self.cache / "limits").write_text(LIMITS)
        texts = [self.library.text, SCRIPT, BARE_SCRIPT, MAPPING, LIMITS]
        self.digest = hashlib.sha256("".join(texts).encode()).hexdigest()
        self.modules: dict[tuple[str, Parameters], Module] = {}

    def cached(self, name: str, inputs: object, make: Callable[[], Any]) -> Any:
        source = sources_of(name.removesuffix("-timed"))
        key = hashlib.sha256(f"{self.digest}{source}{inputs}".encode()).hexdigest()[:16]
        path = self.cache / f"{name}-{key}.json"
        if not path.exists():
            print(name, file=sys.stderr, flush=True)
            path.with_suffix(".part").write_text(json.dumps(make()))
            path.with_suffix(".part").replace(path)
        return json.loads(path.read_text())

    def netlist(self, name: str, parameters: Parameters) -> Any:
        mapping = MAPPING.format(self.cache)
        return self.cached(name, parameters, lambda: netlist(name, parameters, mapping))

    def circuit(self, name: str, parameters: Parameters) -> Circuit:
        own = tuple((key, value) for key, value in parameters if key in parameter_names(name))
        return Circuit(name, own, self.netlist, self.library)

    def alone(self, name: str, parameters: Parameters) -> dict[str, Any]:
        """A module without its children."""
        found = Survey(self.netlist(name, parameters))
        edges = timing.own_edges(found.gates, found.sources, found.sinks, found.loads, self.liberty)
        return {
            "parts": found.parts,
            "children": list(found.children.items()),
            "ports": (found.inputs, found.outputs),
            "edges": edges + found.memory_edges,
        }

    def module(self, name: str, parameters: Parameters) -> Module:
        if (name, parameters) in self.modules:
            return self.modules[name, parameters]
        inputs = parameters, Path(timing.__file__).read_text()
        own = self.cached(f"{name}-timed", inputs, lambda: self.alone(name, parameters))
        unit, children = UNITS.get(name, ""), {}
        parts: Parts = Counter({(unit, kind): count for kind, count in own["parts"].items()})
        for number, ((child_name, values), copies) in enumerate(own["children"]):
            child = self.module(child_name, tuple(map(tuple, values)))
            children[str(number)] = child.arrivals
            for (inner, kind), count in child.parts.items():
                parts[inner or unit, kind] += copies * count
        inputs, outputs = own["ports"]
        at = timing.solve(name.removeprefix("dynax_"), inputs, own["edges"], children)
        self.modules[name, parameters] = Module(parts, {x: at(x) for x in [*outputs, STATE]})
        return self.modules[name, parameters]


def tally(parts: Counter[str], library: Library) -> dict[str, float]:
    """The figures of one unit, with the trees of buffers that its clock and its children need."""
    cells = Counter({kind: count for kind, count in parts.items() if kind in library.cells})
    flip_flops, buffer = cells.pop(FLIP_FLOP, 0), library.cells[BUFFER]
    cells[BUFFER] += parts[TREE_LOADS] // (timing.TREE_FAN_OUT - 1)
    clock_buffers, flip_flop = flip_flops / (timing.TREE_FAN_OUT - 1), library.cells[FLIP_FLOP]

    def logic(figure: str) -> float:
        return sum(count * getattr(library.cells[kind], figure) for kind, count in cells.items())

    def storage(figure: str) -> float:
        return flip_flops * getattr(flip_flop, figure) + clock_buffers * getattr(buffer, figure)

    return {
        "gates": logic("area") / library.cells[NAND].area,
        "flip_flops": flip_flops,
        "memory_bits": parts[MEMORY_BITS],
        "cells_mm2": (logic("area") + storage("area")) / 1e6,
        "memory_mm2": parts[PORTED_BITS] * MEMORY_BIT_AREA / 1e6,
        "logic_leakage_w": logic("leakage") / 1e9,
        "flip_flop_leakage_w": storage("leakage") / 1e9,
    }


def calibrate(whole: dict[str, float], mapper: Mapper) -> dict[str, float]:
    """The [overheads] of an energy table."""
    cells, width, count = mapper.library.cells, 12, 32
    pick = mapper.circuit("dynax_pick", (("Width", width), ("Count", count)))
    gate_nw = whole["logic_leakage_w"] * 1e9 / whole["gates"]
    return {
        "clock": clock_femtojoules(mapper.library) / 1000,
        "register": RANDOM_BIT * cells[FLIP_FLOP].toggle / 1000,
        "multiplexer": power.multiplexer_picojoules(pick, width, count),
        "gate_nw": gate_nw,
        "flip_flop_nw": whole["flip_flop_leakage_w"] * 1e9 / whole["flip_flops"],
        "memory_bit_nw": gate_nw * MEMORY_BIT_AREA / cells[NAND].area,
    }


def run_head(
    mapper: Mapper, parameters: Parameters, table: sim.EnergyTable, given: argparse.Namespace
) -> dict[str, Any]:
    """What was run, and the watts of each unit by cause."""
    capture, sizes = read_capture(given.capture), dict(parameters)
    layer = capture.layers[0]
    tokens = min(layer.q.shape[2], sizes["BufferKeys"], given.length or sizes["BufferKeys"])
    width = sizes["PredictColumns"] * sizes["QueryPruning"]
    q, k, v = (x[:, :1, :tokens, :width] for x in (layer.q, layer.k, layer.v))
    design = sim.Design.load(given.preset).replace(dram_gb_per_s=math.inf, dram_latency=0)
    result = sim.simulate(
        design, [sim.Activations(q, k, v, layer.scale, layer.causal)], energy=table
    )
    head = reference(given.preset, q[0, 0], k[0, 0], v[0, 0], layer.scale, layer.causal)
    core = mapper.circuit("dynax_core", parameters)
    power.run_head(core, head, layer.causal, sizes["WindowRows"], result["cycles"])
    found = core.picojoules(lambda size: table.picojoules("sram", size))
    found["All"] = sum(found.values(), Counter())
    watts_per_picojoule = CLOCK_MHZ / result["cycles"] / 1e6
    return {
        "head": f"{capture.model}, {layer.name}, head 0: {result['work']}",
        "cycles": result["cycles"],
        "simulator_uj": round(result["energy_uj"] - result["energy_by_unit_uj"]["dram"], 2),
        "watts": {
            unit: {
                f"{x}_w": found[unit][x] * watts_per_picojoule for x in ("clock", "data", "memory")
            }
            for unit in [*UNITS.values(), "All"]
        },
    }


def _rounded(figures: dict[str, float], digits: int) -> dict[str, float]:
    return {k: x if isinstance(x, int) else float(f"{x:.{digits}g}") for k, x in figures.items()}


def measure(mapper: Mapper, parameters: Parameters, given: argparse.Namespace) -> dict[str, Any]:
    core = mapper.module(TOP, parameters)
    by_unit: dict[str, Counter[str]] = {unit: Counter() for unit in UNITS.values()}
    for (unit, kind), count in core.parts.items():
        by_unit[unit][kind] += count
    by_unit["All"] = sum(by_unit.values(), Counter())
    units = {unit: tally(parts, mapper.library) for unit, parts in by_unit.items()}
    overheads = calibrate(units["All"], mapper)
    table = replace(sim.EnergyTable.load(), overheads=overheads)
    run = run_head(mapper, parameters, table, given) if given.capture else {}
    watts = run.pop("watts", {})
    for unit, figures in units.items():
        figures |= watts.get(unit, {})
        leakage = figures.pop("logic_leakage_w") + figures.pop("flip_flop_leakage_w")
        figures["leakage_w"] = leakage + figures["memory_bits"] * overheads["memory_bit_nw"] / 1e9
    delay, route = max(path for arrivals in core.arrivals.values() for path in arrivals.values())
    return {
        "period_ns": round(delay, 2),
        "longest_path": route,
        **run,
        "overheads": _rounded(overheads, 3),
        "units": {unit: _rounded(figures, 4) for unit, figures in units.items()},
    }


def report(result: dict[str, Any]) -> None:
    units = result["units"]
    print("| Unit |", " | ".join(units["All"]), "|\n| --- |" + " ---: |" * len(units["All"]))
    for unit, figures in units.items():
        print(f"| {unit} |", " | ".join(f"{x:,}".removesuffix(".0") for x in figures.values()), "|")
    print("\nGates are NAND areas.")
    if "head" in result:
        print(f"Power is at {CLOCK_MHZ} MHz, over {result['cycles']:,} cycles.")
        print(f"The gates gave the simulator's output for {result['head']}.")
    print(f"The longest path takes {result['period_ns']} ns: {', '.join(result['longest_path'])}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("liberty", type=Path, help="the library's typical corner")
    parser.add_argument("parameters", nargs="*", type=setting, metavar="NAME=VALUE")
    parser.add_argument("--preset", required=True, help="the simulator's design of this size")
    parser.add_argument("--capture", type=Path, help="from `dynattn capture`; without it, no power")
    parser.add_argument("--length", type=int, help="use only the first so many tokens")
    parser.add_argument("--cache", type=Path, default=Path("build/rtl/cells"))
    parser.add_argument("--output", type=Path, help="write the figures to this JSON file too")
    given = parser.parse_args()
    try:
        result = measure(Mapper(given.liberty, given.cache), tuple(given.parameters), given)
        report(result)
        if given.output:
            given.output.write_text(json.dumps(result, indent=1) + "\n")
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
