"""Writes the adapted model in the original's number types, and never loses its training."""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ..._formats.files import creating_folder
from ..._formats.profiles import Profile, write_profile
from ..._formats.scratch import scratch_beside
from ..tasks.models import load_tokenizer
from .student import Student

PROFILE_NAME, PREDICTORS_NAME = "profile.json", "predictors.safetensors"


class Saver:
    """`original` is the model in the types that its files hold."""

    def __init__(self, name: str, original: Any, output: Path) -> None:
        self._tokenizer, self._output = load_tokenizer(name), output
        self._types = {name: x.dtype for name, x in original.state_dict().items()}
        with scratch_beside(output.resolve(), output) as folder:  # fails now if it will not fit
            self._write_model(original, folder)

    def _write_model(self, model: Any, folder: Path) -> None:
        try:
            model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)
        except Exception as error:  # the libraries in Rust raise no OSError
            if type(error) not in (SafetensorError, Exception):
                raise
            raise OSError(str(error)) from None

    def round_weights(self, student: Student) -> None:
        """To the values that will be saved, so that the scores are those of the saved model."""
        for name, weights in student.model.state_dict().items():
            weights.copy_(weights.to(self._types[name]))

    def _write(self, student: Student, profile: Profile, path: Path) -> None:
        model = copy.deepcopy(student.model)
        for name, weights in model.state_dict(keep_vars=True).items():
            weights.data = weights.data.to(self._types[name])
        with creating_folder(path) as folder:
            self._write_model(model, folder)
            write_profile(profile, folder / PROFILE_NAME)
            if student.predictors:
                student.predictors.save(folder / PREDICTORS_NAME, model)

    def save(self, student: Student, profile: Profile) -> None:
        """If the output cannot be written, the error names another folder that holds it."""
        try:
            self._write(student, profile, self._output)
        except OSError as error:
            for parent in (None, Path.home(), Path.cwd()):
                if rescued := self._rescue(student, profile, parent):
                    raise OSError(f"{error}; the trained model is in {rescued} instead") from None
            raise

    def _rescue(self, student: Student, profile: Profile, parent: Path | None) -> Path | None:
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="dynattn-adapted-", dir=parent))
            self._write(student, profile, folder / self._output.name)
        except OSError:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
            return None
        return folder / self._output.name
