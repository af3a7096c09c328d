"""What the studies share: their result files, and how two simulated chips are compared."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results")
ARRAYS = ("predict", "select", "execute")  # the units whose structure DynaX's authors give
EVENTS = ("multiply", "add", "sram", "dram")

Figures = dict[str, float]


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_rounded(inner) for inner in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def save(name: str, results: dict[str, Any]) -> None:
    path = RESULTS / f"{name}.json"
    path.write_text(json.dumps(_rounded(results), indent=1) + "\n", encoding="utf-8")
    print(f"Wrote {path}; `make papers` puts it in the manual")


def load(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def costs(result: dict[str, Any]) -> Figures:
    """Microseconds and microjoules a head, and square millimetres. "events" leaves out leakage,
    clocks, registers and multiplexers. "arrays" leaves out DRAM, buffers, merge and divider."""
    units, causes = result["energy_by_unit_uj"], result["energy_by_cause_uj"]
    totals = {
        "time": result["latency_us"],
        "energy": result["energy_uj"],
        "events": sum(causes[cause] for cause in EVENTS),
        "on_chip": result["energy_uj"] - units["dram"],
        "arrays": sum(units.get(unit, 0) for unit in ARRAYS),
    }
    each = {name: total / result["heads"] for name, total in totals.items()}
    return each | {"area": result["area_mm2"]}


def summary(result: dict[str, Any]) -> Figures:
    stalls = result["stalls"]
    return costs(result) | {
        "execute_multipliers": result["multipliers"]["execute"],
        "predict_multipliers": result["multipliers"]["predict"],
        "density": result["density"],
        "utilization": result["utilization"],
        "waiting_for_predictor": stalls["predict"] / (result["busy"] + sum(stalls.values())),
    }


def gains(ours: Figures, *others: Figures) -> dict[str, list[float]]:
    """For each of `costs`, how many times ours each of the others takes."""
    names = ("time", "energy", "events", "on_chip", "arrays", "area")
    return {name: [other[name] / ours[name] for other in others] for name in names}
