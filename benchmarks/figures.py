"""Measures the figures of docs/performance.md and docs/accuracy.md, and rewrites their tables.

Each result is stored in results/figures.json as soon as it is known, with its CPU. The tables,
which stand between `<!-- NAME -->` and `<!-- end -->`, and the plot are made from that file alone.
"""

import argparse
import json
import re
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dynattn._formats.files import write_text
from dynattn._measure import cpu_name

HERE = Path(__file__).resolve().parent
RESULTS, DOCS = HERE / "results" / "figures.json", HERE.parent / "docs"
SMOL, SMOL_360, SMOL3 = (f"HuggingFaceTB/SmolLM{x}" for x in ("2-135M", "2-360M", "3-3B"))
GRANITE, DINO = "ibm-granite/granite-4.0-350m", "facebook/dinov2-small"
CAPTURES = {
    SMOL: "--length 8192 --every 5",
    GRANITE: "--length 32768 --layers 6 --every 2",
    SMOL3: "--length 16384 --layers 4",
}
# By name: a model, and the arguments of prefill.py or quality.py.
SPEEDS = {
    **{f"SmolLM2-135M, {n}K": (SMOL, f"--length {1024 * n}") for n in (1, 2, 4, 8)},
    **{f"granite-4.0-350m, {n}K": (GRANITE, f"--length {1024 * n}") for n in (2, 8, 16, 32)},
    **{f"SmolLM3-3B, {n}K": (SMOL3, f"--length {1024 * n}") for n in (2, 8, 16)},
    "latent attention, 16K": (SMOL3, "--length 16384 --latent 20 --every 2"),
}
QUALITIES = {
    "SmolLM2-135M, prose": (SMOL, "--tolerances 0.05 0.3"),
    "SmolLM2-135M, code": (SMOL, ""),
    "granite-4.0-350m, prose": (GRANITE, ""),
    "granite-4.0-350m, code": (GRANITE, ""),
    "SmolLM3-3B's first four layers, prose": (SMOL3, "--layers 4"),
    "SmolLM3-3B's first four layers, code": (SMOL3, "--layers 4"),
    "SmolLM2-360M, prose": (SMOL_360, ""),
    "dinov2-small, photograph": (DINO, "--length 672 --tolerances 0.03 0.05 0.15"),
}
Rows = Iterator[tuple[str, ...]]


def measure_speed(name: str, a: argparse.Namespace) -> dict[str, Any]:
    import prefill

    model, arguments = SPEEDS[name]
    capture = a.captures / f"{Path(model).name}.safetensors"
    if not capture.exists():
        a.captures.mkdir(parents=True, exist_ok=True)
        command = ["dynattn", "capture", model, "--text", a.prose, "--output", capture]
        subprocess.run([*command, *CAPTURES[model].split()], check=True)
    peers = ["--baseline", a.baseline, "--ggml", a.ggml]
    return prefill.measure(prefill.parse([str(capture), *arguments.split(), *peers]))


def measure_quality(name: str, a: argparse.Namespace) -> dict[str, Any]:
    import quality

    model, arguments = QUALITIES[name]
    code = Path(sysconfig.get_path("stdlib"), "argparse.py")
    source = {"prose": a.prose, "code": code, "photograph": a.photograph}[name.split(", ")[1]]
    given = [model, str(source), "--baseline", a.baseline, *arguments.split()]
    return quality.measure(quality.parse(given))


def gain(result: dict[str, Any], over: str) -> float:
    return result[over]["nanoseconds"] / result["default"]["nanoseconds"]


def speed_table(results: dict[str, Any]) -> Rows:
    yield (
        *("Activations, prompt", "Density", "Row error", "Gain over ik_llama.cpp"),
        *("Over our dense kernel", "Over 0.1.0", "Row error of 0.1.0"),
    )
    for name in filter(results.get, SPEEDS):
        found = results[name]
        yield (
            *(name, f"{found['default']['density']:.1%}", f"{found['default']['error']:.1%}"),
            f"**{gain(found, 'ggml'):.1f}\N{MULTIPLICATION SIGN}**",
            f"{gain(found, 'dense'):.1f}\N{MULTIPLICATION SIGN}",
            f"{gain(found, 'baseline'):.2f}\N{MULTIPLICATION SIGN}",
            f"{found['baseline']['error']:.1%}",
        )


def rows_of(found: dict[str, float]) -> tuple[str, ...]:
    return f"{found['error']:.1%}", f"{found['rows_over']:.2%}", f"{found['worst_row']:.1f}"


