"""Compares the designs on BERT-base at equal accuracy, and prints the tables of the manual.

Usage: python sim/studies/bert_base.py VALIDATION_TEXT TEST_TEXT
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from masked_model import MaskedModel, Quality, Window

import dynattn
from dynattn import sim

VALIDATION_WINDOWS, TEST_WINDOWS = 6, 8
DYNAX, SANGER, SALO, DSA, NM, DENSE = map(
    sim.Design.load, ["dynax-s", "sanger", "salo2", "dsa", "nm", "dense"]
)
Qualities = dict[str, Quality]


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


def match(
    model: MaskedModel,
    windows: list[Window],
    target: float,
    design_at: Callable[[float], sim.Design],
    guesses: tuple[float, float],
) -> tuple[float, sim.Design]:
    """The setting whose divergence is within 3% of `target`, by secants on logarithmic axes."""

    def miss(setting: float) -> tuple[float, float]:
        return math.log(model.measure(design_at(setting), windows).divergence / target), setting

    tried = [miss(guess) for guess in guesses]
    for _ in range(6):
        (best_miss, best), (other_miss, other) = sorted(tried, key=lambda t: abs(t[0]))[:2]
        if abs(best_miss) < 0.03:
            return best, design_at(best)
        step = (other / best) ** (best_miss / (best_miss - other_miss))
        tried.append(miss(float(f"{best * step:.3g}")))
    raise RuntimeError(f"no setting reaches a divergence of {target}: {tried}")


def measure_all(validation: Path, test: Path) -> Qualities:
    """SALO2's rule has no setting, so the others are set to its loss."""
    model = MaskedModel()
    windows = model.windows(validation, VALIDATION_WINDOWS)
    target = model.measure(SALO, windows).divergence
    knobs: dict[str, tuple[Callable[[float], sim.Design], tuple[float, float]]] = {
        "dynax": (lambda x: DYNAX.replace(threshold_high=x, threshold_low=x / 10), (1.5, 2.5)),
        "sanger": (lambda x: SANGER.replace(threshold=x), (0.003, 0.005)),
        "dsa": (lambda x: DSA.replace(density=x), (0.1, 0.08)),
    }
    designs: dict[str, tuple[object, sim.Design]] = {"dense": ("", DENSE), "salo": ("", SALO)}
    designs |= {name: match(model, windows, target, *knob) for name, knob in knobs.items()}
    designs |= {
        "dynax, published": (1.0, DYNAX),
        "sanger, published": (0.002, SANGER),
        "sanger, in DynaX's code": (1e-4, SANGER.replace(threshold=1e-4)),
        "nm": ("", NM),
    }
    windows = model.windows(test, TEST_WINDOWS)
    heading("Rule", "Setting", "Density", "KL", "Accuracy")
    qualities = {}
    for name, (setting, design) in designs.items():
        found = qualities[name] = model.measure(design, windows)
        show(
            name,
            setting,
            f"{found.density:.1%}",
            f"{found.divergence:.3f}",
            f"{found.accuracy:.1%}",
        )
    return qualities


def equalized() -> dict[str, sim.Design]:
    """SALO2 cannot shrink below its 776 PEs, so the others get 768. DynaX-S grows by half in every
    part, which gives each predictor 1,536 multipliers."""
    common: dict[str, Any] = {"clock_mhz": 500, "window_rows": 192}
    grown: dict[str, Any] = common | {"predict_rows": 48, "predict_columns": 32}
    return {
        "dynax": DYNAX.replace(arrays=6, pairs_per_cycle=2, **grown),
        "sanger": SANGER.replace(array_rows=48, pairs_per_cycle=2, **grown),
        "salo": SALO.replace(predict_columns=24, **common),
        "nm": NM.replace(arrays=6, pairs_per_cycle=2, **grown),
        "dsa": DSA.replace(arrays=6, **grown),
        "dense": DENSE.replace(array_rows=24, **common),
    }


def on_chip(result: dict[str, Any]) -> float:
    return float(result["energy_uj"] - result["energy_by_unit_uj"]["dram"])


def compare_designs(qualities: Qualities) -> None:
    heading("Design", "Cycles a head", "Utilisation", "uJ a head", "on chip")
    for name, design in equalized().items():
        result = sim.simulate(design, qualities[name].layers)
        energies = (f"{x / result['heads']:.1f}" for x in (result["energy_uj"], on_chip(result)))
        show(
            name,
            f"{result['cycles'] // result['heads']:,}",
            f"{result['utilization']:.0%}",
            *energies,
        )


