"""Fine-tunes a small language model through sparse attention, and shows how much quality returns.

    python examples/finetune.py --text FILE [--model NAME] [--steps N]

Fine-tuning also adapts a model to the text, so each method is set against a dense model that had
the same steps.
"""

import copy
import math
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer

import dynattn
from dynattn import dsa

SCORE_ERROR_WEIGHT = 0.01  # DSA's lambda
METHODS: dict[str, dict[str, Any]] = {
    "dense": {"method": "dense"},
    "xm": {"method": "xm", "m": 32, "n": 4},
    "dsa": {"method": "dsa", "density": 0.1},
}


@torch.no_grad()
def perplexity(model: Any, windows: torch.Tensor) -> float:
    return math.exp(sum(model(x, labels=x).loss for x in windows.split(1)) / len(windows))


def fine_tune(
    model: Any, predictors: dsa.Predictors | None, windows: torch.Tensor, rate: float
) -> None:
    """Trains the attention layers, and the predictors. eval() mode keeps dropout off."""
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("attn" in name or "attention" in name)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if predictors:
        parameters += predictors.requires_grad_().parameters()
    optimizer = torch.optim.Adam(parameters, rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(windows))
    for window in windows.split(1):
        loss = model(window, labels=window).loss
        if predictors:
            loss = loss + SCORE_ERROR_WEIGHT * predictors.loss()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()


def main(
    text: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="A UTF-8 text file.")],
    name: Annotated[str, typer.Option("--model")] = "distilbert/distilgpt2",
    steps: Annotated[int, typer.Option(min=1, help="Each takes one window.")] = 100,
    length: Annotated[int, typer.Option(min=2, help="Tokens in a window.")] = 256,
    held_out: Annotated[int, typer.Option(min=1, help="Windows to score.")] = 16,
    rate: float = 1e-4,
) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text.read_text("utf-8-sig"), verbose=False)["input_ids"]
    needed = (steps + held_out) * length
    if len(tokens) < needed:
        raise typer.BadParameter(f"{text} has {len(tokens)} tokens, and this run needs {needed}")
    windows = torch.tensor(tokens[:needed]).view(-1, length)
    train = windows[torch.randperm(steps, generator=torch.Generator().manual_seed(0))]
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32").eval()

    print("method  sparsity  perplexity before  after  loss against dense before  after")
    dense = None
    for method, options in METHODS.items():
        model = copy.deepcopy(original)
        predictors = dsa.fit(model, train[:32]) if method == "dsa" else None
        dynattn.enable(model, predictors=predictors, **options)
        before = perplexity(model, windows[steps:])
        fine_tune(model, predictors, train, rate)
        switch = dynattn.enable(model, predictors=predictors, **options)  # counts afresh
        after = perplexity(model, windows[steps:])
        dense = dense or (before, after)
        print(
            f"{method:6}  {switch.stats.sparsity:8.1%}  {before:17.2f}  {after:5.2f}  "
            f"{before / dense[0] - 1:+25.1%}  {after / dense[1] - 1:+.1%}",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
