"""`dynattn forecast`."""

import json
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from . import gguf
from .common import (
    DEFAULT_MODEL,
    Dtype,
    Json,
    Length,
    Model,
    Text,
    Tolerance,
    console,
    method_options,
    showing_progress,
)

_CLEAR_GAIN, _SOME_GAIN = 1.25, 1.1


def verdict(report: dict[str, Any]) -> str:
    prefill = report["forecast"]["prefill"]
    if prefill["speedup"] >= _CLEAR_GAIN:
        return "Yes"
    if report["measured_length"] < report["length"] and prefill["ceiling"] >= _CLEAR_GAIN:
        return "Probably"
    return "A little" if prefill["speedup"] >= _SOME_GAIN else "No"


def print_forecast(report: dict[str, Any]) -> None:
    headers = ("attention's\nshare", "attention's\nspeed", "model's\nspeed", "ceiling")
    table = Table("", "tokens", "", *headers, box=box.SIMPLE, padding=(0, 1, 0, 0))
    for column in table.columns[3:]:
        column.justify = "right"
    parts = [("measured", "measured", report["measured_length"])]
    extrapolates = report["measured_length"] < report["length"]
    parts += [("forecast", "extrapolated", report["length"])] * extrapolates
    for part, label, length in parts:
        for phase, x in report[part].items():
            speeds = (f"{x[name]:.2f}x" for name in ("attention_speedup", "speedup", "ceiling"))
            table.add_row(label, str(length), phase, f"{x['attention_share']:.0%}", *speeds)
    out, prefill = console(), report["forecast"]["prefill"]
    out.print("{model}, {dtype}, against its own attention ({baseline})".format_map(report))
    out.print(table)
    out.print(
        f"{report['verdict']}: attention takes {prefill['attention_share']:.0%} of a prefill of "
        f"{report['length']} tokens, which should run {prefill['speedup']:.2f}x as fast."
    )
    out.print("The ceiling is the model's speed if attention took no time.")
    if extrapolates:
        out.print(
            "Extrapolated: attention's time grows with its scores, and the rest with the tokens. "
            "Its speed-up is held as measured, though it usually rises; --seconds measures longer."
        )
    out.print("Each is one run, and quality was not measured: dynattn eval does that.")
    out.print("{cpu}, {isa}, threads: {threads}".format_map(report))


def command(
    context: typer.Context,
    model: Model = DEFAULT_MODEL,
    length: Length = None,
    text: Text = None,
    seconds: Annotated[
        float, typer.Option(help="The time to spend measuring, once the model has loaded.")
    ] = 45,
    tolerance: Tolerance = None,
    dtype: Annotated[Dtype, typer.Option(help="The model's number type.")] = Dtype.f32,
    as_json: Json = False,
    host: gguf.HostFolder = None,
    host_arguments: gguf.HostArguments = None,
    plot: gguf.Plot = None,
) -> None:
    """Say in about a minute whether dynattn will speed up a model at a length.

    MODEL may also be a .gguf file, which is timed in your own llama.cpp.
    """
    if not seconds > 0:
        raise ValueError("--seconds must be above 0")
    if gguf.takes(context):
        return gguf.forecast(context.params)
    options = method_options(None, None, None, tolerance)
    with showing_progress("Timing") as progress:
        from ..tasks.evaluate import check_settings
        from ..tasks.forecast import forecast

        check_settings([options])
        report = forecast(model, text, length, dtype.torch_name, options, seconds, progress)
    report["verdict"] = verdict(report)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_forecast(report)
