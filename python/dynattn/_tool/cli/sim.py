"""`dynattn sim`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ..._extras import require_torch_extra
from ..._formats.captures import read_capture
from ..._formats.files import PICTURE_SUFFIXES, replacing, write_text
from ...sim import (
    EnergyTable,
    Layer,
    Result,
    Rule,
    Timeline,
    conditions,
    equalize_error,
    equalize_hardware,
    simulate,
)
from .common import Text, console, showing_progress
from .outputs import guard_outputs
from .sim_designs import Designs, Rules, check_profiles, choose_designs, files_of, parse_values
from .sim_files import USUAL_LENGTH, activations_of, as_csv, as_json, chosen, read_mask
from .sim_tables import detail_table, sweep_table

DESIGNS_IN_A_TABLE = 4


def _check_flags(sources: dict[str, Any], needs: dict[str, tuple[Any, ...]]) -> None:
    """`needs` gives each flag's value, then the sources that it works with."""
    given = [name for name, source in sources.items() if source is not None]
    if len(given) != 1:
        raise ValueError(f"give exactly one of {', '.join(sources)}")
    for flag, (value, *allowed) in needs.items():
        if value not in (None, False) and given[0] not in allowed:
            raise ValueError(f"{flag} goes with {' or '.join(allowed)}, not with {given[0]}")


def _load_activations(
    model: str | None,
    text: Path | None,
    length: int | None,
    file: Path | None,
    numbers: list[int],
    heads: list[int],
) -> tuple[list[Layer], dict[str, Any]]:
    if file is not None:
        captured = read_capture(file)
    else:
        require_torch_extra()
        with showing_progress("Capturing") as progress:
            from ..tasks.capture import capture

            captured = capture(str(model), text, length, 1, progress, usual_length=USUAL_LENGTH)
    source = {"activations": str(file)} if file else {"text": text and str(text)}
    picked = [captured.layers[i] for i in chosen("--layer", numbers, len(captured.layers))]
    layers: list[Layer] = [activations_of(layer, heads) for layer in picked]
    shape: dict[str, Any] = {"layers": len(layers), "length": picked[0].q.shape[2]}
    shape |= {"layer_names": [layer.name for layer in picked]} if numbers else {}
    return layers, {"model": captured.model, **source, **shape}


@contextmanager
def _open_timeline(path: Path | None) -> Iterator[Timeline | None]:
    with ExitStack() as stack:
        file = path and stack.enter_context(stack.enter_context(replacing(path)).open("w"))
        yield stack.enter_context(Timeline(file)) if file else None


def _write_files(
    results: list[Result], outputs: list[Path], plot: Path | None, swept: bool
) -> None:
    for path in outputs:
        write_text(path, as_csv(results) if path.suffix == ".csv" else as_json(results) + "\n")
    if plot:
        from ..pictures import save
        from ..pictures.designs import draw_bars, draw_front

        save((draw_front if swept else draw_bars)(results), plot)


def _print_tables(results: list[Result], swept_keys: list[str]) -> None:
    if swept_keys:
        console().print(sweep_table(results, swept_keys))
    else:
        for first in range(0, len(results), DESIGNS_IN_A_TABLE):
            console().print(detail_table(results[first : first + DESIGNS_IN_A_TABLE]), "")
    console().print(conditions(results[0]), markup=False, highlight=False)
    if groups := max(result.get("overfull_groups", 0) for result in results):
        console().print(f"{groups:,} groups keep more than n keys, which no N:M predictor could.")


def _option(help: str, **more: Any) -> Any:
    return typer.Option(help=help, **more)


