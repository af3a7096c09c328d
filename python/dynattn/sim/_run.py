"""Runs a design over layers, and turns counters into results."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .._binding import whole_number
from .._binding.libraries import simulator
from .._binding.pattern import parts_of
from ._design import Design
from ._energy import EnergyTable
from ._layers import Activations, Layer
from ._results import Result
from ._timeline import Timeline

Costs = list[tuple[str, str, float]]  # each a unit, a cause and picojoules

VERSION = 1
_NOT_SUMMED = ("multipliers.", "predictor_bits.", "hardware.")
# Square micrometres at 45 nm, from hardware/rtl/cells.py, and ideal scaling from there to 28 nm.
_AREAS = {"gates": 0.798, "flip_flops": 4.65, "memory_bits": 0.5}
_MM2_AT_28_NM = (28 / 45) ** 2 / 1e6


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *groups, leaf = name.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[leaf] = value
    return tree


def _with_values(layer: Layer) -> Activations:
    if not isinstance(layer, Activations):
        raise ValueError("accuracy needs activations; a mask has no values")
    return layer


def _relative(squares: Mapping[str, float]) -> dict[str, float]:
    reference = squares["reference"] or 1.0
    return {name: math.sqrt(x / reference) for name, x in squares.items() if name != "reference"}


def output_errors(design: Design, layers: Iterable[Layer]) -> dict[str, float]:
    squares = Counter[str]()
    for layer in map(_with_values, layers):
        squares.update(layer._squared_errors(design, layer.output_for(design)))
    return _relative(squares)


def _area(totals: Counter[str]) -> dict[str, float]:
    by_unit: defaultdict[str, float] = defaultdict(float)
    for name, count in totals.items():
        if name.startswith("hardware."):
            _, unit, part = name.split(".")
            by_unit[unit] += count * _AREAS[part] * _MM2_AT_28_NM
    return dict(sorted(by_unit.items()))


def _describe_work(shapes: Sequence[tuple[tuple[int, ...], int, bool]]) -> str:
    """From each layer's pattern shape, head size and causal flag."""
    heads: Counter[str] = Counter()
    for (batch, count, rows, keys), size, causal in shapes:
        kind = f"of size {size}, {rows:,} queries by {keys:,} keys{', causal' * bool(causal)}"
        heads[kind] += batch * count
    kinds = "; ".join(f"{count:,} head{'s' * (count > 1)} {kind}" for kind, count in heads.items())
    return f"{len(shapes)} layer{'s' * (len(shapes) > 1)}, {kinds}"


def _summarize(design: Design, totals: Counter[str], costs: Costs, energy: EnergyTable) -> Result:
    by_unit: defaultdict[str, float] = defaultdict(float)
    by_cause: defaultdict[str, float] = defaultdict(float)
    for unit, cause, picojoules in costs:
        by_unit[unit] += picojoules / 1e6
        by_cause[cause] += picojoules / 1e6
    cycles = totals["cycles"]
    result = {
        "version": VERSION,
        "design": design.name,
        "cycles": cycles,
        "latency_us": cycles / design.parameters["clock_mhz"],
        "density": totals["kept"] / totals["visible"],
        "utilization": totals["products"] / (cycles * totals["multipliers.execute"]),
        "energy_uj": sum(by_unit.values()),
        "energy_by_unit_uj": dict(sorted(by_unit.items())),
        "energy_by_cause_uj": dict(sorted(by_cause.items())),
        "area_mm2": sum(_area(totals).values()),
        "area_by_unit_mm2": _area(totals),
    }
    if totals["places.offered"]:
        result["block_fill"] = totals["kept"] / totals["places.offered"]
        result["block_fill_bound"] = totals["kept"] / totals["places.fewest"]
    # JSON has no infinity.
    echoed = {key: x if math.isfinite(x) else "inf" for key, x in design.parameters.items()}
    config = {"preset": design.preset, **echoed}
    result |= {"rule": design.rule.name} if design.rule else {}
    return result | _nested(totals) | {"config": config, "energy_table": energy.source}


