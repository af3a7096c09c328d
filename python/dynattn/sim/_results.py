"""What tables and pictures ask of results."""

from collections.abc import Iterable, Sequence
from typing import Any

Result = dict[str, Any]

_AREA = "Area: cells and memories without wires, scaled from 45 nm to 28 nm"


def multipliers(result: Result) -> str:
    return "{execute:,}+{predict:,}".format(**result["multipliers"])


def conditions(result: Result) -> str:
    """What a result was measured on, as lines to go with a table or a plot."""
    source = result.get("input", {})
    named = [source.get("model") or source.get("mask"), *source.get("layer_names", ())]
    named += [f"head {head}" for head in source.get("heads", ())]
    origin = ", ".join(filter(None, named))
    lines = [f"Input: {origin}"] * bool(origin)
    lines += [f"Work: {result['work']}", f"Energy: {result['energy_table']}", _AREA]
    if "leakage" not in result["energy_by_cause_uj"]:
        lines.append("That table has no leakage, clocks, registers or multiplexers.")
    return "\n".join(lines)


def _costs(result: Result) -> tuple[float, float, float]:
    error = result.get("output_error", {}).get("against_dense", 0.0)
    return result["latency_us"], result["energy_uj"], error


def front_measures(results: Sequence[Result]) -> str:
    """What `front` compares these results by."""
    return "latency, energy and error" if "output_error" in results[0] else "latency and energy"


def front(results: Iterable[Result]) -> list[Result]:
    """The Pareto front, fastest first: the results that no other beats or equals in latency, in
    energy and, where it was measured, in output error. Of equal results, the first is kept."""
    best: list[Result] = []
    for result in sorted(results, key=_costs):
        _, energy, error = _costs(result)
        if not any(_costs(x)[1] <= energy and _costs(x)[2] <= error for x in best):
            best.append(result)
    return best
