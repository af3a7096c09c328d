"""Simulated designs, by latency and energy."""

import textwrap
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...sim import Result, conditions, front, front_measures, multipliers

MAX_LABELS = 16


def _literal(text: str) -> str:
    return text.replace("$", r"\$")


def _label(result: Result, between: str) -> str:
    return f"{_literal(result['design'])}{between}{multipliers(result)} multipliers"


def _figure(results: Sequence[Result], width: float, height: float) -> Figure:
    """With a note of what the results were measured on."""
    lines = [*conditions(results[0]).splitlines(), "Multipliers: those that execute + predict"]
    note = "\n".join(textwrap.fill(line, int(14 * width)) for line in lines)
    figure = Figure(figsize=(width, height + 0.16 * note.count("\n")), layout="constrained")
    figure.supxlabel(note, x=0.01, ha="left", fontsize="small", parse_math=False)
    return figure


def _stack(axes: Axes, parts: Sequence[dict[str, float]], label: str, colours: str) -> None:
    starts = [0.0] * len(parts)
    names = dict.fromkeys(name for part in parts for name in part)
    for index, name in enumerate(names):
        widths = [part.get(name, 0.0) for part in parts]
        if any(widths):
            colour = matplotlib.colormaps[colours](index)
            axes.barh(range(len(parts)), widths, left=starts, label=name, color=colour)
        starts = [start + width for start, width in zip(starts, widths, strict=True)]
    for row, total in enumerate(starts):
        axes.text(total, row, f" {total:,.0f}" if total >= 100 else f" {total:.3g}", va="center")
    axes.set(xlabel=label, xlim=(0, 1.18 * max(starts)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, columnspacing=1)


def _time_by_cause(result: Result) -> dict[str, float]:
    cycles = {"busy": result["busy"], **result["stalls"]}
    return {name: result["latency_us"] * n / sum(cycles.values()) for name, n in cycles.items()}


def draw_bars(results: Sequence[Result]) -> Figure:
    """Each design's latency by what its arrays were doing, and its energy by unit."""
    figure = _figure(results, 11, 2 + 0.48 * len(results))
    time, energy = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    energy.sharey(time)
    energy.tick_params(labelleft=False)
    causes = [_time_by_cause(result) for result in results]
    _stack(time, causes, "latency (µs): arrays busy, or waiting for…", "tab10")
    _stack(energy, [result["energy_by_unit_uj"] for result in results], "energy (µJ)", "Set3")
    time.set_yticks(range(len(results)), [_label(result, "\n") for result in results])
    time.invert_yaxis()
    return figure


def draw_front(results: Sequence[Result]) -> Figure:
    """Latency against energy. The designs that no other beats are numbered and named."""
    figure = _figure(results, 11, 5)
    axes = figure.add_subplot()
    best = front(results)

    def place(chosen: Sequence[Result]) -> tuple[list[float], list[float]]:
        return [r["latency_us"] for r in chosen], [r["energy_uj"] for r in chosen]

    axes.scatter(*place(results), color="0.7", label="beaten")
    # With error as a third measure, the front is no staircase in these two.
    errors = "output_error" in results[0]
    label = f"front in {front_measures(results)}"
    axes.step(*place(best), "o" if errors else "o-", where="post", label=label)
    for number, result in enumerate(best[:: -(-len(best) // MAX_LABELS)], 1):
        point = (result["latency_us"], result["energy_uj"])
        axes.annotate(str(number), point, xytext=(-10, -11), textcoords="offset points")
        error = f", {result['output_error']['against_dense']:.1%} error" if errors else ""
        axes.plot([], [], " ", label=f"{number}  {_label(result, ', ')}{error}")
    axes.set(xlabel="latency (µs)", ylabel="energy (µJ)")
    axes.margins(0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure
