"""`dynattn bench`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from ..._formats.captures import read_capture
from ..._formats.files import PICTURE_SUFFIXES, write_text
from .common import (
    Dtype,
    Json,
    Method,
    Settings,
    Threshold,
    Tolerance,
    console,
    method_options,
    showing_progress,
)
from .outputs import guard_outputs


class Inputs(StrEnum):
    real = "real"
    wide = "wide"
    flat = "flat"


def _print_case(case: dict[str, Any]) -> None:
    headers = ("", "ms", "spread", "speed", "error", "density", "of peak")
    table = Table(*headers, box=box.SIMPLE)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, result in case["contenders"].items():
        table.add_row(
            name,
            f"{1e3 * result['seconds']:.3f}",
            f"{(result['slowest'] - result['fastest']) / result['seconds']:.0%}",
            f"{result['speedup']:.2f}x",
            f"{result['error']:.1e}",
            f"{result['density']:.1%}",
            f"{result['share_of_peak']:.0%}",
        )
    out = console()
    out.print("{length} tokens, {work}, {dtype}, threads: {threads}, {inputs}".format_map(case))
    out.print(table)
    stages = ", ".join(f"{stage} {share:.0%}" for stage, share in case["stage_shares"].items())
    out.print(f"  {stages}; workspace {case['workspace_bytes'] / 2**20:.1f} MiB\n")


def command(
    capture: Annotated[Path, typer.Argument(help="A file from `dynattn capture`.")],
    length: Annotated[
        list[int] | None,
        typer.Option(
            min=2,
            max=1 << 20,
            help="Repeatable. Past the capture's own, the capture is repeated.",
            show_default="128, 256, ... up to the capture's",
        ),
    ] = None,
    dtype: Annotated[
        list[Dtype] | None, typer.Option(help="Repeatable.", show_default="f32 and bf16")
    ] = None,
    threads: Annotated[
        list[int] | None, typer.Option(min=1, help="Repeatable.", show_default="1 and all")
    ] = None,
    inputs: Annotated[
        Inputs, typer.Option(help="wide doubles the head size; flat is random numbers.")
    ] = Inputs.real,
    decode: Annotated[bool, typer.Option("--decode", help="Time one decoding step.")] = False,
    flex: Annotated[
        bool, typer.Option(help="Also race FlexAttention, which needs a C++ compiler.")
    ] = True,
    rounds: Annotated[int, typer.Option(min=1, help="Fewest interleaved rounds.")] = 3,
    method: Method = None,
    tolerance: Tolerance = None,
    threshold: Threshold = None,
    settings: Settings = None,
    output: Annotated[Path | None, typer.Option(help="Also write the JSON here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw a .png, .svg or .pdf here.")] = None,
    as_json: Json = False,
) -> None:
    """Time dynattn against PyTorch on the activations in a capture."""
    options = method_options(method, threshold, settings, tolerance)
    guard_outputs([("--output", output, ()), ("--plot", plot, PICTURE_SUFFIXES)], [capture])
    captured = read_capture(capture)
    with showing_progress("Benchmarking") as progress:
        from ..bench.suite import Plan, run_suite

        dtypes = [kind.torch_name for kind in dtype or (Dtype.f32, Dtype.bf16)]
        plan = Plan(length or [], dtypes, threads or [], inputs, decode, flex, rounds, options)
        report = run_suite(captured, plan, progress)
    if output:
        write_text(output, json.dumps(report, indent=2))
    if plot:
        from ..pictures import save
        from ..pictures.speed import draw_speed

        save(draw_speed(report), plot)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    for case in report["cases"]:
        _print_case(case)
    console().print("{model}, {layers} layers; {cpu}, {isa}; torch {torch}".format_map(report))
