"""`dynattn tune`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from ..._formats.profiles import write_profile
from .common import (
    DEFAULT_MODEL,
    Dtype,
    Json,
    Length,
    Method,
    Model,
    Settings,
    Threshold,
    console,
    method_options,
    showing_progress,
)
from .data import (
    Columns,
    Data,
    ImageSize,
    Skip,
    TaskName,
    column_names,
    count_option,
    describe_data,
)
from .outputs import guard_outputs

_USUAL_TOKENS, _USUAL_EXAMPLES = 8192, 256


def parse_loss(text: str) -> float:
    """A bare 1 could mean 1% or everything, so a fraction must be below a half."""
    number = text.strip().removesuffix("%")
    try:
        loss = float(number) / (100 if "%" in text else 1)
    except ValueError:
        loss = 0
    if not 0 < loss < 0.5:
        raise ValueError(f"--max-loss {text} must be above 0 and below 50%, as in 1% or 0.01")
    return loss


def print_trials(tuned: dict[str, Any]) -> None:
    table = Table("trial", "sparsity", "measured loss", "expected loss", "", box=box.SIMPLE)
    for number, trial in enumerate(tuned["trials"], 1):
        chosen = all(tuned[name] == value for name, value in trial.items())
        losses = (f"{trial[name]:+.2%}" for name in ("measured_loss", "expected_loss"))
        table.add_row(str(number), f"{trial['sparsity']:.1%}", *losses, "chosen" * chosen)
    console().print(describe_data(tuned))
    console().print(table)


def command(
    model: Model = DEFAULT_MODEL,
    text: Data = None,
    max_loss: Annotated[str, typer.Option(help="The relative loss in quality to allow.")] = "1%",
    output: Annotated[Path, typer.Option(help="The profile to write.")] = Path("profile.json"),
    minutes: Annotated[float, typer.Option(min=0, help="The time budget, by the clock.")] = 10,
    trials: Annotated[int, typer.Option(min=1, help="The most runs of the whole task.")] = 6,
    length: Length = None,
    windows: Annotated[
        int | None, count_option(f"{_USUAL_TOKENS} tokens, {_USUAL_EXAMPLES} examples")
    ] = None,
    skip: Skip = 0,
    task: TaskName = None,
    columns: Columns = None,
    image_size: ImageSize = None,
    method: Method = None,
    threshold: Threshold = None,
    settings: Settings = None,
    dtype: Annotated[Dtype, typer.Option(help="The model's number type.")] = Dtype.f32,
    as_json: Json = False,
) -> None:
    """Find each head's tolerance on validation data, and write a profile for enable and eval.

    When time or trials run out, the sparsest trial within the limit is written, if there is one.

    For tile, each head's factor multiplies a tolerance of 0.15, or the --threshold if you give one.
    For xm, unless you --set the paper's settings, X may be any power of two up to M, with
    thresholds a factor of 3 apart, and the 6-bit predictor prunes no query element.

    For an encoder the limit holds the pooled and the mean token cosine, but not the worst token's.
    """
    loss, options = parse_loss(max_loss), method_options(method, threshold, settings)
    if not minutes > 0:
        raise ValueError("--minutes must be above 0")
    guard_outputs([("--output", output, ())], [text], model)
    with showing_progress("Tuning") as progress:
        from ..tasks.evaluate import load_task
        from ..tasks.task import Source
        from ..tuning.search import Limits, starting_options, tune

        options = starting_options(options)
        usual = {"usual_tokens": _USUAL_TOKENS, "usual_examples": _USUAL_EXAMPLES}
        source = Source(text, length, windows, skip, column_names(columns), image_size, **usual)
        work, heading = load_task(model, task, source)
        loaded = work.load_model(model, dtype.torch_name)
        profile = tune(model, loaded, work, options, Limits(loss, minutes, trials), progress)
    profile = replace(profile, tuned=heading | {"dtype": dtype.torch_name} | profile.tuned)
    write_profile(profile, output)
    if as_json:
        print(json.dumps(profile.tuned | {"options": profile.options}, indent=2))
    else:
        print_trials(profile.tuned)
        print(
            f"Wrote {output}. Check it on other data: dynattn eval {model} --profile {output} ..."
        )