def vary_assumptions(qualities: Qualities) -> None:
    equal = {name: equalized()[name] for name in ("dynax", "sanger", "salo")}

    def row(
        title: str, designs: dict[str, sim.Design], table: str = "45nm", **patterns: str
    ) -> None:
        energy = sim.EnergyTable.load(table)
        ours, *others = (
            sim.simulate(design, qualities[patterns.get(name, name)].layers, energy=energy)
            for name, design in designs.items()
        )
        figures = (lambda r: r["latency_us"], lambda r: r["energy_uj"], on_chip)
        show(title, *(", ".join(f"{f(r) / f(ours):.2f}" for r in others) for f in figures))

    def changed(*names: str, **changes: Any) -> dict[str, sim.Design]:
        return equal | {name: equal[name].replace(**changes) for name in names or equal}

    heading("DynaX over Sanger, SALO2", "Speed", "Energy", "Energy on chip")
    row("equal multipliers and accuracy", equal)
    row(
        "baselines predict on 64 x 64",
        changed("sanger", "salo", predict_rows=64, predict_columns=64),
    )
    presets = {"dynax": DYNAX, "sanger": SANGER, "salo": SALO}
    row("presets' sizes", {name: design.replace(clock_mhz=500) for name, design in presets.items()})
    row("presets' sizes and clocks", presets)
    row("12.8 GB/s", changed(dram_gb_per_s=12.8))
    row("a 128 KiB buffer", changed(buffer_kib=128))
    row("8 KiB banks", changed(bank_kib=8))
    row("one 384 KiB bank", changed(bank_kib=384))
    row("7 nm", equal, "7nm")
    row("no block scheduling in DynaX", changed("dynax", block_scheduling=0))
    row("blocks span two strips", changed("dynax", block_span=2))
    row("published settings", equal, dynax="dynax, published", sanger="sanger, published")
    row("Sanger at 1e-4", equal, dynax="dynax, published", sanger="sanger, in DynaX's code")


def compare_schedules(qualities: Qualities) -> None:
    heading("Schedule", "Block fill", "Upper bound", "Cycles a head", "uJ on chip")
    schedules: list[dict[str, Any]] = [
        {"block_scheduling": 0},
        {"window_rows": 32},
        {},
        {"window_rows": 512},
        {"window_rows": 32, "block_span": 2},
        {"block_span": 2},
    ]
    for changes in schedules:
        result = sim.simulate(DYNAX.replace(**changes), qualities["dynax, published"].layers)
        fills = (f"{result[key]:.1%}" for key in ("block_fill", "block_fill_bound"))
        heads = result["heads"]
        show(changes, *fills, f"{result['cycles'] // heads:,}", f"{on_chip(result) / heads:.1f}")


def count_dsa_reads(qualities: Qualities) -> None:
    heading("Rows together", "In order", "Reordered", "Upper bound")
    for rows in (4, 8, 16):
        plain, reordered = (
            sim.simulate(DSA.replace(array_rows=rows, reorder=reorder), qualities["dsa"].layers)
            for reorder in (0, 1)
        )
        reads = [result["traffic"]["key_reads"] for result in (plain, reordered)]
        reads.append(plain["traffic"]["fewest_key_reads"])
        show(rows, *(f"{plain['kept'] / count:.2f}" for count in reads))
    heading("DSA", "Cycles a head", "Utilisation")
    for name in ("dsa", "dsa-coupled"):
        result = sim.simulate(sim.Design.load(name), qualities["dsa"].layers)
        show(name, f"{result['cycles'] // result['heads']:,}", f"{result['utilization']:.0%}")


def check_formulas(qualities: Qualities) -> None:
    """The authors' formulas for one layer, against ours with free memory."""
    salo, sanger = qualities["salo"].layers, qualities["sanger, published"].layers
    tiles = 8 * 8 * 12
    # Density over utilisation is 16 x sub-rows over all scores.
    subrows = sum(len(dynattn.schedule(x.pattern, slots=1, width=16, strip=64)) for x in sanger)
    theirs = 2 * 512**2 * 768 * (16 * subrows / (len(sanger) * 12 * 512**2)) / 1024
    heading("Cycles a layer", "Formula", "Array busy", "Whole chip")
    for design, layers, formula in [
        (SALO, salo, tiles * 130 + (tiles - 1) + 11),
        (SANGER, sanger, theirs),
        (SANGER.replace("sanger, window_rows=512", window_rows=512), sanger, theirs),
    ]:
        result = sim.simulate(design.replace(dram_gb_per_s=math.inf, dram_latency=0), layers)
        ours = (f"{result[key] // len(layers):,}" for key in ("busy", "cycles"))
        show(design.name, f"{formula:,.0f}", *ours)


def report(qualities: Qualities) -> None:
    compare_designs(qualities)
    vary_assumptions(qualities)
    compare_schedules(qualities)
    count_dsa_reads(qualities)
    check_formulas(qualities)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    report(measure_all(Path(sys.argv[1]), Path(sys.argv[2])))
