"""Compares the designs on BERT-base at equal accuracy, and writes results/bert.json.

    dynattn capture bert-base-uncased --text wiki.test.raw --output bert.safetensors
    python hardware/sim/studies/bert_base.py bert.safetensors [wiki.valid.raw wiki.test.raw]

With the texts it first finds the settings of equal accuracy, and writes results/bert-accuracy.json.
The model is not fine-tuned, and fills in 15% of 512 tokens with each design's own attention in
every layer. The 308 masked tokens of the test windows are too few to tell the accuracies apart, so
trust the divergence. Everything else is from the capture: the 144 heads of one test window.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import costs, gains, load, save, summary

import dynattn
from dynattn import sim
from dynattn._formats.captures import read_capture

VALIDATION_WINDOWS, TEST_WINDOWS = 3, 4
DYNAX, SANGER, SALO, DSA, NM, DENSE = map(
    sim.Design.load, ["dynax-s", "sanger", "salo2", "dsa", "nm", "dense"]
)
PRESETS = {"dynax": DYNAX, "sanger": SANGER, "salo": SALO}
# How each rule is turned, and two guesses at its setting.
KNOBS: dict[str, tuple[Callable[[float], sim.Design], tuple[float, float]]] = {
    "dynax": (lambda x: DYNAX.replace(threshold_high=x, threshold_low=x / 10), (3.29, 3.0)),
    "sanger": (lambda x: SANGER.replace(threshold=x), (0.003, 0.0025)),
    "dsa": (lambda x: DSA.replace(density=x), (0.108, 0.1)),
}
Patterns = dict[str, list[sim.Mask]]


def match(
    model: Any,
    windows: list[Any],
    target: float,
    design_at: Callable[[float], sim.Design],
    guesses: tuple[float, float],
) -> float:
    """The setting whose divergence is within 7% of `target`, by secants on logarithmic axes."""

    def miss(setting: float) -> tuple[float, float]:
        return math.log(model.measure(design_at(setting), windows).divergence / target), setting

    tried = [miss(guesses[0])]
    if abs(tried[0][0]) < 0.07:
        return guesses[0]
    tried.append(miss(guesses[1]))
    for _ in range(6):
        (best_miss, best), (other_miss, other) = sorted(tried, key=lambda t: abs(t[0]))[:2]
        if abs(best_miss) < 0.07:
            return best
        step = (other / best) ** (best_miss / (best_miss - other_miss))
        tried.append(miss(float(f"{best * step:.3g}")))
    raise RuntimeError(f"no setting reaches a divergence of {target}: {tried}")


def rules(settings: dict[str, float]) -> dict[str, sim.Design]:
    matched = {name: KNOBS[name][0](setting) for name, setting in settings.items()}
    return {"dense": DENSE, "salo": SALO, **matched, "dynax, published": DYNAX}


def find_settings(validation: Path, test: Path) -> None:
    """SALO2's rule has no setting, so the others are set to its loss."""
    from masked_model import MaskedModel

    model = MaskedModel()
    windows = model.windows(validation, VALIDATION_WINDOWS)
    target = model.measure(SALO, windows).divergence
    settings = {name: match(model, windows, target, *knob) for name, knob in KNOBS.items()}
    windows = model.windows(test, TEST_WINDOWS)
    quality = {name: vars(model.measure(x, windows)) for name, x in rules(settings).items()}
    quality["dynax, published, in f32"] = vars(model.measure(DYNAX, windows, in_f32=True))
    save("bert-accuracy", {"settings": settings, "quality": quality})


def select_patterns(layers: list[sim.Activations], settings: dict[str, float]) -> Patterns:
    designs = rules(settings) | {
        "sanger, published": SANGER,
        "sanger, in DynaX's code": SANGER.replace(threshold=1e-4),
        "nm": NM,
    }
    return {name: [sim.Mask(x.pattern_for(d)) for x in layers] for name, d in designs.items()}


def equalized() -> dict[str, sim.Design]:
    """768 multipliers to execute (SALO2 has 776) and 1,536 to predict, at 500 MHz."""
    designs = PRESETS | {"nm": NM, "dsa": DSA, "dense": DENSE}
    return dict(zip(designs, sim.equalize_hardware(list(designs.values())), strict=True))


def compare_designs(patterns: Patterns) -> dict[str, Any]:
    return {name: summary(sim.simulate(x, patterns[name])) for name, x in equalized().items()}


