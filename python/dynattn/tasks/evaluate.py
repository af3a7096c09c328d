"""The table of tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..hf._switch import check_options
from .comparison import Comparison, Metrics, Progress
from .language import masked_accuracy, perplexity
from .models import choose_length, load_config, load_model, load_tokenizer
from .passkey import passkey
from .text import load_text, token_windows


@dataclass(frozen=True)
class Task:
    auto_class: str
    run: Callable[[Comparison, Any, torch.Tensor], Metrics]
    windows: int = 1


TASKS = {
    "perplexity": Task("AutoModelForCausalLM", perplexity),
    "masked": Task("AutoModelForMaskedLM", masked_accuracy),
    "passkey": Task("AutoModelForCausalLM", passkey, windows=5),
}


def _task_for(config: Any, task: str | None) -> str:
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    if task is None:
        return "masked" if masked else "perplexity"
    if task not in TASKS:
        raise ValueError(f"--task {task} is not one of {', '.join(TASKS)}")
    if masked and TASKS[task].auto_class == "AutoModelForCausalLM":
        raise ValueError(f"--task {task} needs a causal language model, and this one is masked")
    return task


def evaluate(
    name: str,
    task: str | None,
    text: Path | None,
    length: int | None,
    windows: int | None,
    dtype: str,
    options: dict[str, Any],
    progress: Progress,
) -> dict[str, Any]:
    """Checks the cheap things first, so that a mistake is reported before the weights load."""
    check_options(options)
    prose = load_text(text)
    config, tokenizer = load_config(name), load_tokenizer(name)
    task = _task_for(config, task)
    length = choose_length(config, tokenizer, length)
    tokens = token_windows(tokenizer, prose, length, windows or TASKS[task].windows)
    model = load_model(name, TASKS[task].auto_class, dtype)
    comparison = Comparison(model, options, len(tokens), progress)
    metrics = TASKS[task].run(comparison, tokenizer, tokens)
    setting = {"model": name, "task": task, "length": length, "windows": len(tokens)}
    return setting | comparison.report(metrics)
