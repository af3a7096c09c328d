"""`dynattn eval`."""

import json
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from ._common import (
    DEFAULT_MODEL,
    Dtype,
    Json,
    Length,
    Method,
    Model,
    Settings,
    Text,
    Threshold,
    console,
    method_options,
    showing_progress,
)

_LABELS = {
    "kl_divergence": "KL divergence from dense",
    "attention_seconds": "attention time",
    "model_seconds": "whole-model time",
}


def _cells(name: str, dense: float | None, sparse: float) -> tuple[str, str, str]:
    if dense is None:
        return "n/a", f"{sparse:.3f}", ""
    if name.endswith("_seconds"):
        return f"{dense:.2f} s", f"{sparse:.2f} s", f"{dense / sparse:.2f}x the speed"
    if name == "perplexity":
        return f"{dense:.3f}", f"{sparse:.3f}", f"{sparse / dense - 1:+.2%}"
    if name == "kl_divergence":
        return "0", f"{sparse:.4f}", ""
    change = "" if name == "sparsity" else f"{100 * (sparse - dense):+.2f} points"
    return f"{dense:.1%}", f"{sparse:.1%}", change


def print_report(report: dict[str, Any]) -> None:
    table = Table("", f"dense ({report['baseline']})", report["method"], "change", box=box.SIMPLE)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, sparse in report["sparse"].items():
        label = _LABELS.get(name, name.replace("_", " "))
        table.add_row(label, *_cells(name, report["dense"][name], sparse))
    out = console()
    out.print("{model}, {task}, {windows} x {length} tokens, {dtype}".format_map(report))
    out.print(table)
    out.print("{cpu}, {isa}, threads: {threads}".format_map(report))


def command(
    model: Model = DEFAULT_MODEL,
    text: Text = None,
    length: Length = None,
    windows: Annotated[
        int | None, typer.Option(min=1, help="Windows to score.", show_default="1; 5 for passkey")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(help="perplexity, masked or passkey.", show_default="what the model suits"),
    ] = None,
    method: Method = None,
    threshold: Threshold = None,
    settings: Settings = None,
    dtype: Annotated[Dtype, typer.Option(help="The model's number type.")] = Dtype.f32,
    as_json: Json = False,
) -> None:
    """Run a model dense and sparse, and report the quality lost and the time saved."""
    options = method_options(method, threshold, settings)
    with showing_progress("Running dense and sparse") as progress:
        from ..tasks.evaluate import evaluate

        report = evaluate(model, task, text, length, windows, dtype.torch_name, options, progress)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