class Run:
    """`simulate`, for layers that come one at a time and need not be kept."""

    def __init__(
        self,
        design: Design,
        *,
        energy: EnergyTable | None = None,
        accuracy: bool = False,
        timeline: Timeline | None = None,
    ) -> None:
        self._design, self._energy = design, energy or EnergyTable.load()
        self._accuracy, self._timeline = accuracy, timeline
        self._totals, self._squares = Counter[str](), Counter[str]()
        self._costs: Costs = []
        self._shapes: list[tuple[tuple[int, ...], int, bool]] = []
        if timeline:
            timeline._begin_design(design.name, design.parameters["clock_mhz"])

    def add(self, layer: Layer) -> Any:
        """Runs a layer from an empty pipeline. With `accuracy`, returns its output."""
        design, totals, timeline, output = self._design, self._totals, self._timeline, None
        if self._accuracy:
            output = _with_values(layer).output_for(design)
            self._squares.update(_with_values(layer)._squared_errors(design, output))
        visit = partial(timeline._add, len(self._shapes), totals["cycles"]) if timeline else None
        pattern = parts_of(layer.pattern_for(design))
        head_size = whole_number(layer.head_size, "head_size")
        group = whole_number(layer.group, "group")
        counters, events = simulator().run(
            design._handle(), pattern, head_size, layer.causal, group, visit
        )
        self._shapes.append((pattern[0], head_size, layer.causal))
        for name, value in counters.items():
            most = name.startswith(_NOT_SUMMED)
            totals[name] = max(totals[name], value) if most else totals[name] + value
        cost = self._energy.picojoules
        self._costs += [(unit, kind, n * cost(kind, size)) for unit, kind, size, n in events]
        self._costs += self._energy._overhead_costs(counters, design.parameters["clock_mhz"])
        return output

    def result(self) -> Result:
        """Of the layers so far."""
        if not self._shapes:
            raise ValueError("there are no layers to simulate")
        result = _summarize(self._design, self._totals, self._costs, self._energy)
        result["work"] = _describe_work(self._shapes)
        return result | ({"output_error": _relative(self._squares)} if self._accuracy else {})


def simulate(
    design: Design,
    layers: Iterable[Layer],
    *,
    energy: EnergyTable | None = None,
    accuracy: bool = False,
    timeline: Timeline | None = None,
) -> Result:
    """Runs the layers one after another, each from an empty pipeline.

    The result is ready for `json.dumps`. Its keys:

    work, rule, energy_table, multipliers, config: what the figures rest on.
    cycles, latency_us: until the last output is in DRAM. A layer's heads overlap; layers do not.
    visible, kept, executed: scores. `density` is kept / visible.
    products: twice the head size for each executed score.
    utilization: products / (execution multipliers x cycles).
    blocks, rounds: loads of one array, and of the arrays that start together.
    places: multipliers in the blocks issued, and in the fewest that could hold each window.
    block_fill, block_fill_bound: kept / each of those.
    busy, stalls: array-cycles, which add up to arrays x cycles. An idle array waits for DRAM
        (memory), room to load into (buffer), a unit at work (predict, select, schedule) or an
        accumulator bank (output), or has nothing left to do (drain).
    units: each other unit's cycles, busy, starved of input or blocked, which add up to `cycles`.
    traffic: DRAM bytes, and keys read with their values from the buffer.
    bounds: the cycles that the products alone, and the DRAM bytes alone, would take.
    energy_uj: the sum of `energy_by_unit_uj`, and of `energy_by_cause_uj`.
    area_mm2: the sum of `area_by_unit_mm2`, at 28 nm, with memories and without wires.
    hardware: each unit's logic in NAND gates' areas, its flip-flops and its memory bits.
    switched: the bits that each unit moved through registers and through 2:1 multiplexers.
    predictor_bits: what DynaX holds until a window's totals are known: N indices and a sum for each
        group or, if it pruned in one step, every estimate.
    overfull_groups: groups of a mask that keep more than N. They are executed all the same.
    output_error: with `accuracy`, the relative RMS error against the library in f32: dense, and for
        "dynax" and "nm" on the same pattern. Other designs' arithmetic is taken as exact, and so is
        any design's on a pattern with sampled keys.
    """
    run = Run(design, energy=energy, accuracy=accuracy, timeline=timeline)
    for layer in layers:
        run.add(layer)
    return run.result()
