"""The file from which an interrupted `dynattn adapt` resumes."""

import json
from pathlib import Path
from typing import Any

import torch

from ..._formats.stored import CHECKPOINT
from ..tasks.resuming import check_same_settings, digest_of, identify_model
from ..tasks.task import Inputs
from .student import Student


def describe_settings(teacher: Any, inputs: list[Inputs], course: dict[str, Any]) -> Any:
    """What a run must share with the one that it resumes, as JSON gives it back."""
    digests = identify_model(teacher) | {"data": digest_of(inputs)}
    return json.loads(json.dumps(digests | course))


def write_checkpoint(path: Path, student: Student, settings: dict[str, Any], done: int) -> None:
    tensors = {name: x.numpy() for name, x in student.state().items()}
    CHECKPOINT.write_tensors(path, tensors, {"settings": json.dumps(settings), "done": str(done)})


def _as_in_version_1(settings: dict[str, Any], teacher: Any) -> dict[str, Any]:
    """That version knew a model by 16 weights of each tensor, and not by its configuration."""
    model = digest_of([weights.flatten()[:16] for weights in teacher.parameters()])
    return {name: x for name, x in settings.items() if name != "configuration"} | {"model": model}


def count_done(path: Path, settings: dict[str, Any], teacher: Any) -> int:
    """The steps that the file holds. Refuses one made with other settings."""
    with CHECKPOINT.reading_tensors(path) as (_, metadata):
        if metadata["version"] == "1":
            settings = _as_in_version_1(settings, teacher)
        check_same_settings(json.loads(metadata["settings"]), settings)
        if (done := int(metadata["done"])) not in range(1, settings["steps"] + 1):
            raise ValueError(f"it counts {done} steps as done")
        return done


def restore(path: Path, student: Student) -> None:
    with CHECKPOINT.reading_tensors(path) as (file, _):
        for name, own in student.state().items():
            stored = torch.from_numpy(file.get_tensor(name))
            if stored.numel() != own.numel() or not stored.isfinite().all():
                raise ValueError(f"its tensor {name} is damaged")
            own.copy_(stored.view_as(own))
