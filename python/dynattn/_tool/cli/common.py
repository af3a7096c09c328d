"""Arguments and presentation that several commands share."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from ... import check_option_types, methods

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
_SEQUENCES = ("thresholds", "levels", "head_factors")


class Dtype(StrEnum):
    f32 = "f32"
    bf16 = "bf16"
    f16 = "f16"

    @property
    def torch_name(self) -> str:
        return {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}[self]


Model = Annotated[str, typer.Argument(help="A Hugging Face model name, or a folder.")]
Text = Annotated[
    Path | None, typer.Option(help="A UTF-8 text file.", show_default="Python's documentation")
]
Length = Annotated[
    int | None,
    typer.Option(min=2, help="Tokens in a window.", show_default="the model's limit, up to 8192"),
]
Method = Annotated[
    str | None, typer.Option(help=f"One of {', '.join(methods())}.", show_default=methods()[0])
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        help="The relative error that tile may add to attention. Higher is faster.",
        show_default="0.15; 0.02 in an encoder",
    ),
]
Threshold = Annotated[
    float | None, typer.Option(help="Drop keys outright instead. Higher keeps less.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Any other option, as in thresholds=1.5,0.2."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]


def console() -> Console:
    """Users' text is printed as it is, never read as markup."""
    return Console(markup=False, highlight=False, emoji=False)


def method_options(
    method: str | None,
    threshold: float | None,
    settings: list[str] | None,
    tolerance: float | None = None,
) -> dict[str, Any]:
    flags = {"method": method, "threshold": threshold, "tolerance": tolerance}
    options: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    for setting in settings or ():
        name, _, text = setting.partition("=")
        if name in options:
            raise ValueError(f"--set {setting}: {name} is given twice")
        if name == "threads":
            raise ValueError(f"--set {setting} would not apply to PyTorch; set OMP_NUM_THREADS")
        try:
            is_name = name in ("method", "predictor", "isa") and re.fullmatch(r"\w+", text)
            options[name] = text if is_name or name == "predictors" else ast.literal_eval(text)
        except (ValueError, SyntaxError):
            raise ValueError(f"--set {setting} must be NAME=VALUE, as in tile_rows=64") from None
        if name in _SEQUENCES and isinstance(options[name], int | float):
            options[name] = (options[name],)
    try:
        of_attention = {name: value for name, value in options.items() if name != "predictors"}
        check_option_types(**of_attention)
    except TypeError as error:
        raise ValueError(f"--set: {error}") from None
    return options


@contextmanager
def showing_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to tell the fraction done. In a log it prints a line for every tenth."""
    errors = Console(stderr=True)
    if errors.is_terminal:
        with Progress(console=errors, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(description, total=None)
            yield lambda fraction: bar.update(task, total=1, completed=fraction)
        return
    tenths = 0

    def report(fraction: float) -> None:
        nonlocal tenths
        if int(fraction * 10) > tenths:
            tenths = int(fraction * 10)
            errors.print(f"{description}: {tenths}0%", highlight=False)

    yield report
