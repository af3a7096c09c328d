"""The table of tasks."""

from pathlib import Path
from typing import Any

import transformers

from ... import hf
from .answering import QuestionAnswering
from .classification import ImageClassification, TextClassification
from .comparison import Progress, Side, State, compare, report_machine, report_pair
from .decoding import Decoding
from .features import AudioFeatures, ImageFeatures, TextFeatures
from .language import MaskedAccuracy, Perplexity
from .long_context import LongContext
from .models import load_config
from .passkey import Passkey
from .resuming import ProgressFile
from .task import Source, Task

TASKS: dict[str, type[Task]] = {
    "perplexity": Perplexity,
    "decoding": Decoding,
    "masked": MaskedAccuracy,
    "passkey": Passkey,
    "long-context": LongContext,
    "classification": TextClassification,
    "qa": QuestionAnswering,
    "images": ImageClassification,
    "text-features": TextFeatures,
    "image-features": ImageFeatures,
    "audio-features": AudioFeatures,
}
_TASK_BY_HEAD = {
    "ForMaskedLM": "masked",
    "ForSequenceClassification": "classification",
    "ForQuestionAnswering": "qa",
    "ForImageClassification": "images",
}
_TASK_BY_INPUT = {
    "pixel_values": "image-features",
    "input_features": "audio-features",
    "input_values": "audio-features",
}


def _task_without_a_known_head(config: Any) -> str:
    kind, heads = type(config), " ".join(config.architectures or ())
    base = transformers.MODEL_MAPPING.get(kind, None)
    if by_input := _TASK_BY_INPUT.get(getattr(base, "main_input_name", "")):
        return by_input
    causal = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING:  # such as BERT, which can be either
        causal = "CausalLM" in heads or "LMHead" in heads
    return "perplexity" if causal else "text-features"


def task_for(config: Any, task: str | None) -> str:
    heads = " ".join(config.architectures or ())
    suited = next((name for head, name in _TASK_BY_HEAD.items() if head in heads), None)
    if task is None:
        return suited or _task_without_a_known_head(config)
    if task not in TASKS:
        raise ValueError(f"--task {task} is not one of {', '.join(TASKS)}")
    if suited == "masked" and TASKS[task].auto_class == "AutoModelForCausalLM":
        raise ValueError(f"--task {task} needs a causal language model, and this one is masked")
    return task


def load_task(model_name: str, name: str | None, source: Source) -> tuple[Task, dict[str, Any]]:
    """The task with its data, and the head of a report on it."""
    if source.path:
        source.path.stat()
    config = load_config(model_name)
    name = task_for(config, name)
    for field in ("columns", "image_size", "seed", "questions"):
        if getattr(source, field) not in (None, ()) and field not in TASKS[name].takes:
            raise ValueError(f"--{field.replace('_', '-')} does not apply to task {name}")
    task = TASKS[name](model_name, config, source)
    heading = {"model": model_name, "task": name, "length": task.length}
    return task, heading | {"windows": len(task.samples), "unit": task.unit, "metric": task.metric}


def check_settings(settings: list[dict[str, Any]]) -> None:
    """Reports a mistake in any options of `enable` before the weights load."""
    for options in settings:
        hf.check_options(**options)


def evaluate(
    model_name: str,
    task: Task,
    dtype: str,
    settings: list[dict[str, Any]],
    progress: Progress,
    resume: Path | None = None,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What the task ran on, and a result for each setting."""
    model = task.load_model(model_name, dtype)
    state = State([Side(None), *map(Side, settings)])
    save = ProgressFile(resume, model, task, state).save if resume else lambda: None
    compare(model, task, state, progress, save)
    dense, *sides = state.sides
    return report_machine(model, sides[0]), [report_pair(task, dense, side) for side in sides]
