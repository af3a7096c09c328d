"""`dynattn adapt`."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from ... import methods
from ..._formats.files import check_new_folder
from .common import (
    DEFAULT_MODEL,
    Json,
    Model,
    Settings,
    console,
    method_options,
    showing_progress,
)
from .data import Columns, Data, column_names
from .eval import LABELS, score_cells
from .outputs import guard_outputs

_USUAL_LENGTH = 512
_HELD_OUT_TOKENS = 16384  # of a text


def _fitting(options: dict[str, Any], ratio: float | None, random: bool) -> dict[str, Any] | None:
    if "predictors" in options:
        raise ValueError("--set predictors does not apply, since adapt fits its own")
    usual = "learned" if options["method"] == "dsa" else None
    if options.get("predictor", usual) != "learned":
        if random or ratio is not None:
            raise ValueError("--ratio and --random apply only to DSA's learned predictors")
        return None
    if ratio is not None and not 0 < ratio <= 1:
        raise ValueError(f"--ratio is {ratio}, but must be above 0 and at most 1")
    return {"random": random} | ({"ratio": ratio} if ratio else {})


def _print_report(report: dict[str, Any]) -> None:
    table = Table("", "dense", "before", "change", "after", "change", box=box.SIMPLE)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, dense in report["dense"].items():
        before, after = (score_cells(name, dense, report[x][name]) for x in ("before", "after"))
        table.add_row(LABELS.get(name, name.replace("_", " ")), *before, *after[1:])
    out = console()
    heading = "{model}, {task}, {method}, {steps} steps; scored on {held_out} held-out {unit}"
    out.print(heading.format_map(report), soft_wrap=True)
    out.print(table)
    if report["after"]["kl_divergence"] > report["before"]["kl_divergence"]:
        out.print("Training moved it further from dense: try a lower --rate, or more data.")
    flags = [word for name, path in report["load"].items() for word in (f"--{name}", path)]
    line = shlex.join(["dynattn", "eval", report["output"], *flags])
    out.print(f"Wrote {report['output']}; check it with: {line}", soft_wrap=True)


def command(
    model: Model = DEFAULT_MODEL,
    text: Data = None,
    output: Annotated[Path, typer.Option(help="The folder to make.")] = Path("adapted"),
    held_out: Annotated[
        Path | None,
        typer.Option(help="Data to score on.", show_default="the last eighth, up to 256 samples"),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="perplexity, masked, classification or qa.", show_default="what the model suits"
        ),
    ] = None,
    length: Annotated[
        int | None, typer.Option(min=2, help="Tokens in a window.", show_default="up to 512")
    ] = None,
    columns: Columns = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(methods())}.")] = "dsa",
    settings: Settings = None,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Training steps.")] = 100,
    tokens: Annotated[int, typer.Option(min=1, max=1 << 24, help="Tokens in a step.")] = 1024,
    rate: Annotated[
        float, typer.Option(help="The learning rate, relative to each tensor's root mean square.")
    ] = 1e-3,
    bf16: Annotated[
        bool, typer.Option("--bf16", help="Train with bf16 products: faster on CPUs with them.")
    ] = False,
    ratio: Annotated[
        float | None, typer.Option(help="The predictors' share of the width.", show_default="0.25")
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="Leave the predictors' projection random.")
    ] = False,
    resume: Annotated[
        Path | None,
        typer.Option(help="Keep a checkpoint in this file, and go on from it if it exists."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a model through sparse attention to give what it gave with dense attention.

    The dense model is the teacher, so labels are used only for the scores. The data is read as eval
    reads it.
    """
    options = method_options(method, None, settings)
    fitting = _fitting(options, ratio, random)
    if not 0 < rate <= 1:
        raise ValueError(f"--rate is {rate}, but must be above 0 and at most 1")
    check_new_folder("--output", output)
    guard_outputs([("--output", output, ()), ("--resume", resume, ())], [text, held_out], model)
    with showing_progress("Adapting") as progress:
        from ... import hf
        from ..adapting.course import TASKS, Course, adapt, hold_out
        from ..adapting.saving import PREDICTORS_NAME, PROFILE_NAME
        from ..tasks.evaluate import load_task, task_for
        from ..tasks.models import load_config
        from ..tasks.task import Source

        load = {"profile": str(output / PROFILE_NAME)}
        load |= {"predictors": str(output / PREDICTORS_NAME)} if fitting else {}
        hf.check_options(**options | {"predictors": load.get("predictors")})
        if (chosen := task_for(load_config(model), task)) not in TASKS:
            raise ValueError(f"adapt takes the tasks {', '.join(TASKS)}, and not {chosen}")

        def read(path: Path | None, most: int) -> Any:
            usual = {"usual_length": _USUAL_LENGTH, "usual_tokens": most}
            return load_task(
                model, task, Source(path, length, columns=column_names(columns), **usual)
            )

        work, heading = read(text, 2 * max(steps * tokens, _HELD_OUT_TOKENS))
        scored = read(held_out, _HELD_OUT_TOKENS)[0] if held_out else hold_out(work)
        course = Course(options, fitting, steps, tokens, rate, bf16)
        record = adapt(model, (work, scored), course, output, resume, progress)
    report = {name: heading[name] for name in ("model", "task", "unit", "metric")}
    report |= {"method": method, "held_out": len(scored.samples)} | record
    report |= {"output": str(output), "load": load}
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)
