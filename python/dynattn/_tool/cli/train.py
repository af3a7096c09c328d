"""`dynattn train`."""

import json
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from .common import DEFAULT_MODEL, Json, Model, Text, console, showing_progress
from .outputs import guard_outputs

_USUAL_LENGTH = 512
_HELD_OUT_SHARE = 8  # one more window for every this many


def _train(
    name: str,
    text: Path | None,
    output: Path,
    length: int | None,
    windows: int,
    fitting: dict[str, Any],
    measuring: dict[str, Any],
) -> dict[str, Any]:
    from ... import dsa, hf
    from ..tasks.models import choose_length, load_config, load_model, load_tokenizer
    from ..tasks.text import load_text, token_windows

    hf.check_options(predictors=output, **measuring)
    prose = load_text(text)
    config, tokenizer = load_config(name), load_tokenizer(name)
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder; pass its encoder to dynattn.dsa.fit")
    longest = choose_length(config, tokenizer, length)
    length = length or min(longest, _USUAL_LENGTH)
    held_out = max(windows // _HELD_OUT_SHARE, 1)
    try:
        tokens = token_windows(tokenizer, prose, length, windows + held_out)
    except ValueError as error:
        raise ValueError(f"{error} (that counts {held_out} held-out windows)") from None
    model = load_model(name, "AutoModel")
    with showing_progress("Fitting") as progress:
        predictors = dsa.fit(model, tokens[:windows], progress=progress, **fitting)
    predictors.save(output, model)
    layers = dsa.recall(model, predictors, tokens[windows:], **measuring)
    report = {"model": name, "length": length, "windows": windows, "held_out_windows": held_out}
    return report | fitting | measuring | {"found": fmean(layers.values()), "layers": layers}


def command(
    model: Model = DEFAULT_MODEL,
    text: Text = None,
    output: Annotated[Path, typer.Option(help="The file to write.")] = Path(
        "predictors.safetensors"
    ),
    length: Annotated[
        int | None, typer.Option(min=2, help="Tokens in a window.", show_default="up to 512")
    ] = None,
    windows: Annotated[
        int, typer.Option(min=1, help="Windows to fit on. An eighth as many follow, held out.")
    ] = 32,
    ratio: Annotated[float, typer.Option(help="The share of the input's width to keep.")] = 0.25,
    random: Annotated[
        bool, typer.Option("--random", help="Leave the projection random, as the paper does.")
    ] = False,
    density: Annotated[float, typer.Option(help="The share of keys to find in the test.")] = 0.1,
    bits: Annotated[int, typer.Option(help="The estimate's precision in the test.")] = 4,
    as_json: Json = False,
) -> None:
    """Fit DSA's predictors to a frozen model, for enable and eval to load."""
    guard_outputs([("--output", output, ())], [text], model)
    if not 0 < ratio <= 1:
        raise ValueError(f"--ratio is {ratio}, but must be above 0 and at most 1")
    fitting, measuring = {"ratio": ratio, "random": random}, {"density": density, "bits": bits}
    report = _train(model, text, output, length, windows, fitting, measuring)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    out = console()
    for layer, found in report["layers"].items():
        out.print(f"{found:6.1%}  {layer}")
    out.print(
        f"Found {report['found']:.1%} of the true top {100 * density:g}% of keys, in {bits} bits, "
        + "on {held_out_windows} x {length} held-out tokens".format_map(report),
        soft_wrap=True,
    )
    out.print(f"Wrote {output}; pass it to eval as --predictors", soft_wrap=True)
