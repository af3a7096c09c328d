"""Tests DSA's claims on a masked language model.

python benchmarks/dsa_claims.py PREDICTORS... --text FILE \\
    [--output hardware/sim/studies/results/dsa.json]
"""

import json
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import torch
import typer

import dynattn
from dynattn import dsa, hf
from dynattn._tool.tasks.evaluate import load_task
from dynattn._tool.tasks.models import load_model
from dynattn._tool.tasks.task import Source, Tally, Task, add_tally
from dynattn.hf import disabled

LOW_BIT_COST = (4 / 32) ** 2  # a multiplier's size goes as the square of its bits


Figures = dict[str, float]


def print_borrowed(model: Any, task: Task, dense: list[Any], density: float) -> Figures:
    """The quality when the model keeps the true top keys of the task's last text."""
    patterns = {}

    def note(call: hf.AttentionCall) -> None:
        patterns[call.layer] = dynattn.select(
            call.query, call.key, method="topk", density=density, **call.problem
        )

    def reuse(call: hf.AttentionCall) -> Any:
        operands = call.query, call.key, call.value, patterns[call.layer]
        return dynattn.execute(*operands, stats=switch.layers[call.layer], **call.problem)

    with hf.watch(model, note, method="dense"):
        task.run(model, task.samples[-1])
    with hf.watch(model, reuse) as switch:
        return print_quality("another text's true top keys", model, switch, task, dense)


def print_quality(
    label: str, model: Any, switch: hf.Switch, task: Task, dense: list[Any]
) -> Figures:
    results = [task.run(model, sample) for sample in task.samples[: len(dense)]]
    stats = switch.stats
    total: Tally = {}
    with disabled(model):
        for sample, *pair in zip(task.samples, dense, results, strict=False):
            add_tally(total, task.tally(model, sample, *pair))
    metrics = task.metrics(total)
    print(
        f"{label:44} sparsity {stats.sparsity:.1%}  "
        f"accuracy {metrics['accuracy'][1]:.1%} (dense {metrics['accuracy'][0]:.1%}, "
        f"{total['count'][0]:.0f} tokens)  KL {metrics['kl_divergence'][1]:.3f}",
        flush=True,
    )
    return {
        "dense_accuracy": metrics["accuracy"][0],
        "accuracy": metrics["accuracy"][1],
        "divergence": metrics["kl_divergence"][1],
    }


def print_operations(
    model: Any, predictors: dsa.Predictors, length: int, density: float
) -> Figures:
    """Multiply-adds for one token in one layer. An addition in the projection counts as one.

    Both costs of a 4-bit product are printed, and the figures by size are returned.
    """
    layer = next(iter(predictors.layers.values()))
    linear = sum(p.numel() for name, p in model.named_parameters() if p.ndim == 2 and ".0." in name)
    width = layer.reduction.shape[1]
    attention = 2 * length * width
    projection = int(layer.reduction.count_nonzero()) + layer.weights.numel()
    line = f"{length:5} tokens, density {density:.0%}:"
    for label, cost in (("as a full one", 1), ("by size", LOW_BIT_COST)):
        prediction = projection + cost * length * width
        sparse = density * attention + prediction
        line += (
            f"  4-bit product {label}: attention {attention / sparse:.2f}x, "
            f"layer {(linear + attention) / (linear + sparse):.2f}x, "
            f"prediction {prediction / (linear + attention):.1%} of a dense layer;"
        )
    print(line)
    return {
        "layer_gain": (linear + attention) / (linear + sparse),
        "prediction_share": prediction / (linear + attention),
    }


@torch.inference_mode()
def main(
    files: Annotated[list[Path], typer.Argument(help="Predictors from dynattn train.")],
    text: Annotated[Path, typer.Option(help="Text that they were not fitted on.")],
    name: Annotated[str, typer.Option("--model")] = "bert-base-uncased",
    length: int = 512,
    windows: int = 6,
    recall_windows: int = 3,
    output: Annotated[Path | None, typer.Option(help="JSON of the first file's figures.")] = None,
) -> None:
    stride = 20  # so that the windows come from different articles
    task, _ = load_task(name, "masked", Source(text, length, (windows + 1) * stride))
    task.samples = task.samples[::stride]
    model = load_model(name, task.auto_class)
    dense = [task.run(model, sample) for sample in task.samples[:windows]]
    results: dict[str, Any] = {"model": name, "training": "The model is frozen"}
    for index, file in enumerate(files):
        predictors = dsa.Predictors.load(file, model)
        found = dsa.recall(model, predictors, task.windows[::stride][:recall_windows])
        print(f"{file.name} finds {fmean(found.values()):.1%} of the top 10% of keys", flush=True)
        results.setdefault("recall", fmean(found.values()))
        for density in (0.1, 0.05) if index == 0 else (0.1,):
            switch = dynattn.enable(model, predictors=predictors, density=density)
            quality = print_quality(f"dsa, {file.name}", model, switch, task, dense)
            results.setdefault(f"dsa at {density}", quality)
    for density in (0.1, 0.05):
        switch = dynattn.enable(model, method="topk", density=density)
        quality = print_quality("the text's own true top keys", model, switch, task, dense)
        results[f"own keys at {density}"] = quality
    results["borrowed keys at 0.1"] = print_borrowed(model, task, dense, 0.1)
    predictors = dsa.Predictors.load(files[0], model)
    for tokens in (length, 4096):
        for density in (0.1, 0.05):
            counted = print_operations(model, predictors, tokens, density)
            results[f"{tokens} tokens at {density}"] = counted
    if output:
        output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    typer.run(main)
