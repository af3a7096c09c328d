"""`dynattn show`."""

from pathlib import Path
from typing import Annotated

import typer

from ... import methods
from ..._formats.files import PICTURE_SUFFIXES
from ...sim import Design, library_rule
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

_USUAL_LENGTH = 1024


def _load_design(name: str) -> Design:
    design = Design.load(name)
    if not design.parameters.get("block_scheduling"):
        raise ValueError(
            f"--design {name} has no block scheduler to draw; dynax-s, dynax-l, nm and sanger do"
        )
    return design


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
        typer.Option(min=2, help="Tokens in the window.", show_default=f"up to {_USUAL_LENGTH}"),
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
            help="Draw the blocks of this accelerator, a preset or file as in `dynattn sim`. "
            "Its rule picks the pattern, unless you give a method or a profile."
        ),
    ] = None,
) -> None:
    """Draw a head's attention, estimate, pattern and blocks, and every head's density."""
    from ..pictures import save
    from ..pictures.head import draw_head

    options = method_options(method, threshold, settings, tolerance)
    options |= {"profile": str(profile)} if profile else {}
    inputs = [text, *files_named(options), design if design and Path(design).is_file() else None]
    guard_outputs([("--output", output, PICTURE_SUFFIXES)], inputs, model)
    chip = None if design is None else _load_design(design)
    if chip and not (method or profile):
        options = library_rule(chip) | options
    with showing_progress("Running") as progress:
        from ..tasks.evaluate import check_settings, load_task
        from ..tasks.inspection import inspect_head
        from ..tasks.task import Source

        check_settings([options])
        source = Source(
            text, length, 1, skip, column_names(columns), image_size, usual_length=_USUAL_LENGTH
        )
        work, _ = load_task(model, task, source)
        loaded = work.load_model(model)
        view = inspect_head(loaded, work, options, layer, head, progress)
    name = profile.name if profile else options.get("method", methods()[0])
    save(draw_head(view, f"{model}, {name}, layer {view.layer}, head {head}", chip), output)
    print(f"Wrote {output}")
