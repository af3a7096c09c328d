"""Rewrites the manual's tables of the papers' claims and of the chips, from results/*.json.

Usage: python sim/studies/pages.py

A table stands between `<!-- NAME -->` and `<!-- end -->`. bert_base.py, decoder.py, adapted.py,
rtl/cells.py and benchmarks/dsa_claims.py write the results; a file that none of them writes names
its source.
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
    area_at_28,
    by_area,
    by_watts,
    rtl_watts,
    watts_at,
)

DOCS = Path(__file__).resolve().parents[2] / "docs"
Rows = Iterable[Sequence[str]]


def energy() -> Rows:
    bert, decoder = load("bert")["gains"], load("decoder-chips")
    equal, loose = bert["equal multipliers and accuracy"], bert["Sanger at 1e-4"]
    presets = bert["presets' sizes and clocks"]
    cases = {
        "**The paper**": (SPEED_CLAIMS, ENERGY_CLAIMS),
        "**BERT, equal multipliers and accuracy**": (equal["time"], equal["energy"]),
        "Without overheads": (equal["time"], equal["events"]),
        "Without DRAM": (equal["time"], equal["on_chip"]),
        "Arrays alone": (equal["time"], equal["arrays"]),
        "Arrays alone, Sanger at 1e-4": (loose["time"], loose["arrays"]),
        "Published sizes and clocks": (presets["time"], presets["energy"]),
        "Published watts": (presets["time"], by_watts()),
        "Watts follow published areas": (SPEED_CLAIMS, by_area()),
    }
    for length in ("4096", "8192"):
        found = gains(*(decoder[length][name] for name in ("dynax", "sanger", "salo")))
        cases[f"Decoder, {int(length) // 1024}K"] = found["time"], found["energy"]
    yield "DynaX's gain", "Speed, Sanger", "Speed, SALO2", "Energy, Sanger", "Energy, SALO2"
    for name, (speed, saving) in cases.items():
        yield name, *(f"{gain:.2f}" for gain in (*speed, *saving))


def processor() -> Rows:
    chips, cpu = load("decoder-chips")["8192"], load("decoder-cpu")["8192"]
    names = {
        "dense": "Dense",
        "dynax": "X:M, DynaX-L",
        "nm": "N:M, DynaX-L",
        "sanger": "Sanger",
        "salo": "SALO2",
        "tile on dynax": "`tile`, DynaX-L",
        "tile on sanger": "`tile`, Sanger",
    }
    yield "Rule, chip", "Density", "Error", "Chip, ms", "CPU, ms"
    for key, name in names.items():
        chip, on_cpu = chips[key], cpu[key.split()[0]]
        times = (f"{microseconds / 1000:.1f}" for microseconds in (chip["time"], on_cpu))
        yield name, f"{chip['density']:.1%}", f"{chip['error']:.1%}", *times


def cells() -> Rows:
    def figures(size: str) -> dict[str, str]:
        result = load(f"cells-{size}")
        whole, megahertz = result["units"]["All"], 1000 / result["period_ns"]
        watts = rtl_watts(size)
        every, arrays = area_at_28(size)
        return {
            "Cells, mm²": f"{whole['cells_mm2']:.1f}",
            "Memories, mm²": f"{whole['memory_mm2']:.1f}",
            "Clock, MHz": f"{megahertz:.0f}",
            "Watts at 500 MHz": f"{watts:.1f}",
            "At 28 nm: MHz": f"{megahertz * 45 / 28:.0f}",
            "At 28 nm: watts": f"{watts_at(watts, 45, 28):.1f}",
            "At 28 nm: mm²": f"{every:.2f}",
            "Its arrays alone": f"{arrays:.2f}",
            "**The paper, mm² at 500 MHz**": f"{CHIPS['dynax-' + size].mm2}",
        }

    small, large = figures("s"), figures("l")
    yield "", "DynaX-S", "DynaX-L"
    yield from ((name, small[name], large[name]) for name in small)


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


TABLES = {table.__name__: table for table in (claims, energy, processor, cells, adapted)}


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
