"""`dynattn show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ... import methods
from ..._formats.files import PICTURE_SUFFIXES
from ...sim import Design, Rule
from .common import (
    DEFAULT_MODEL,
    Method,
    Model,
    Settings,
    Threshold,
    Tolerance,
    method_options,
    showing_progress,
)
from .data import Columns, Data, ImageSize, Skip, TaskName, column_names
from .outputs import files_named, guard_outputs
from .sim_designs import DEFAULT_DESIGN, DESIGN_HELP, RULE_HELP, check_profiles, files_of, rule_of
from .sim_files import USUAL_LENGTH, activations_of

if TYPE_CHECKING:
    from ..._formats.captures import Capture
    from ..tasks.comparison import Progress
    from ..tasks.task import Source

_TEXT_TASKS = ("perplexity", "masked", "text-features", "classification", "qa")


def _load_design(name: str) -> Design:
    design = Design.load(name)
    if not design.parameters.get("block_scheduling"):
        raise ValueError(
            f"--design {name} has no block scheduler to draw; dynax-s, dynax-l, nm and sanger do"
        )
    return design


def _capture(model: str, task: str | None, source: "Source", progress: "Progress") -> "Capture":
    """What `dynattn sim` reads of a text or, if it could not read this input, the task's first
    sample. Attention is dense, so that no layer's input depends on the design."""
    from ..tasks.capture import capture, record
    from ..tasks.evaluate import load_task, task_for
    from ..tasks.models import load_config

    is_plain = not (task or source.skip or source.columns or source.image_size)
    if is_plain and task_for(load_config(model), None) in _TEXT_TASKS:
        return capture(model, source.path, source.length, 1, progress, usual_length=USUAL_LENGTH)
    work, _ = load_task(model, task, source)
    loaded = work.load_model(model)
    return record(
        model,
        loaded,
        lambda: work.run(loaded, work.prepare(loaded, work.samples[0])),
        1,
        0,
        lambda _: None,
    )


def command(
    model: Model = DEFAULT_MODEL,
    text: Data = None,
    layer: Annotated[
        int | None, typer.Option(min=0, help="Counted from 0.", show_default="the middle one")
    ] = None,
    head: Annotated[int, typer.Option(min=0, help="Counted from 0.")] = 0,
    output: Annotated[Path, typer.Option(help="The picture to write.")] = Path("show.png"),
    length: Annotated[
        int | None,
        typer.Option(min=2, help="Tokens in the window.", show_default=f"up to {USUAL_LENGTH}"),
    ] = None,
    skip: Skip = 0,
    task: TaskName = None,
    columns: Columns = None,
    image_size: ImageSize = None,
    profile: Annotated[Path | None, typer.Option(help="A profile from dynattn tune.")] = None,
    method: Method = None,
    tolerance: Tolerance = None,
    threshold: Threshold = None,
    settings: Settings = None,
    design: Annotated[
        str | None,
        typer.Option(
            help=f"{DESIGN_HELP} The picture then shows its blocks, and the very pattern that "
            "`dynattn sim` runs on it."
        ),
    ] = None,
    rule: Annotated[
        str | None, typer.Option(help=f"{RULE_HELP} The default design is {DEFAULT_DESIGN}.")
    ] = None,
) -> None:
    """Draw one head's attention, estimate, pattern and blocks, and the density of every head."""
    from ..pictures import save
    from ..pictures.head import draw_head

    options = method_options(method, threshold, settings, tolerance)
    options |= {"profile": str(profile)} if profile else {}
    if rule and options:
        raise ValueError("--rule takes the place of --method, --profile and their options")
    chip = _load_design(design or DEFAULT_DESIGN) if design or rule else None
    if chip and options and not (method or profile):  # they adjust the design's own rule
        options = chip.method_options() | options
    rules = [x for x in [Rule.parse(rule) if rule else chip and rule_of(options)] if x]
    check_profiles(rules, model)
    inputs = [text, *files_named(options), *files_of([design], rules)]
    guard_outputs([("--output", output, PICTURE_SUFFIXES)], inputs, model)
    with showing_progress("Running") as progress:
        from ..tasks.evaluate import check_settings, load_task
        from ..tasks.inspection import inspect_design, inspect_head
        from ..tasks.task import Source

        source = Source(
            text, length, 1, skip, column_names(columns), image_size, usual_length=USUAL_LENGTH
        )
        if chip:
            captured = _capture(model, task, source, lambda done: progress(done / 2))
            layers = [activations_of(x, []) for x in captured.layers]
            ruled = chip.with_rule(*rules) if rules else chip
            view = inspect_design(layers, ruled, layer, head, lambda done: progress((1 + done) / 2))
            name = ruled.name
        else:
            check_settings([options])
            work, _ = load_task(model, task, source)
            view = inspect_head(work.load_model(model), work, options, layer, head, progress)
            name = profile.name if profile else options.get("method", methods()[0])
    save(draw_head(view, f"{model}, {name}, layer {view.layer}, head {head}", chip), output)
    print(f"Wrote {output}")
