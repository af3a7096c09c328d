"""The manual's tables and plots, made from the results that figures.py stores.

A table stands in its page between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from measurements import GROUPS, MODULES, Result

Results = dict[str, dict[str, Result]]  # by group and name
Rows = Iterator[tuple[str, ...]]  # the header first
OURS = " with dynattn"
ROW_COLUMNS = ("Row error", "Rows over the tolerance", "Worst row, in tolerances")


def in_order(results: Results, group: str) -> list[tuple[str, Result]]:
    return [(name, results[group][name]) for name in GROUPS[group][1]]


def cpu_of(results: Results, *groups: str) -> str:
    cpus = {found["cpu"] for group in groups for found in results[group].values()}
    if len(cpus) > 1:
        raise SystemExit(f"'{groups[0]}' mixes CPUs; measure all of {', '.join(groups)} on one")
    return cpus.pop()


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1.995 else 1}f}\N{MULTIPLICATION SIGN}"


def gain(found: Result, over: str, of: str = "default") -> float:
    return found[over]["nanoseconds"] / found[of]["nanoseconds"]


def prefill_table(results: Results) -> Rows:
    yield (
        *("Activations, prompt", "Density", "Row error", "Gain over ik_llama.cpp"),
        *("Over our dense kernel", "Over 0.1.0", "Row error of 0.1.0"),
    )
    for name, found in in_order(results, "prefill"):
        yield (
            *(name, f"{found['default']['density']:.1%}", f"{found['default']['error']:.1%}"),
            f"**{times(gain(found, 'ggml'))}**",
            *(times(gain(found, over)) for over in ("dense", "baseline")),
            f"{found['baseline']['error']:.1%}",
        )


def instruction_set_table(results: Results) -> Rows:
    measured = in_order(results, "instruction sets")
    sets = measured[0][1]["sets"]
    yield "Activations, prompt", *(f"`{isa}`" for isa in sets)
    for name, found in measured:
        yield name, *(times(gain(found, "ggml", isa)) for isa in sets)


def step_table(results: Results) -> Rows:
    yield (
        *("Activations, keys", "One read, µs", "Step, µs", "Density"),
        *("Gain over ik_llama.cpp", "In its worst layer", "Over 0.1.0"),
    )
    for name, found in in_order(results, "steps"):
        ours, checked = found["reported"], found["checked"]
        yield (
            *(name, f"{1e6 * found['one_read_seconds']:,.0f}", f"{1e6 * ours['seconds']:,.0f}"),
            f"{ours['density']:.1%}",
            *(
                f"{times(ours[key])} ({times(checked[key])})"
                for key in ("over_ggml", "worst_layer_over_ggml", "over_baseline")
            ),
        )


def step_error_table(results: Results) -> Rows:
    yield (
        *("Activations, keys", "Row error", "As `stats.error` states it", "Worst row"),
        *("0.1.0: row error", "0.1.0: worst row"),
    )
    for name in ("SmolLM2-135M, 4K", "granite-4.0-350m, 32K", "SmolLM3-3B, 16K"):
        ours, old = (results["steps"][name][who] for who in ("reported", "baseline"))
        errors = [ours[key] for key in ("error", "stated_error", "worst_error")]
        yield name, *(f"{x:.1%}" for x in (*errors, old["error"], old["worst_error"]))


def rows_of(found: Result) -> tuple[str, ...]:
    return f"{found['error']:.1%}", f"{found['rows_over']:.2%}", f"{found['worst_row']:.1f}"


def language_table(results: Results) -> Rows:
    yield "Model, text", "Density", "KL", "Perplexity", *ROW_COLUMNS, "0.1.0: density", "0.1.0: KL"
    for name, found in in_order(results, "quality"):
        ours, old = found["default"], found["baseline"]
        if "kl" in ours:
            yield (
                *(name, f"{ours['density']:.1%}", f"{ours['kl']:.5f}"),
                "" if "layers" in name else f"{ours['perplexity']:+.2%}",
                *(*rows_of(ours), f"{old['density']:.1%}", f"{old['kl']:.5f}"),
            )


def by_tolerance(found: Result, default: float) -> list[tuple[str, Result]]:
    tried = {float(name): (name, x) for name, x in found.items() if name[0].isdigit()}
    tried[default] = f"{default} (the default)", found["default"]
    return [row for _, row in sorted(tried.items())]


def tolerance_table(results: Results) -> Rows:
    yield "Tolerance", "Density", "KL", *ROW_COLUMNS
    for label, x in by_tolerance(results["quality"]["SmolLM2-135M, prose"], 0.15):
        yield label, f"{x['density']:.1%}", f"{x['kl']:.5f}", *rows_of(x)


def encoder_table(results: Results) -> Rows:
    yield "Tolerance", "Density", "Mean cosine", "Worst cosine", *ROW_COLUMNS
    found = results["quality"]["dinov2-small, photograph"]
    for label, x in [*by_tolerance(found, 0.02), ("0.1.0's default", found["baseline"])]:
        cosines = f"{x['mean_cosine']:.6f}", f"{x['worst_cosine']:.4f}"
        yield label, f"{x['density']:.1%}", *cosines, *rows_of(x)


def long_context_table(results: Results) -> Rows:
    yield (
        "Questions",
        "Answered in",
        "Count",
        "Dense",
        "Sparse",
        "Difference in points, 95% interval",
    )
    for x in results["long context"]["granite-4.0-350m"]["scores"]:
        yield (
            *(x["kind"], x["mode"], str(x["questions"]), f"{x['dense']:.1%}", f"{x['sparse']:.1%}"),
            " to ".join(f"{100 * end:+.1f}" for end in x["interval"]),
        )


def against_stock(found: Result) -> Iterator[tuple[Result, dict[str, float]]]:
    """Each of our speeds in a host, and for each phase the best of that host's own ways to run."""
    ours = [x for x in found["speeds"] if x["name"].endswith(OURS)]
    for x in sorted(ours, key=lambda x: x["name"], reverse=True):
        place = x["name"].removesuffix(OURS), x["depth"], x["batch"]
        stock = [
            y for y in found["speeds"] if (y["name"].split(",")[0], y["depth"], y["batch"]) == place
        ]
        best = {phase: max(y[phase] for y in stock) for phase in ("prefill", "decoding")}
        yield x | {"host": place[0]}, best


