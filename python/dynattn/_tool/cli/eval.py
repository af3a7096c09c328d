"""`dynattn eval`."""

import json
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich import box
from rich.table import Table

from ...sim import conditions
from . import gguf
from .common import (
    DEFAULT_MODEL,
    Dtype,
    Json,
    Length,
    Method,
    Model,
    Settings,
    Threshold,
    Tolerance,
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
from .outputs import files_named, guard_outputs
from .sim_designs import Designs, Rules, designs_to_score
from .sim_tables import scores_table

LABELS = {
    "f1": "F1",
    "kl_divergence": "KL divergence from dense",
    "attention_seconds": "attention time",
    "model_seconds": "whole-model time",
}


def score_cells(name: str, dense: float | None, sparse: float) -> tuple[str, str, str]:
    if dense is None:
        return "n/a", f"{sparse:.3f}", ""
    if name.endswith("_seconds"):
        return f"{dense:.2f} s", f"{sparse:.2f} s", f"{dense / sparse:.2f}x the speed"
    if name.endswith("_cosine"):
        return "1", f"{sparse:.5f}", ""
    if name.endswith("perplexity"):
        return f"{dense:.3f}", f"{sparse:.3f}", f"{sparse / dense - 1:+.2%}"
    if name == "kl_divergence":
        return "0", f"{sparse:.4f}", ""
    is_score = name != "sparsity" and not name.startswith("estimated_")
    change = f"{100 * (sparse - dense):+.2f} points" if is_score else ""
    return f"{dense:.1%}", f"{sparse:.1%}", change


def _print_scores(scores: list[dict[str, Any]], method: str) -> None:
    headers = ("", "in", "questions", "dense", method, "points", "95% interval")
    table = Table(*headers, box=box.SIMPLE)
    for column in table.columns[2:]:
        column.justify = "right"
    for score in scores:
        table.add_row(
            *(str(score[name]) for name in ("kind", "mode", "questions")),
            *(f"{score[side]:.1%}" for side in ("dense", "sparse")),
            f"{100 * (score['sparse'] - score['dense']):+.1f}",
            " to ".join(f"{100 * end:+.1f}" for end in score["interval"]),
        )
    console().print(table)
    for score in scores:
        if score["dense_fails"]:
            line = "Dense scores under 50% on {kind} in {mode}, so that row proves nothing."
            console().print(line.format_map(score))


def _print_results(report: dict[str, Any], heading: str, dense: str) -> None:
    table = Table("", dense, report["method"], "change", box=box.SIMPLE)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, sparse in report["sparse"].items():
        if sparse is None:  # attention outside Transformers' interface is not timed apart
            continue
        label = LABELS.get(name, name.replace("_", " "))
        table.add_row(label, *score_cells(name, report["dense"][name], sparse))
    out = console()
    out.print(heading)
    out.print(table)
    if "steps" in report:
        rates = (report["steps"] / report[side]["model_seconds"] for side in ("dense", "sparse"))
        out.print("Tokens a second: {:.1f} dense, {:.1f} sparse".format(*rates))
    if "scores" in report:
        _print_scores(report["scores"], report["method"])


def print_report(report: dict[str, Any]) -> None:
    _print_results(report, describe_data(report), f"dense ({report['baseline']})")
    console().print("{cpu}, {isa}, threads: {threads}".format_map(report))


def _print_chips(report: dict[str, Any]) -> None:
    chips, rows = report["chips"], []
    for name in chips[0]["sparse"]:
        cells = [score_cells(name, chip["dense"][name], chip["sparse"][name]) for chip in chips]
        rows.append((LABELS.get(name, name.replace("_", " ")), cells[0][0], [x[1] for x in cells]))
    for part in (describe_data(report), scores_table(chips, rows), conditions(chips[0])):
        console().print(part)


def _show_earlier(report: dict[str, Any], path: Path | None, as_json: bool) -> NoReturn:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_results(report, f"{path}: {report['windows']} {report['unit']} so far", "dense")
    raise ValueError(
        f"those are the results that dynattn {report['written_by']} left in {path}; "
        "this release cannot add to them, so give --resume a new file to run again"
    )


def command(
    context: typer.Context,
    model: Model = DEFAULT_MODEL,
    text: Data = None,
    length: Length = None,
    windows: Annotated[int | None, count_option("1 window, 5 for passkey; every example")] = None,
    skip: Skip = 0,
    task: TaskName = None,
    columns: Columns = None,
    image_size: ImageSize = None,
    seed: Annotated[
        int | None, typer.Option(help="The seed of long-context's documents.", show_default="0")
    ] = None,
    questions: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Questions of each kind in a long-context document.",
            show_default="up to 12",
        ),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(help="Keep progress in this file, and go on from it if it exists."),
    ] = None,
    profile: Annotated[Path | None, typer.Option(help="A profile from tune or adapt.")] = None,
    predictors: Annotated[Path | None, typer.Option(help="A file from train or adapt.")] = None,
    method: Method = None,
    tolerance: Tolerance = None,
    threshold: Threshold = None,
    settings: Settings = None,
    design: Designs = None,
    rule: Rules = None,
    dtype: Annotated[Dtype, typer.Option(help="The model's number type.")] = Dtype.f32,
    as_json: Json = False,
    host: gguf.HostFolder = None,
    host_arguments: gguf.HostArguments = None,
) -> None:
    """Run a model dense and sparse, and report the quality lost and the time saved.

    Examples run one at a time, without padding. A text, table or JSON file may be up to 1 GiB. In a
    folder, the texts are the files that end in .txt, .text, .md, .rst or .raw.

    **Tables.** The first row names the columns, which are separated by tabs, commas or semicolons.
    The text is the column named sentence or text, one of GLUE's pairs of columns, or the only
    column besides the label. The label is the column named label, labels, target, class, sentiment
    or gold_label, and holds a class's number or name. Name other columns with --columns, and leave
    LABEL empty if there is none. Regression and multi-label models are refused.

    **Questions.** A context longer than --length (384 by default) is read in overlapping passages.
    The answer is the best span of up to 30 tokens. The model may abstain only if some question in
    the file has no answer.

    **Images and sounds.** Put images in subfolders named after the model's classes to label them.
    Sounds may be WAV, FLAC, Ogg or MP3; their first 30 seconds are mixed to one channel. Whisper's
    padding counts in the scores.

    **Features.** Only the encoder of an encoder-decoder runs. In a folder, each text is one input.
    The pooled vector is the class token, the one that Sentence Transformers would use, or else the
    mean of the tokens.

    **Accelerators.** With --design or --rule, attention runs on simulated accelerators, and the
    table gives each one's score, cycles, energy, area and output error.

    **Resuming.** --resume refuses a file that was made with another model, other data or options,
    or another number of threads. Of a file from another release, it only prints the results.
    """
    if gguf.takes(context):
        return gguf.evaluate(context.params)
    options = method_options(method, threshold, settings, tolerance)
    options |= {"profile": str(profile)} if profile else {}
    if predictors:
        options = ({} if profile else {"method": "dsa"}) | options | {"predictors": str(predictors)}
    chips = designs_to_score(design or [], rule or [], options, model, resume is not None)
    guard_outputs([("--resume", resume, ())], [text, *files_named(options)], model)
    with showing_progress("Running dense and sparse") as progress:
        from ..tasks.chips import evaluate_chips
        from ..tasks.evaluate import check_settings, evaluate, load_task
        from ..tasks.resuming import earlier_results
        from ..tasks.task import Source

        check_settings([options])
        source = Source(
            text, length, windows, skip, column_names(columns), image_size, seed, questions
        )
        work, heading = load_task(model, task, source)
        if chips:
            report = heading | evaluate_chips(model, work, dtype.torch_name, chips, progress)
            return print(json.dumps(report, indent=2)) if as_json else _print_chips(report)
        earlier = earlier_results(resume, work) if resume else None
        if earlier is None:
            machine, (result,) = evaluate(
                model, work, dtype.torch_name, [options], progress, resume
            )
    if earlier is not None:
        _show_earlier(earlier, resume, as_json)
    report = heading | result | machine
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
