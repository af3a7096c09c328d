"""Versioned files in their three containers: safetensors, JSON and TOML."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .files import read_text, replacing, write_text

MAX_TOML_BYTES = 1 << 20


@dataclass(frozen=True)
class Format:
    """Whatever goes wrong inside a `reading` block becomes one line that names the file."""

    name: str
    version: int
    noun: str  # what a message calls such a file
    writer: str = ""  # the command, unless people write it

    def _check_version(self, found: Any) -> None:
        text = str(found).removesuffix(".0")
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"its version must be a whole number from 1, not {found!r}")
        if int(text) > self.version:
            raise ValueError(f"it has version {text}, which needs a newer dynattn")

    def _check_header(self, header: Any) -> None:
        if not isinstance(header, dict) or header.get("format") != self.name:
            raise ValueError(f"`dynattn {self.writer}` did not write it")
        self._check_version(header["version"])

    @contextmanager
    def _explaining(self, path: Path) -> Iterator[None]:
        refusal = f"{path} is not a usable {self.noun}"
        try:
            if not path.exists() or path.is_dir():
                raise ValueError("there is no such file")
            yield
        except SafetensorError as error:
            raise ValueError(f"{refusal}: it is cut short, or not safetensors ({error})") from None
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"{refusal}: it is cut short, or not JSON ({error})") from None
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise ValueError(f"{refusal}: it is not TOML in UTF-8 ({error})") from None
        except KeyError as error:
            raise ValueError(f"{refusal}: it lacks {error}") from None
        except (ValueError, TypeError, OSError) as error:
            raise ValueError(f"{refusal}: {error}") from None

    @contextmanager
    def reading_tensors(self, path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
        """Gives the open file and its metadata."""
        with self._explaining(path), safe_open(path, "numpy") as file:
            self._check_header(file.metadata())
            yield file, file.metadata()

    @contextmanager
    def reading_json(self, path: Path) -> Iterator[dict[str, Any]]:
        with self._explaining(path):
            fields = json.loads(read_text(path))
            self._check_header(fields)
            yield fields

    @contextmanager
    def reading_toml(self, path: Path) -> Iterator[dict[str, Any]]:
        """Gives the table less its `version`, which is 1 when absent."""
        with self._explaining(path):
            with path.open("rb") as file:
                data = file.read(MAX_TOML_BYTES + 1)
            if len(data) > MAX_TOML_BYTES:
                raise ValueError(f"it is over {MAX_TOML_BYTES} bytes, too large for settings")
            table = tomllib.loads(data.decode("utf-8-sig"))
            self._check_version(table.pop("version", 1))
            yield table

    def write_tensors(
        self, path: Path, tensors: dict[str, NDArray[Any]], metadata: dict[str, str]
    ) -> None:
        header = {"format": self.name, "version": str(self.version)}
        packed = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        with replacing(path) as partial:
            try:
                save_file(packed, partial, header | metadata)
            except SafetensorError as error:
                raise OSError(error) from None

    def write_json(self, path: Path, fields: dict[str, Any]) -> None:
        header = {"format": self.name, "version": self.version}
        write_text(path, json.dumps(header | fields, indent=1) + "\n")


CAPTURE = Format("dynattn-capture", 1, "capture", "capture")
PROFILE = Format("dynattn-profile", 1, "profile", "tune")
PREDICTORS = Format("dynattn-predictors", 1, "file of predictors", "train")
PROGRESS = Format("dynattn-progress", 2, "progress file", "eval --resume")
CHECKPOINT = Format("dynattn-checkpoint", 2, "checkpoint", "adapt --resume")
DESIGN = Format("dynattn-design", 1, "design")
ENERGY = Format("dynattn-energy", 1, "energy table")
