"""Synthesises dynax_device with Yosys, and prints each unit's size and the longest path.

Each distinct module is synthesised once, with its children as black boxes, and the counts are
multiplied out, so nothing is optimised across modules. Memories stay memories. A latch, a logic
loop or an undriven wire is an error. A gate is an inverter, any two-input gate or a 2:1
multiplexer, and the path's length knows nothing of fan-out. cells.py maps to a real library.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

SOURCES = {path.stem: path for path in sorted((Path(__file__).parent / "src").glob("*.sv"))}
TOP = "dynax_device"

# Small enough to synthesise inside their parents, where constant inputs simplify them.
INLINED = {f"dynax_{x}" for x in ("pkg", "saturate", "add", "round", "octaves", "power", "compact")}

# A module that is not named here counts toward its parent's unit.
UNITS = {
    "dynax_intake": "Rounding and query pruning",
    "dynax_predictor": "Narrow queries and keys",
    "dynax_predict_array": "Prediction array",
    "dynax_group_sum": "Exponent and sums",
    "dynax_top_n": "Top-N chains",
    "dynax_index_buffer": "N-index buffer",
    "dynax_x_of_n": "X:N pruning",
    "dynax_scheduler": "Block scheduler",
    "dynax_block_queue": "Block scheduler",
    "dynax_executor": "Query buffer",
    "dynax_key_buffer": "Key and value buffer",
    "dynax_array": "Execution arrays",
    "dynax_scatter": "Merge",
    "dynax_merge": "Merge",
    "dynax_divider": "Divide",
    "dynax_sequencer": "Control",
    "dynax_core": "Control",
    "dynax_device": "Bus",
}
KINDS = ("gates", "flip-flops", "memory bits")

# bmuxmap makes each choice among many words a decoder and a tree of AND-OR gates, in which only the
# chosen word's path switches.
SCRIPT = """
read_slang -j1 -DSYNTHESIS --unroll-limit 100000 --top {name} {options}
bmuxmap -pmux
synth -top {name} -nofsm -noshare -run coarse:fine
check -assert
select -assert-none t:$*latch* t:$sr
memory_map -rom-only; opt -fast -full; techmap; opt -fast
{mapping}
opt_clean -purge
write_json netlist.json
"""
# The merge is nearly all wiring, over which DynaX-L's takes the optimiser many minutes.
UNOPTIMISED = {"dynax_merge"}
BARE_SCRIPT = """
read_slang -j1 -DSYNTHESIS --unroll-limit 100000 --top {name} {options}
techmap
{mapping}
opt_clean -purge
write_json netlist.json
"""
# ABC only balances and maps: its default script would trade the parallel-prefix adders for ripple
# carry. -R lets a module's paths be 60% slower than the fastest mapping, to save area.
ABC = "strash;balance;&get,-n;&nf,-R,60;&put"
TO_GATES = f"abc -script +{ABC}"

Parameters = tuple[tuple[str, int], ...]
Cell = dict[str, Any]

# The longest path to a point from each input port, and from STATE, which is any flip-flop or
# memory: its gates, and the modules that it passes through.
Arrivals = dict[str, tuple[int, tuple[str, ...]]]
STATE = "state"


@dataclass
class Module:
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by unit ("" if none), kind
    arrivals: dict[str, Arrivals] = field(default_factory=dict)  # at each output port, and STATE


def netlist(name: str, parameters: Parameters, mapping: str = TO_GATES) -> dict[str, Any]:
    options = [f"-G {key}={value}" for key, value in parameters]
    options += [f"--blackboxed-module {other}" for other in SOURCES.keys() - INLINED - {name}]
    options += [f"src/{path.name}" for path in SOURCES.values()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "src").symlink_to(SOURCES[name].parent.resolve())
        script = BARE_SCRIPT if name in UNOPTIMISED and mapping != TO_GATES else SCRIPT
        script = script.format(name=name, options=" ".join(options), mapping=mapping)
        (folder / "script.ys").write_text(script)
        done = subprocess.run(["yosys", "script.ys"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout[-3000:]}{done.stderr}Yosys failed on {name}")
        return dict(json.loads((folder / "netlist.json").read_text())["modules"][name])


@cache
def parameter_names(name: str) -> list[str]:
    return re.findall(r"\bparameter +int +(\w+)", SOURCES[name].read_text())


def sources_of(name: str) -> str:
    """All the text that a module's own netlist depends on: its children count by their ports."""
    text = SOURCES[name].read_text()
    children = sorted(set(re.findall(r"^ *(dynax_\w+) [#u]", text, re.MULTILINE)) - INLINED)
    ports = [SOURCES[child].read_text().partition("\n);")[0] for child in children]
    whole = "".join([text, *ports, *(SOURCES[other].read_text() for other in sorted(INLINED))])
    return " ".join(re.sub("//.*", "", whole).split())


def parameter(cell: Cell, key: str) -> int:
    return int(cell["parameters"][key], 2)


def identity(cell: Cell) -> tuple[str, Parameters]:
    name = cell["type"]
    return name, tuple((key, parameter(cell, key)) for key in parameter_names(name))


def child_of(cell: Cell) -> Module:
    return synthesize(*identity(cell))


def count(cells: list[Cell], unit: str) -> Counter[tuple[str, str]]:
    sizes: Counter[tuple[str, str]] = Counter()
    for cell in cells:
        if cell["type"] in SOURCES:
            for (inner, kind), size in child_of(cell).sizes.items():
                sizes[inner or unit, kind] += size
        elif cell["type"] == "$mem_v2":
            sizes[unit, "memory bits"] += parameter(cell, "SIZE") * parameter(cell, "WIDTH")
        elif cell["type"].startswith("$_"):
            sizes[unit, "flip-flops" if "DFF" in cell["type"] else "gates"] += 1
        elif cell["type"] != "$scopeinfo":
            sys.exit(f"Yosys left a {cell['type']} cell unmapped")
    return sizes


class Paths:
    """The logic of one module as a graph. A node is a wire's number, or a tuple of wires, which
    stands for the latest of them: paths cross a module's boundary a whole port at a time."""

    def __init__(self) -> None:
        self.edges: dict[Any, list[tuple[Any, int, tuple[str, ...]]]] = {}

    def join(self, source: Any, target: Any, gates: int = 0, route: tuple[str, ...] = ()) -> None:
        self.edges.setdefault(target, []).append((source, gates, route))

    def latest(self, wires: list[Any]) -> tuple[Any, ...]:
        node = tuple(wires)
        if node not in self.edges:
            self.edges[node] = [(wire, 0, ()) for wire in set(wires)]
        return node

    def add_child(self, cell: Cell) -> None:
        ports = cell["connections"]
        for port, arrivals in child_of(cell).arrivals.items():
            target = "end" if port == STATE else ("port", id(cell), port)
            for source, (gates, route) in arrivals.items():
                node = STATE if source == STATE else self.latest(ports[source])
                self.join(node, target, gates, route)
            for wire in ports.get(port, []):
                self.join(target, wire)

    def add_memory(self, cell: Cell) -> None:
        """A read costs a level of multiplexers for each address bit."""
        ports, width = cell["connections"], parameter(cell, "WIDTH")
        bits, levels = parameter(cell, "ABITS"), math.ceil(math.log2(parameter(cell, "SIZE")))
        for port in range(parameter(cell, "RD_PORTS")):
            clocked = parameter(cell, "RD_CLK_ENABLE") >> port & 1
            address = self.latest(ports["RD_ADDR"][port * bits : (port + 1) * bits])
            for wire in ports["RD_DATA"][port * width : (port + 1) * width]:
                self.join(STATE, wire, levels)
                self.join(STATE if clocked else address, wire, levels)
        for name in ports.keys() - {"RD_DATA"}:
            self.join(self.latest(ports[name]), "end")

    def add(self, cell: Cell) -> None:
        ports = cell["connections"]
        inputs = [wire for name in ports.keys() - {"Y", "Q"} for wire in ports[name]]
        if cell["type"] in SOURCES:
            self.add_child(cell)
        elif cell["type"] == "$mem_v2":
            self.add_memory(cell)
        elif "DFF" in cell["type"]:
            self.join(STATE, ports["Q"][0])
            for wire in inputs:
                self.join(wire, "end")
        else:
            for wire in inputs:
                self.join(wire, ports["Y"][0], 1)

    def solve(self, starts: list[str], name: str) -> dict[Any, Arrivals]:
        found: dict[Any, Arrivals] = {start: {start: (0, ())} for start in starts}
        graph = {node: [edge[0] for edge in edges] for node, edges in self.edges.items()}
        for node in TopologicalSorter(graph).static_order():
            best = found.setdefault(node, {})
            for source, gates, route in self.edges.get(node, []):
                for start, (depth, before) in found[source].items():
                    if start not in best or depth + gates > best[start][0]:
                        passed = route or ((name,) if gates else ())
                        repeated = before[-1:] == passed[:1]
                        best[start] = (depth + gates, before + passed[repeated:])
        return found


def longest_paths(module: dict[str, Any], name: str) -> dict[str, Arrivals]:
    paths, starts, ends = Paths(), [STATE], {STATE: "end"}
    for port, details in module["ports"].items():
        if details["direction"] == "input":
            starts.append(port)
            for wire in details["bits"]:
                paths.join(port, wire)
        else:
            ends[port] = paths.latest(details["bits"])
    for cell in module["cells"].values():
        paths.add(cell)
    found = paths.solve(starts, name.removeprefix("dynax_"))
    return {port: found.get(node, {}) for port, node in ends.items()}


@cache
def synthesize(name: str, parameters: Parameters) -> Module:
    module = netlist(name, parameters)
    sizes = count(list(module["cells"].values()), UNITS.get(name, ""))
    print(f"{name}: {len(module['cells'])} cells", file=sys.stderr)
    return Module(sizes, longest_paths(module, name))


def report(core: Module) -> None:
    rows = {unit: [core.sizes[unit, kind] for kind in KINDS] for unit in UNITS.values()}
    rows["All"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    print("| Unit | Gates | Flip-flops | Memory bits |\n| --- | ---: | ---: | ---: |")
    for unit, sizes in rows.items():
        print(f"| {unit} | " + " | ".join(f"{size:,}" for size in sizes) + " |")
    gates, route = max(path for arrivals in core.arrivals.values() for path in arrivals.values())
    print(f"\nNo latches. The longest path has at most {gates} gates: {', '.join(route)}.")


def setting(text: str) -> tuple[str, int]:
    key, value = text.split("=")
    if key not in parameter_names(TOP):
        raise argparse.ArgumentTypeError(f"{TOP} has no parameter {key}")
    return key, int(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parameters", nargs="*", type=setting, metavar="NAME=VALUE")
    report(synthesize(TOP, tuple(parser.parse_args().parameters)))
