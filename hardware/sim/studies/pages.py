"""Rewrites the manual's tables of the papers' claims and of the chips, from results/*.json.

Usage: python hardware/sim/studies/pages.py

A table stands between `<!-- NAME -->` and `<!-- end -->`. bert_base.py, decoder.py, adapted.py,
hardware/rtl/cells.py, hardware/rtl/fpga.py and benchmarks/dsa_claims.py write the results; a file
that none of them writes names its source.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from claims import claims, score_of
from common import gains, load
from published import (
    CHIPS,
    ENERGY_CLAIMS,
    SPEED_CLAIMS,
    by_area,
    by_watts,
    mm2_at,
    rtl_watts,
    watts_at,
)

DOCS = Path(__file__).resolve().parents[3] / "docs"
Rows = Iterable[Sequence[str]]


def energy() -> Rows:
    bert, decoder = load("bert")["gains"], load("decoder")
    equal, loose = bert["equal multipliers and accuracy"], bert["Sanger at 1e-4"]
    presets = bert["presets' sizes and clocks"]
    cases = {
        "**The paper**": (SPEED_CLAIMS, ENERGY_CLAIMS),
        "**BERT, equal multipliers and accuracy**": (equal["time"], equal["energy"]),
        "Without DRAM": (equal["time"], equal["on_chip"]),
        "Arrays alone": (equal["time"], equal["arrays"]),
        "Sanger at a threshold of 1e-4": (loose["time"], loose["energy"]),
        "The same, without DRAM": (loose["time"], loose["on_chip"]),
        "Published sizes and clocks": (presets["time"], presets["energy"]),
        "Published watts": (presets["time"], by_watts()),
        "Watts follow published areas": (SPEED_CLAIMS, by_area()),
    }
    for length in ("2048", "8192"):
        found = gains(*(decoder[length][name] for name in ("dynax", "sanger", "salo")))
        cases[f"Decoder, {int(length) // 1024}K"] = found["time"], found["energy"]
    yield "DynaX's gain", "Speed, Sanger", "Speed, SALO2", "Energy, Sanger", "Energy, SALO2"
    for name, (speed, saving) in cases.items():
        yield name, *(f"{gain:.2f}" for gain in (*speed, *saving))


def chips() -> Rows:
    equal, quality = load("bert")["equal hardware"], load("bert-accuracy")["quality"]
    names = {"dynax": "DynaX", "sanger": "Sanger", "salo": "SALO2", "dsa": "DSA", "dense": "Dense"}
    yield "Design", "Density", "KL divergence", "µs a head", "µJ on chip", "µJ in DRAM", "mm²"
    for key, name in names.items():
        x, divergence = equal[key], f"{quality[key]['divergence']:.3f}"
        figures = x["time"], x["on_chip"], x["energy"] - x["on_chip"]
        cells = *(f"{figure:.1f}" for figure in figures), f"{x['area']:.2f}"
        yield name, f"{x['density']:.1%}", divergence, *cells


def schedules() -> Rows:
    found = load("bert")["schedules"]
    yield "DynaX-S", "Block fill", "Bound", "Time", "Energy on chip", "Area"
    for name, x in found.items():
        ratios = (f"{x[key] / found['As built'][key]:.2f}" for key in ("time", "on_chip", "area"))
        yield name, f"{x['block_fill']:.1%}", f"{x['block_fill_bound']:.1%}", *ratios


def cells() -> Rows:
    def figures(size: str) -> dict[str, str]:
        result = load(f"cells-{size}")
        whole, megahertz = result["units"]["All"], 1000 / result["period_ns"]
        areas = whole["cells_mm2"], whole["memory_mm2"]

        def at_both(value: float, at_28: float, digits: int) -> str:
            return f"{at_28:,.{digits}f} ({value:,.{digits}f})"

        logic, memories, every = (at_both(x, mm2_at(x, 45, 28), 2) for x in (*areas, sum(areas)))
        watts = rtl_watts(size) if "head" in result else None
        return {
            "Logic, mm²": logic,
            "Memories, mm²": memories,
            "In all, mm²": every,
            "Highest clock, MHz": at_both(megahertz, megahertz * 45 / 28, 0),
            "Power at 500 MHz, W": at_both(watts, watts_at(watts, 45, 28), 2)
            if watts
            else "not measured",
            "The paper's area, mm²": f"{CHIPS['dynax-' + size].mm2}",
        }

    small, large = figures("s"), figures("l")
    yield "At 28 nm (at 45 nm)", "DynaX-S", "DynaX-L"
    yield from ((name, small[name], large[name]) for name in small)


def units() -> Rows:
    result = load("cells-s")
    microseconds = result["cycles"] / 500
    yield "DynaX-S at 45 nm", "Logic, mm²", "Memories, mm²", "µJ for the head"
    for name, x in result["units"].items():
        microjoules = microseconds * sum(value for key, value in x.items() if key.endswith("_w"))
        yield name, f"{x['cells_mm2']:.3f}", f"{x['memory_mm2']:.3f}", f"{microjoules:.2f}"
    yield "The simulator's estimate", "", "", f"{result['simulator_uj']:.2f}"


def fpga() -> Rows:
    results = {size: load(f"fpga-{size}") for size in ("ecp5", "tiny")}
    first = results["ecp5"]
    yield first["part"], *(f"Size `{size}`" for size in results), "Available"
    for name, counts in first["resources"].items():
        used = (f"{x['resources'][name]['used']:,}" for x in results.values())
        yield name[0].upper() + name[1:], *used, f"{counts['available']:,}"
    clocks = (
        f"{x['megahertz']:.0f}" + (", before routing" if "source" in x else "")
        for x in results.values()
    )
    yield "Clock, MHz", *clocks, ""


def adapted() -> Rows:
    tasks = {"sst-2": "SST-2, accuracy", "xquad": "XQuAD, F1"}
    methods = {
        "dense": "`dense`",
        "dsa at 0.1": "`dsa`",
        "dsa at 0.05": "`dsa`, `density=0.05`",
        "random": "`dsa`, `--random`",
        "unrounded": "`dsa`, `bits=32`",
        "xm": "`xm` as DynaX-S, `thresholds=1.5,0.2`",
    }
    runs = load("adapted")
    yield "Task", "Method", "Sparsity", "Original", "Before", "After", "KL before", "KL after"
    for task, method in itertools.product(tasks, methods):
        if run := runs.get(f"{task}: {method}"):
            scores = (f"{score_of(run[x]):.1f}" for x in ("dense", "before", "after"))
            divergences = (f"{abs(run[x]['kl_divergence']):.3f}" for x in ("before", "after"))
            sparsity = f"{run['after']['sparsity']:.1%}"
            yield tasks[task], methods[method], sparsity, *scores, *divergences


TABLES = {
    table.__name__: table
    for table in (claims, energy, chips, schedules, cells, units, fpga, adapted)
}


def markdown(rows: Rows) -> str:
    heading, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([heading, "|---" * (heading.count("|") - 1) + "|\n", *body])


def rewritten(page: Path) -> str:
    def fill(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{markdown(TABLES[found[1]]())}<!-- end -->"

    text = page.read_text(encoding="utf-8")
    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL)


PAGES = [DOCS / f"{name}.md" for name in ("papers", "simulator", "rtl", "training")]

if __name__ == "__main__":
    for page, text in [(page, rewritten(page)) for page in PAGES]:
        page.write_text(text, encoding="utf-8")
