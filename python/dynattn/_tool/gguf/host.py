"""The programs of a host, and what they are given."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from ... import llama
from ..._formats.files import read_text


@dataclass(frozen=True)
class Host:
    """One way to run a model."""

    folder: Path | None = None
    """Where the programs are, or None for the PATH."""
    arguments: Sequence[str] = ()
    sparse: bool = False
    tolerance: float | None = None

    def program(self, name: str) -> str:
        found = shutil.which(name, path=self.folder)
        if found is None:
            where = f"in {self.folder}" if self.folder else "on the PATH"
            raise ValueError(f"{name} is not {where}; give --host the folder of llama.cpp's tools")
        return found

    def environment(self) -> dict[str, str]:
        """Without `sparse`, dynattn is taken out even if the user's shell loads it."""
        if self.sparse:
            return llama.environment(tolerance=self.tolerance)
        ours = re.compile(rf"(?:[A-Za-z]:\\)?[^:]*{re.escape(llama.library().name)}:?")
        loaders = ("GGML_BACKEND_PATH", "LD_PRELOAD", "DYLD_INSERT_LIBRARIES")
        others = {name: ours.sub("", os.environ.get(name, "")) for name in loaders}
        return {name: text for name, text in (os.environ | others).items() if others.get(name, 1)}

    def check_log(self, log: str) -> None:
        """Fails unless dynattn served, so that stock is never compared with itself."""
        lines = re.findall(r"dynattn: (.*)", log)
        if self.sparse and not any(" is serving " in line for line in lines):
            why = (
                " ".join(lines) or "It may have ggml linked in; use a build with shared libraries."
            )
            raise ValueError(f"this host did not use dynattn. {why}")


def failure(program: str, log: str) -> OSError:
    last_lines = " | ".join(log.strip().splitlines()[-4:])
    return OSError(f"{Path(program).name} failed: {last_lines}")


def check_model(model: Path) -> None:
    with model.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{model} is not a GGUF file")


def load_text(path: Path | None) -> str:
    """The file, or else the prose of Python's own documentation."""
    return read_text(path) if path else "\n".join(dict.fromkeys(topics.values()))
