"""The `dynattn` command. Each subcommand is a module, and imports torch only when it runs."""

import sys
from typing import Annotated

import typer

from ... import __version__, instruction_sets
from . import adapt, bench, capture, compare, eval, forecast, run, show, sim, train, tune
from .interrupt import stopping_promptly

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",  # which joins a docstring's lines
)
app.command("run", context_settings=run.CONTEXT_SETTINGS)(run.command)
app.command("forecast")(forecast.command)
app.command("eval")(eval.command)
app.command("tune")(tune.command)
app.command("compare")(compare.command)
app.command("show")(show.command)
app.command("train")(train.command)
app.command("adapt")(adapt.command)
app.command("capture")(capture.command)
app.command("bench")(bench.command)
app.command("sim")(sim.command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dynattn {__version__} ({', '.join(instruction_sets())})")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            help="Print the version and this CPU's instruction sets.",
        ),
    ] = False,
) -> None:
    """Dynamic sparse attention: measure it on your own model."""


def main() -> None:
    try:
        with stopping_promptly():
            app(prog_name="dynattn")
    except (ValueError, NotImplementedError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"dynattn: {' '.join(str(error).split())}")