def host_table(results: Results, group: str) -> Rows:
    yield (
        *("Model", "Host", "Depth", "New tokens"),
        *("Prefill: stock", "dynattn", "Gain", "Decoding: stock", "dynattn", "Gain"),
    )
    for name, found in in_order(results, group):
        speeds = list(against_stock(found))
        for x, best in speeds:
            if group == "turns" or x["depth"] in (512, 16384, speeds[-1][0]["depth"]):
                cells = [name.split(",")[0], x["host"], f"{x['depth']:,}", f"{x['batch']:,}"]
                for phase, stock in best.items():
                    cells += [f"{stock:,.1f}", f"{x[phase]:,.1f}", f"**{times(x[phase] / stock)}**"]
                yield tuple(cells)


def host_quality_table(results: Results) -> Rows:
    yield (
        *("Model and host", "Tokens", "KL", "KL at a tolerance of 0", "Same likeliest token"),
        *("Perplexity: stock", "dynattn"),
    )
    for name, x in in_order(results, "hosts' quality"):
        yield (
            *(name, f"{x['length']:,}", f"{x['kl_divergence']:.4f}", f"{x['exact_kl']:.4f}"),
            f"{x['same_top_token']:.1%}",
            *(f"{x[key]:.2f}" for key in ("stock_perplexity", "perplexity")),
        )


def headline_table(results: Results) -> Rows:
    yield "Model", "Engine", "Tokens already in the context", "Prefill", "Decoding", "KL"
    for name, quality in in_order(results, "hosts' quality"):
        model, host = name.split(" in ")
        speeds = [
            pair for pair in against_stock(results["depth"][model]) if pair[0]["host"] == host
        ]
        x, best = speeds[-1]
        yield (
            *(model, host, f"{x['depth']:,}"),
            *(f"**{times(x[phase] / stock)}**" for phase, stock in best.items()),
            f"{quality['kl_divergence']:.4f} at {quality['length']:,} tokens",
        )