ROW_COLUMNS = ("Row error", "Rows over the tolerance", "Worst row, in tolerances")


def language_table(results: dict[str, Any]) -> Rows:
    yield "Model, text", "Density", "KL", "Perplexity", *ROW_COLUMNS, "0.1.0: density", "0.1.0: KL"
    for name in filter(results.get, QUALITIES):
        ours, old = results[name]["default"], results[name]["baseline"]
        if "kl" in ours:
            yield (
                *(name, f"{ours['density']:.1%}", f"{ours['kl']:.5f}"),
                "" if "layers" in name else f"{ours['perplexity']:+.2%}",
                *(*rows_of(ours), f"{old['density']:.1%}", f"{old['kl']:.5f}"),
            )


def by_tolerance(found: dict[str, Any], default: float) -> list[tuple[str, dict[str, float]]]:
    tried = {float(name): (name, x) for name, x in found.items() if name[0].isdigit()}
    tried[default] = f"{default} (the default)", found["default"]
    return [row for _, row in sorted(tried.items())]


def tolerance_table(results: dict[str, Any]) -> Rows:
    yield "Tolerance", "Density", "KL", *ROW_COLUMNS
    for label, x in by_tolerance(results["SmolLM2-135M, prose"], 0.15):
        yield label, f"{x['density']:.1%}", f"{x['kl']:.5f}", *rows_of(x)


def encoder_table(results: dict[str, Any]) -> Rows:
    yield "Tolerance", "Density", "Mean cosine", "Worst cosine", *ROW_COLUMNS
    found = results["dinov2-small, photograph"]
    for label, x in [*by_tolerance(found, 0.02), ("0.1.0's default", found["baseline"])]:
        cosines = f"{x['mean_cosine']:.6f}", f"{x['worst_cosine']:.4f}"
        yield label, f"{x['density']:.1%}", *cosines, *rows_of(x)


TABLES: dict[str, Callable[[dict[str, Any]], Rows]] = {
    "speed": speed_table,
    "language models": language_table,
    "tolerances": tolerance_table,
    "encoder": encoder_table,
}


def with_tables(page: str, results: dict[str, Any]) -> str:
    def table(match: re.Match[str]) -> str:
        header, *rows = TABLES[match[1]](results)
        lines = (f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
        return f"<!-- {match[1]} -->\n{''.join(lines)}<!-- end -->"

    return re.sub(rf"<!-- ({'|'.join(TABLES)}) -->\n.*?<!-- end -->", table, page, flags=re.DOTALL)


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    lines: dict[str, dict[int, float]] = {}
    for name in filter(results.get, SPEEDS):
        model, length = name.split(", ")
        lines.setdefault(model, {})[int(length[:-1])] = gain(results[name], "ggml")
    for model, points in lines.items():
        axes.plot(list(points), list(points.values()), "o-", label=model)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xticks([2**n for n in range(6)], [f"{2**n}K" for n in range(6)])
    axes.set(xlabel="Tokens in the prompt", ylabel="Speed, against ik_llama.cpp", ylim=0)
    axes.set_title("Prefill attention at the default tolerance")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="measure only the results whose names hold one of these")
    add("--prose", type=Path, help="WikiText-2's wiki.test.raw")
    add("--photograph", type=Path)
    add("--baseline", help="release 0.1.0's libdynattn.so")
    add("--ggml", help="ik_llama.cpp's libggml.so")
    add("--captures", type=Path, default=Path("build/captures"), help="where they are kept")
    add("--pages-only", action="store_true", help="measure nothing")
    a = parser.parse_args()
    if not (a.pages_only or (a.prose and a.photograph and a.baseline and a.ggml)):
        parser.error("measuring needs --prose, --photograph, --baseline and --ggml")
    known = [*SPEEDS, *QUALITIES]
    wanted = [x for x in known if any(part in x for part in a.names or [""])]
    if not wanted:
        parser.error(f"the results' names are {'; '.join(known)}")
    for name in () if a.pages_only else wanted:
        found = (measure_speed if name in SPEEDS else measure_quality)(name, a)
        results = json.loads(RESULTS.read_text()) | {name: found | {"cpu": cpu_name()}}
        write_text(RESULTS, json.dumps(results, indent=1, sort_keys=True) + "\n")
        print(f"Measured {name}", flush=True)
    results = json.loads(RESULTS.read_text())
    for page in (DOCS / "performance.md", DOCS / "accuracy.md"):
        write_text(page, with_tables(page.read_text(encoding="utf-8"), results))
    plot(results, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
