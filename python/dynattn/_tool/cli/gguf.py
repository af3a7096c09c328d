"""What `dynattn forecast` and `dynattn eval` do with a GGUF file."""

import json
import os
import shlex
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from ..._formats.files import PICTURE_SUFFIXES, check_outputs
from ..._measure import cpu_name
from ..gguf.depth import BATCH, ROOM, depths_up_to, stock_and_sparse, timers
from ..gguf.host import Host, check_model, load_text
from ..gguf.quality import measure_quality
from .common import console, showing_progress

_PANEL = "For a .gguf model"
HostFolder = Annotated[
    Path | None,
    typer.Option(
        "--host",
        help="The folder of llama-server and llama-perplexity.",
        show_default="the PATH",
        rich_help_panel=_PANEL,
    ),
]
HostArguments = Annotated[
    str | None,
    typer.Option(
        "--host-args",
        help='The options with which you run the host, as in "-t 8 -ctk q8_0".',
        rich_help_panel=_PANEL,
    ),
]
Plot = Annotated[
    Path | None,
    typer.Option(help="Draw speed against depth in this PNG, SVG or PDF.", rich_help_panel=_PANEL),
]

_ONLY_FOR_GGUF = {"host", "host_arguments", "plot"}
_ALSO_FOR_GGUF = {"model", "text", "length", "windows", "seconds", "tolerance", "as_json"}
_DEFAULT_LENGTH = 8192


def takes(context: typer.Context) -> bool:
    """Whether the command's model is a GGUF file. Refuses the options that do not apply to it."""
    is_gguf = str(context.params["model"]).lower().endswith(".gguf")
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        is_given = source is not None and source.name != "DEFAULT"
        if is_given and option.name not in _ALSO_FOR_GGUF:
            if is_gguf and option.name not in _ONLY_FOR_GGUF:
                raise ValueError(f"{option.opts[0]} does not apply to a .gguf model")
            if not is_gguf and option.name in _ONLY_FOR_GGUF:
                raise ValueError(f"{option.opts[0]} applies only to a .gguf model")
    return is_gguf


def _read_common(given: dict[str, Any]) -> tuple[Host, Path, str]:
    model, folder = Path(given["model"]), given["host"] and Path(given["host"])
    check_model(model)
    arguments = shlex.split(given["host_arguments"] or "", posix=os.name == "posix")
    folder = folder.parent if folder and folder.is_file() else folder
    host = Host(folder, arguments, True, given["tolerance"])
    host.environment()  # checks the tolerance before anything starts
    return host, model, load_text(given["text"] and Path(given["text"]))


def _print_forecast(report: dict[str, Any]) -> None:
    sides = ("stock", "dynattn", "ratio")
    headers = [f"{phase}\n{side}" for phase in ("prefill", "decoding") for side in sides]
    table = Table("depth", *headers, box=box.SIMPLE)
    for column in table.columns:
        column.justify = "right"
    for stock, ours in zip(report["results"][::2], report["results"][1::2], strict=True):
        cells = [str(stock["depth"])]
        for x in ("prefill", "decoding"):
            cells += [f"{stock[x]:.1f}", f"{ours[x]:.1f}", f"{ours[x] / stock[x]:.2f}x"]
        table.add_row(*cells)
    out = console()
    out.print(f"{report['model']}: tokens a second, with `depth` tokens already in the context")
    out.print(table)
    if report["ran_out_of_time"]:
        out.print(f"Time ran out before {report['length']} tokens. Raise --seconds to go deeper.")
    out.print("Each figure is one run. To measure quality, use dynattn eval.")
    out.print(report["cpu"])


def forecast(given: dict[str, Any]) -> None:
    plot = given["plot"] and Path(given["plot"])
    check_outputs([("--plot", plot, PICTURE_SUFFIXES)], [given["model"], given["text"]])
    host, model, text = _read_common(given)
    length = given["length"] or _DEFAULT_LENGTH
    if length <= 2 * ROOM:
        raise ValueError(f"--length must be above {2 * ROOM} for a .gguf model")
    results: list[dict[str, Any]] = []
    with (
        showing_progress("Timing") as progress,
        tempfile.TemporaryDirectory() as folder,
        timers(stock_and_sparse(host), model, text, length, Path(folder)) as running,
    ):
        ours = running["dynattn"]
        if given["length"] and length > ours.context:
            raise ValueError(f"--length is {length}, but the model's limit is {ours.context}")
        length = min(length, ours.context)
        depths, batch = depths_up_to(length), min(BATCH, length - ROOM)
        ours.prompt(depths[-1] + batch + 1)  # fails now if the text is too short
        deadline = time.monotonic() + given["seconds"]
        for start, depth in zip([0, *depths], depths, strict=False):
            if results and time.monotonic() > deadline:
                break
            ours.fill(depth, start)
            for name, timer in running.items():
                speed = asdict(timer.time(depth, batch))
                results.append({"model": model.name, "name": name, "depth": depth, **speed})
            progress((depth + batch) / length)
    report: dict[str, Any] = {"model": model.name, "cpu": cpu_name(), "length": length}
    report |= {"ran_out_of_time": results[-1]["depth"] < depths[-1], "results": results}
    print(json.dumps(report, indent=2)) if given["as_json"] else _print_forecast(report)
    if plot:
        from ..pictures import save
        from ..pictures.depth import draw_depth

        save(draw_depth(results, report["cpu"]), plot)


def evaluate(given: dict[str, Any]) -> None:
    host, model, text = _read_common(given)
    length, windows = given["length"] or _DEFAULT_LENGTH // 2, given["windows"] or 1
    if length < 16:
        raise ValueError("--length must be at least 16 for a .gguf model")
    with showing_progress("Running stock and dynattn") as progress:
        figures = measure_quality(host, model, text, length, windows, progress)
    if given["as_json"]:
        heading = {"model": model.name, "length": length, "windows": windows}
        print(json.dumps(heading | figures, indent=2))
        return
    table = Table("", "stock", "dynattn", box=box.SIMPLE)
    table.add_row("perplexity", *(f"{figures[x]:.3f}" for x in ("stock_perplexity", "perplexity")))
    divergence = "{kl_divergence:.4f} ± {kl_standard_error:.4f}".format_map(figures)
    table.add_row("KL divergence from stock", "0", divergence)
    table.add_row("same likeliest token", "100%", f"{figures['same_top_token']:.1%}")
    out = console()
    out.print(f"{model.name}: the second half of {windows} x {length} tokens")
    out.print(table)
    out.print("To measure speed, use dynattn forecast.")