def vary_assumptions(patterns: Patterns) -> dict[str, Any]:
    """DynaX's gains over Sanger and SALO2."""
    equal = {name: equalized()[name] for name in ("dynax", "sanger", "salo")}

    def row(designs: dict[str, sim.Design], table: str = "45nm", **sources: str) -> dict[str, Any]:
        energy = sim.EnergyTable.load(table)
        found = (
            costs(sim.simulate(design, patterns[sources.get(name, name)], energy=energy))
            for name, design in designs.items()
        )
        return gains(*found)

    def changed(*names: str, **changes: Any) -> dict[str, sim.Design]:
        return equal | {name: equal[name].replace(**changes) for name in names or equal}

    wide = changed("sanger", "salo", predict_rows=64, predict_columns=64)
    published = {"dynax": "dynax, published"}
    return {
        "equal multipliers and accuracy": row(equal),
        "baselines predict on 64 x 64": row(wide),
        "presets' sizes": row({k: x.replace(clock_mhz=500) for k, x in PRESETS.items()}),
        "presets' sizes and clocks": row(PRESETS),
        "12.8 GB/s": row(changed(dram_gb_per_s=12.8)),
        "a 64 KiB buffer": row(changed(buffer_kib=64)),
        "32 KiB banks": row(changed(bank_kib=32)),
        "7 nm, which has no overheads": row(equal, "7nm"),
        "no block scheduling in DynaX": row(changed("dynax", block_scheduling=0)),
        "blocks span two strips": row(changed("dynax", block_span=2)),
        "published settings": row(equal, **published, sanger="sanger, published"),
        "Sanger at 1e-4": row(equal, **published, sanger="sanger, in DynaX's code"),
    }


def compare_schedules(patterns: Patterns) -> dict[str, Any]:
    """On DynaX-S as published. With one strip a block, the scheduler already gives the fewest
    blocks that a window allows. The bound is for blocks that could mix any of a window's scores."""
    changes: dict[str, dict[str, Any]] = {
        "As built": {},
        "No block scheduling": {"block_scheduling": 0},
        "Windows of 64 rows": {"window_rows": 64},
        "Windows of 256 rows": {"window_rows": 256},
        "A block spans two strips": {"block_span": 2},
        "Two pairs a cycle": {"pairs_per_cycle": 2},
        "A queue of four rounds": {"block_queue": 16},
    }
    found = {}
    for name, change in changes.items():
        result = sim.simulate(DYNAX.replace(**change), patterns["dynax, published"])
        found[name] = {key: result[key] for key in ("block_fill", "block_fill_bound")} | costs(
            result
        )
    return found


def count_dsa_reads(patterns: Patterns) -> dict[str, Any]:
    """By the rows that run together: how many times fewer keys they read than one at a time."""
    savings = {}
    for rows in (4, 8, 16):
        plain, reordered = (
            sim.simulate(DSA.replace(array_rows=rows, reorder=reorder), patterns["dsa"])
            for reorder in (0, 1)
        )
        savings[str(rows)] = {
            "in_order": plain["kept"] / plain["traffic"]["key_reads"],
            "reordered": plain["kept"] / reordered["traffic"]["key_reads"],
            "bound": plain["kept"] / plain["traffic"]["fewest_key_reads"],
        }
    return savings


def check_formulas(patterns: Patterns) -> dict[str, Any]:
    """The authors' formulas for a layer's cycles, against ours with free memory."""
    salo, sanger = patterns["salo"], patterns["sanger, published"]
    tiles = 8 * 8 * 12
    # Density over utilisation is 16 x sub-rows over all scores.
    subrows = sum(len(dynattn.schedule(x.pattern, slots=1, width=16, strip=64)) for x in sanger)
    theirs = 2 * 512**2 * 768 * (16 * subrows / (len(sanger) * 12 * 512**2)) / 1024
    cycles = {}
    for design, layers, formula in [
        (SALO, salo, tiles * 130 + (tiles - 1) + 11),
        (SANGER, sanger, theirs),
        (SANGER.replace("sanger, window_rows=512", window_rows=512), sanger, theirs),
    ]:
        result = sim.simulate(design.replace(dram_gb_per_s=math.inf, dram_latency=0), layers)
        ours = {key: result[key] // len(layers) for key in ("busy", "cycles")}
        cycles[design.name] = {"formula": round(formula), **ours}
    return cycles


def study(layers: list[sim.Activations]) -> dict[str, Any]:
    patterns = select_patterns(layers, load("bert-accuracy")["settings"])
    presets = PRESETS | {"dsa": DSA, "dsa-coupled": sim.Design.load("dsa-coupled")}
    return {
        "equal hardware": compare_designs(patterns),
        "presets": {k: summary(sim.simulate(x, patterns[x.kind])) for k, x in presets.items()},
        "gains": vary_assumptions(patterns),
        "schedules": compare_schedules(patterns),
        "dsa reads": count_dsa_reads(patterns),
        "formulas": check_formulas(patterns),
    }


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    capture, *texts = map(Path, sys.argv[1:])
    captured = [sim.Activations(x.q, x.k, x.v, x.scale) for x in read_capture(capture).layers]
    if texts:
        find_settings(*texts)
    save("bert", study(captured))