def command(
    model: Annotated[str | None, typer.Argument(help="A Hugging Face model, or a folder.")] = None,
    text: Text = None,
    length: Annotated[
        int | None, _option("Tokens of the text.", min=2, show_default=f"up to {USUAL_LENGTH}")
    ] = None,
    activations: Annotated[Path | None, _option("A file from `dynattn capture`.")] = None,
    layer: Annotated[
        list[int] | None,
        _option("Counted from 0 among those captured. Repeat it for more.", show_default="all"),
    ] = None,
    head: Annotated[
        list[int] | None, _option("Counted from 0. Repeat it for more.", show_default="all")
    ] = None,
    mask: Annotated[Path | None, _option("A .npy or .safetensors mask, (..., Lq, Lk).")] = None,
    tensor: Annotated[str | None, _option("The mask's name, in a file of several.")] = None,
    head_size: Annotated[int | None, _option("For a mask.", min=1, show_default="64")] = None,
    causal: Annotated[bool, typer.Option("--causal", help="The mask is causal.")] = False,
    design: Designs = None,
    rule: Rules = None,
    method: Annotated[list[str] | None, _option("The same as --rule METHOD.")] = None,
    profile: Annotated[list[Path] | None, _option("The same as --rule PROFILE.")] = None,
    equalize: Annotated[
        bool,
        typer.Option(
            "--equalize",
            help="Give every design the first one's multipliers, clock and buffers, and set their "
            "thresholds for the same output error.",
        ),
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change every design that has the key."),
    ] = None,
    sweep: Annotated[
        list[str] | None, _option("Try every combination.", metavar="KEY=VALUE,VALUE")
    ] = None,
    energy: Annotated[str, _option("An energy table: 45nm, 7nm or a TOML file.")] = "45nm",
    accuracy: Annotated[
        bool, typer.Option("--accuracy", help="Compute the output too, and give its error.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    output: Annotated[list[Path] | None, _option("Write a .json or .csv file.")] = None,
    plot: Annotated[Path | None, _option("Draw bars, or a sweep's front.")] = None,
    timeline: Annotated[Path | None, _option("Write a .json trace for Perfetto.")] = None,
) -> None:
    """Simulate accelerators cycle by cycle, on a model, captured activations or a mask.

    It reports each design's cycles, energy and area. The default design is dynax-s. With --rule or
    --equalize, it also reports each design's output error, as it does with --accuracy.
    """
    _check_flags(
        {"MODEL": model, "--activations": activations, "--mask": mask},
        {
            "--text": (text, "MODEL"),
            "--length": (length, "MODEL"),
            "--layer": (layer or None, "MODEL", "--activations"),
            "--tensor": (tensor, "--mask"),
            "--head-size": (head_size, "--mask"),
            "--causal": (causal, "--mask"),
            "--accuracy": (accuracy, "MODEL", "--activations"),
            "--rule": (rule or None, "MODEL", "--activations"),
            "--method": (method or None, "MODEL", "--activations"),
            "--profile": (profile or None, "MODEL", "--activations"),
        },
    )
    rules = [Rule.parse(x) for x in [*(rule or ()), *(method or ())]]
    rules += map(Rule.from_profile, profile or ())
    if sweep and (rules or equalize):
        raise ValueError("--sweep cannot be combined with --rule or --equalize; use --set")
    reports = [("--output", path, (".json", ".csv")) for path in output or ()]
    guard_outputs(
        [*reports, ("--plot", plot, PICTURE_SUFFIXES), ("--timeline", timeline, (".json",))],
        [text, activations, mask, *files_of([energy, *(design or ())], rules)],
        model,
    )
    fixed, swept = parse_values("--set", settings or []), parse_values("--sweep", sweep or [])
    designs = choose_designs(design or [], fixed, swept, mask is not None)
    if equalize and len(designs) + len(rules) < 2:
        raise ValueError("--equalize needs a second --design, or a --rule")
    designs = equalize_hardware(designs) if equalize else designs
    designs += [designs[0].with_rule(x) for x in rules]
    table = EnergyTable.load(energy)
    layers: list[Layer]
    if mask is None:
        layers, source = _load_activations(
            model, text, length, activations, layer or [], head or []
        )
        check_profiles(rules, source["model"])
        accuracy = accuracy or equalize or bool(rules)
    else:
        layers = [given := read_mask(mask, tensor, head_size or 64, causal, head or [])]
        source = {"mask": str(mask), "tensor": tensor, "shape": list(given.pattern.shape)}
        source |= {"head_size": given.head_size, "causal": causal}
    source |= {"heads": head} if head else {}

    results: list[Result] = []
    with _open_timeline(timeline) as trace, showing_progress("Simulating") as progress:
        designs = equalize_error(designs, layers) if equalize and mask is None else designs
        for each in designs:
            if results:
                progress(len(results) / len(designs))
            result = simulate(each, layers, energy=table, accuracy=accuracy, timeline=trace)
            results.append(result | {"input": source})
    _write_files(results, output or [], plot, bool(sweep))
    if json:
        print(as_json(results))
    else:
        _print_tables(results, list(swept))
