"""Measures the manual's figures of speed and quality, and rewrites its tables and plots.

measurements.py lists what is measured. Each result is stored in results/figures.json as soon as it
is known, with its CPU, and tables.py makes the tables and plots from that file alone.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measurements import GGUFS, GROUPS
from tables import draw_plots, with_tables

from dynattn._formats.files import write_text
from dynattn._measure import cpu_name

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results" / "figures.json"
TOPICS = ("performance", "accuracy", "decoding", "llama", "models")
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{topic}.md" for topic in TOPICS)]
INPUTS = {
    "prose": "WikiText-2's wiki.test.raw",
    "photograph": "scikit-learn's china.jpg",
    "baseline": "release 0.1.0's libdynattn.so",
    "llama": "llama.cpp's build folder",
    "ik": "ik_llama.cpp's build folder",
    "ggufs": f"a folder that holds {', '.join(GGUFS.values())}",
}


def measure(wanted: list[tuple[str, str]], a: argparse.Namespace) -> None:
    """Each result gets a new process, so that none inherits another's threads or memory."""
    a.work.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for group, name in wanted:
            found = pool.submit(GROUPS[group][0], name, a).result()
            results = json.loads(RESULTS.read_text())
            results.setdefault(group, {})[name] = found | {"cpu": cpu_name()}
            write_text(RESULTS, json.dumps(results, indent=1, sort_keys=True) + "\n")
            print(f"Measured {group}: {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="measure only results whose 'group: name' starts like this")
    for name, meaning in INPUTS.items():
        add(f"--{name}", type=Path, help=meaning)
    add("--work", type=Path, default=Path("build/figures"), help="keeps captures and KV caches")
    add("--pages-only", action="store_true", help="measure nothing")
    a = parser.parse_args()
    known = {f"{group}: {x}": (group, x) for group, (_, names) in GROUPS.items() for x in names}
    for start in a.names:
        if a.pages_only or not any(label.startswith(start) for label in known):
            parser.error(f"nothing to measure for '{start}'; the groups are {', '.join(GROUPS)}")
    if not a.pages_only:
        for name, meaning in INPUTS.items():
            if not (vars(a)[name] and vars(a)[name].exists()):
                parser.error(f"--{name} must be {meaning}")
        measure([known[label] for label in known if label.startswith(tuple(a.names) or "")], a)
    results = json.loads(RESULTS.read_text())
    pages = {page: with_tables(page.read_text(encoding="utf-8"), results) for page in PAGES}
    for page, text in pages.items():
        write_text(page, text)
    draw_plots(results, ROOT / "docs" / "images")


if __name__ == "__main__":
    main()
