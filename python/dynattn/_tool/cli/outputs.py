"""Keeps a command's outputs off everything that it reads."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._extras import require_torch_extra
from ..._formats.files import PICTURE_SUFFIXES, Output, check_outputs, files_under
from ..._formats.stored import CAPTURE, CHECKPOINT, PREDICTORS, PROFILE, PROGRESS


def _model_folder(model: str) -> Path | None:
    """The folder itself, or the snapshot of a hub model that has been fetched."""
    if Path(model).is_dir():
        return Path(model)
    require_torch_extra()
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a hub name either, as loading it will say
        if isinstance(config := try_to_load_from_cache(model, "config.json"), str):
            return Path(config).parent
    return None


def _is_earlier_result(path: Path) -> bool:
    tensors = (kind.reading_tensors for kind in (CAPTURE, CHECKPOINT, PREDICTORS))
    for reading in (*tensors, PROFILE.reading_json, PROGRESS.reading_json):
        with suppress(ValueError), reading(path):
            return True
    return False


def model_files(model: str) -> list[Path]:
    """Every file that loading `model` may read, and the one that would hide its weights."""
    folder = _model_folder(model)
    files = [folder / "model.safetensors", *folder.rglob("*")] if folder else []
    return [file for file in files if file.suffix not in PICTURE_SUFFIXES]


def files_named(options: dict[str, Any]) -> list[Path]:
    """The files that options of `enable` name."""
    return [Path(options[name]) for name in ("profile", "predictors") if name in options]


def guard_outputs(
    outputs: Sequence[Output], inputs: Iterable[str | Path | None], model: str | None = None
) -> None:
    """An input is a file, or a folder with all its files.

    In a folder, an earlier result of dynattn's may be replaced, and so may a model's pictures.
    """
    paths = [Path(name) for name in inputs if name is not None]
    check_outputs(outputs, [path for path in paths if not path.is_dir()])
    for flag, path, suffixes in outputs:
        if path is not None and not _is_earlier_result(path):
            inside = [file for x in paths if x.is_dir() for file in files_under(x, True)]
            check_outputs([(flag, path, suffixes)], inside + (model_files(model) if model else []))