def xattention_table(results: Results) -> Rows:
    yield "Engine", "Tokens a second", "Perplexity, against that engine's dense attention"
    for x in results["xattention"]["SmolLM2-135M"]["speeds"]:
        change = f"{x['perplexity_change']:+.2%}" if "perplexity_change" in x else ""
        yield x["name"], f"{x['tokens_a_second']:,.0f}", change


def module_table(results: Results) -> Rows:
    yield "Name", "Model", "Exact `dense`", "Default", "Density", "Mean error", "Worst error"
    for name, x in in_order(results, "modules"):
        yield (
            *(f"`{name}`", MODULES[name], times(x["dense_gain"]), f"**{times(x['gain'])}**"),
            f"{x['density']:.0%}" if x["density"] else "left to PyTorch",
            *(f"{x[key]:.2%}" for key in ("mean_error", "worst_error")),
        )


def batching_table(results: Results) -> Rows:
    labels = {
        "sdpa-alone": "SDPA, one request at a time",
        "sdpa-generate": "SDPA, one batch in `generate`",
        "dynattn-batching": "dynattn in `generate_batch`",
    }
    yield "Attention", "Tokens a second, prompts included", "In decoding", "Density", "Same tokens"
    speeds = {x["name"]: x for x in results["batching"]["SmolLM2-135M"]["speeds"]}
    for name, label in labels.items():
        x = speeds[name]
        rates = f"{x['tokens_a_second']:.0f}", f"{x['decoding']:.1f}"
        yield label, *rates, f"{x['density']:.0%}", f"{x['same_tokens']:.0%}"


# By name: a table, and the groups whose speeds it shows. Those must all be from one CPU.
TABLES: dict[str, tuple[Callable[[Results], Rows], list[str]]] = {
    "headline": (headline_table, ["depth"]),
    "prefill": (prefill_table, ["prefill"]),
    "instruction sets": (instruction_set_table, ["instruction sets"]),
    "xattention": (xattention_table, ["xattention"]),
    "steps": (step_table, ["steps"]),
    "steps' errors": (step_error_table, []),
    "language models": (language_table, []),
    "tolerances": (tolerance_table, []),
    "encoder": (encoder_table, []),
    "long context": (long_context_table, []),
    "depth": (lambda results: host_table(results, "depth"), ["depth"]),
    "turns": (lambda results: host_table(results, "turns"), ["turns"]),
    "hosts' quality": (host_quality_table, []),
    "modules": (module_table, ["modules"]),
    "batching": (batching_table, ["batching"]),
}


def with_tables(page: str, results: Results) -> str:
    def table(match: re.Match[str]) -> str:
        make_rows, timed = TABLES[match[1]]
        header, *rows = make_rows(results)
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
        if timed:
            lines += ["", f"The CPU is an {cpu_of(results, *timed)}, with two threads."]
        return "\n".join([f"<!-- {match[1]} -->", *lines, "<!-- end -->"])

    return re.sub(rf"<!-- ({'|'.join(TABLES)}) -->\n.*?<!-- end -->", table, page, flags=re.DOTALL)


def draw_prefill(results: Results) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    lines: dict[str, dict[int, float]] = {}
    for name, found in in_order(results, "prefill"):
        model, length = name.split(", ")
        lines.setdefault(model, {})[int(length[:-1])] = gain(found, "ggml")
    for model, points in lines.items():
        axes.plot(list(points), list(points.values()), "o-", label=model)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xticks([2**n for n in range(6)], [f"{2**n}K" for n in range(6)])
    axes.set(xlabel="Tokens in the prompt", ylabel="Speed, against ik_llama.cpp", ylim=0)
    axes.set_title("Prefill attention at the default tolerance")
    axes.legend()
    return figure


def draw_plots(results: Results, folder: Path) -> None:
    from dynattn._tool.pictures import save
    from dynattn._tool.pictures.depth import draw_depth

    speeds = [x for _, found in in_order(results, "depth") for x in found["speeds"]]
    save(draw_depth(speeds, f"{cpu_of(results, 'depth')}, 2 threads"), folder / "depth.png")
    save(draw_prefill(results), folder / "speed.png")
