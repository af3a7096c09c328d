"""Tokens a second against depth: a row of panels for each model, and a line for each way to run."""

from typing import Any

from matplotlib.figure import Figure

_TITLES = {"prefill": "Prefill (batches of 512)", "decoding": "Decoding"}


def _draw_panel(axes: Any, results: list[dict[str, Any]], phase: str) -> None:
    for name in dict.fromkeys(result["name"] for result in results):
        own = sorted((x["depth"], x[phase]) for x in results if x["name"] == name and x.get(phase))
        is_ours, is_ik = "dynattn" in name, name.startswith("ik_")
        style = "-" if is_ours else ":" if "," in name else "--"
        if own:
            axes.plot(
                *zip(*own, strict=True),
                style,
                color="tab:orange" if is_ik else "tab:blue",
                marker="o" if is_ours else ".",
                linewidth=2.2 if is_ours else 1.3,
                label=name,
            )
    axes.set_xlabel("tokens already in the context")
    axes.set_ylabel("tokens a second")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def draw_depth(results: list[dict[str, Any]], machine: str) -> Figure:
    """Each result has a model, a name, a depth, and a speed for each phase that was timed."""
    models = list(dict.fromkeys(result["model"] for result in results))
    figure = Figure(figsize=(12, 0.4 + 3.4 * len(models)), layout="constrained")
    for model, row in zip(models, figure.subplots(len(models), 2, squeeze=False), strict=True):
        for axes, (phase, title) in zip(row, _TITLES.items(), strict=True):
            _draw_panel(axes, [result for result in results if result["model"] == model], phase)
            axes.set_title(f"{model}: {title}", fontsize="medium", parse_math=False)
        row[-1].legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(machine, fontsize="medium", parse_math=False)
    return figure
