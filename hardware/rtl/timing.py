"""Times one mapped module with OpenSTA, and joins its paths to those of its children.

Paths cross a module's boundary a whole port at a time, and like children count as one, so the
result is an upper bound for the netlist. There is no placement: wires are the library's wire loads.
"""

import math
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from synthesize import STATE, Cell

# A net that feeds several children gets a tree of buffers, as does the clock.
TREE_FAN_OUT, TREE_LEVEL_NS = 16, 0.05
MEMORY_READ_NS = 0.4  # from the clock or, in a register file, from the address

OUTPUT_PINS = ("Z", "ZN", "Q", "QN", "GCK")
PERIOD_NS = 100

# With a clock that no path can miss, the period less an end's slack is its delay, set-up included.
SCRIPT = f"""
read_liberty {{library}}
read_verilog module.v
link_design part
create_clock -name clock -period {PERIOD_NS} clock
set_input_delay 0 -clock clock [get_ports i*]
set_output_delay 0 -clock clock [all_outputs]
set_driving_cell -lib_cell BUF_X4 [get_ports i*]
set_load 2 [all_outputs]
proc ends {{{{number from}}}} {{{{
  foreach end [find_timing_paths -from $from -group_count 1000000 -endpoint_count 1] {{{{
    puts "end $number [get_full_name [[$end vertex] pin]] [$end slack]"
  }}}}
}}}}
{{queries}}
puts finished
"""

Wires = dict[str, set[int]]  # by the name of a group
Edges = list[tuple[str, str, float]]  # from a source group to a sink group, in nanoseconds
# To a sink from each of the module's input ports and from STATE: the delay, and the modules passed.
Arrivals = dict[str, tuple[float, list[str]]]


def tree_levels(loads: int) -> int:
    return math.ceil(math.log(loads, TREE_FAN_OUT)) if loads > 1 else 0


def _verilog(gates: list[Cell], port_of: dict[int, str], ports: list[str]) -> str:
    def net(pin: str, wire: Any) -> str:
        return "clock" if pin == "CK" else port_of.get(wire, f"n{wire}")

    lines = [f"module part({', '.join(['clock', *ports])});", "input clock;"]
    lines += [f"{'input' if port[0] == 'i' else 'output'} {port};" for port in ports]
    for number, gate in enumerate(gates):
        pins = (f".{pin}({net(pin, wires[0])})" for pin, wires in gate["connections"].items())
        lines.append(f"{gate['type']} g{number} ({', '.join(pins)});")
    return "\n".join([*lines, "endmodule\n"])


def _run_sta(verilog: str, queries: list[str], library: Path) -> list[list[str]]:
    script = SCRIPT.format(library=library, queries="\n".join(queries))
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "module.v").write_text(verilog)
        (Path(scratch) / "script.tcl").write_text(script)
        command = ["sta", "-no_splash", "-exit", "script.tcl"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode or "finished" not in done.stdout or "Error" in done.stdout + done.stderr:
        sys.exit(f"{done.stdout[-3000:]}{done.stderr[-3000:]}OpenSTA failed")
    return [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("end ")]


def _delays_through_gates(
    gates: list[Cell], sources: Wires, sinks: Wires, library: Path
) -> dict[str, dict[int | str, float]]:
    """From each source group to each sink's wire that it reaches, and to STATE."""
    pins = [(pin, wires[0]) for gate in gates for pin, wires in gate["connections"].items()]
    driven = {wire for pin, wire in pins if pin in OUTPUT_PINS}
    read = {wire for pin, wire in pins if pin not in (*OUTPUT_PINS, "CK")}
    port_of = {wire: f"o{wire}" for wires in sinks.values() for wire in wires & driven}
    port_of |= {wire: f"i{wire}" for wires in sources.values() for wire in wires & read}
    starts = {
        name: f"[get_ports {{{' '.join(port_of[wire] for wire in wires & read)}}}]"
        for name, wires in sources.items()
        if wires & read
    }
    if any("CK" in gate["connections"] for gate in gates):
        starts[STATE] = "[all_registers -clock_pins]"
    queries = [f"ends {number} {start}" for number, start in enumerate(starts.values())]
    verilog = _verilog(gates, port_of, list(port_of.values()))
    delays: dict[str, dict[int | str, float]] = defaultdict(dict)
    for number, pin, slack in _run_sta(verilog, queries, library) if gates else []:
        found, end = delays[list(starts)[int(number)]], int(pin[1:]) if pin[0] == "o" else STATE
        found[end] = max(found.get(end, 0), PERIOD_NS - 1e9 * float(slack))
    return delays


def own_edges(
    gates: list[Cell], sources: Wires, sinks: Wires, loads: Counter[int], library: Path
) -> Edges:
    """The slowest way from each source to each sink. `loads` counts the children on each wire."""
    through = _delays_through_gates(gates, sources, sinks, library)
    edges = []
    for source in [*sources, STATE]:
        delays = dict.fromkeys(sources.get(source, ()), 0.0) | through.get(source, {})
        if STATE in delays:
            edges.append((source, STATE, delays[STATE]))
        for sink, wires in sinks.items():
            if reached := wires & delays.keys():
                slowest = max(delays[x] + TREE_LEVEL_NS * tree_levels(loads[x]) for x in reached)
                edges.append((source, sink, slowest))
    return edges


def solve(
    name: str, inputs: list[str], edges: Edges, children: dict[str, dict[str, Arrivals]]
) -> Callable[[str], Arrivals]:
    """Gives the arrivals at a sink. The groups of a child are called `child.port`."""
    graph: dict[str, list[tuple[str, float, list[str]]]] = defaultdict(list)
    for source, sink, delay in edges:
        graph["end" if sink == STATE else sink].append((source, delay, []))
    for child, ends in children.items():
        for port, arrivals in ends.items():
            for start, path in arrivals.items():
                source = STATE if start == STATE else f"{child}.{start}"
                graph["end" if port == STATE else f"{child}.{port}"].append((source, *path))
    found: dict[str, Arrivals] = {start: {start: (0.0, [])} for start in [*inputs, STATE]}
    before = {node: [edge[0] for edge in entering] for node, entering in graph.items()}
    for node in TopologicalSorter(before).static_order():
        best = found.setdefault(node, {})
        for source, delay, route in graph.get(node, []):
            for start, (so_far, passed) in found[source].items():
                if start not in best or so_far + delay > best[start][0]:
                    further = route or ([name] if delay else [])
                    best[start] = so_far + delay, list(dict.fromkeys(passed + further))
    return lambda sink: found.get("end" if sink == STATE else sink, {})
