"""The progress file, from which an interrupted `dynattn eval` resumes."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ... import Stats, __version__
from ..._formats.stored import PROGRESS
from .comparison import Side, State, report_pair
from .task import Task

_SECONDS_BETWEEN_WRITES = 1.0
_IDLE_SETTINGS = ("transformers_version", "_name_or_path", "_commit_hash")  # of a configuration
_FILE_OPTIONS = ("profile", "predictors")


def _pieces(item: Any) -> Iterator[bytes | memoryview]:
    if isinstance(item, torch.Tensor):
        yield item.detach().flatten().contiguous().view(torch.uint8).numpy().data
    elif isinstance(item, Mapping):
        yield from _pieces(list(item.items()))
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _pieces(part)
    elif dataclasses.is_dataclass(item):
        yield from _pieces(vars(item))
    else:
        yield item if isinstance(item, bytes) else repr(item).encode()


def digest_of(item: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(item):
        digest.update(piece)
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def _without_idle(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {name: _without_idle(x) for name, x in settings.items() if name not in _IDLE_SETTINGS}


def identify_model(model: Any) -> dict[str, str]:
    """Digests of every weight and of the configuration, wherever the model's folder lies."""
    configuration = _without_idle(json.loads(model.config.to_json_string()))
    return {"model": digest_of(model.state_dict()), "configuration": digest_of(configuration)}


def check_same_settings(stored: dict[str, Any], settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if stored[name] != value:
            raise ValueError(
                f"it was made with other settings ({name}: {stored[name]}, now {value}); "
                "give the same ones, or another file"
            )


def _settings(model: Any, task: Task, sides: list[Side]) -> Any:
    """Whatever the results depend on. Files count by their contents, not their names."""
    options = [
        {x: digest_of(Path(v).read_bytes()) if x in _FILE_OPTIONS else v for x, v in given.items()}
        for given in (side.options or {} for side in sides[1:])
    ]
    settings = {
        "dynattn": __version__,
        "task": type(task).__name__,
        "dtype": str(model.dtype),
        **identify_model(model),
        "pooling": getattr(task, "pooling", None),
        "data": digest_of(task.samples),
        "options": options,
        "threads": torch.get_num_threads(),
    }
    return json.loads(json.dumps(settings))


def _restore_side(side: Side, stored: dict[str, Any]) -> None:
    side.method = str(stored["method"])
    side.total = {name: (float(a), float(b)) for name, (a, b) in dict(stored["total"]).items()}
    known = {field.name for field in dataclasses.fields(Stats)}
    side.stats.add(Stats(**{name: x for name, x in dict(stored["stats"]).items() if name in known}))
    seconds = stored["attention_seconds"]
    side.attention_seconds = None if seconds is None else float(seconds)
    side.model_seconds = float(stored["model_seconds"])


def earlier_results(path: Path, task: Task) -> dict[str, Any] | None:
    """The results so far, if another release wrote the file. Its sums cannot be added to ours."""
    if not path.exists():
        return None
    with PROGRESS.reading_json(path) as fields:
        settings = fields["settings"]
        if (settings["dynattn"], fields["version"]) == (__version__, PROGRESS.version):
            return None
        check_same_settings(settings, {"task": type(task).__name__})
        if not fields["done"]:
            raise ValueError(f"dynattn {settings['dynattn']} wrote it before it had any result")
        dense, sparse = Side(None), Side(settings["options"][0])
        for side, stored in zip((dense, sparse), fields["sides"], strict=True):
            _restore_side(side, stored)
        heading = {"written_by": settings["dynattn"], "windows": int(fields["done"])}
        return heading | {"unit": task.unit} | report_pair(task, dense, sparse)


class ProgressFile:
    """Loads the file into `state`, if there is one, and refuses one made with other settings."""

    def __init__(self, path: Path, model: Any, task: Task, state: State) -> None:
        self._path, self._task, self._state = path, task, state
        self._settings = _settings(model, task, state.sides)
        self._written = time.monotonic()
        if path.exists():
            with PROGRESS.reading_json(path) as fields:
                self._restore(fields)

    def _restore(self, fields: dict[str, Any]) -> None:
        check_same_settings(fields["settings"], self._settings)
        self._state.done = fields["done"]
        if self._state.done not in range(len(self._task.samples) + 1):
            raise ValueError(f"it counts {fields['done']!r} samples as done")
        self._state.results = {int(x): result for x, result in dict(fields["results"]).items()}
        for side, stored in zip(self._state.sides, fields["sides"], strict=True):
            _restore_side(side, stored)

    def save(self) -> None:
        state = self._state
        if state.results and not self._task.has_plain_results:
            return
        recent = time.monotonic() - self._written < _SECONDS_BETWEEN_WRITES
        if recent and state.done < len(self._task.samples):
            return
        sides = [vars(side) | {"stats": vars(side.stats)} for side in state.sides]
        fields = {"done": state.done, "results": state.results, "sides": sides}
        PROGRESS.write_json(self._path, {"settings": self._settings, **fields})
        self._written = time.monotonic()
