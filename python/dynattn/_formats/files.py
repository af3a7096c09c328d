"""Reading users' text, and the one way to write a file: whole or not at all, and over no input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .scratch import scratch_beside

MAX_TEXT_BYTES = 1 << 30
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")

Output = tuple[str, Path | None, tuple[str, ...]]
"""A flag, its path if given, and the suffixes allowed, or none for any."""


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GiB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start}); convert it") from None
    if "\0" in text:  # UTF-16 with no byte-order mark is valid UTF-8 too
        raise ValueError(f"{path} is not UTF-8 text (it has NUL bytes, as UTF-16 has); convert it")
    return text


def files_under(
    folder: Path, skips_hidden: bool = False, _ancestors: tuple[object, ...] = ()
) -> Iterator[Path]:
    """All but the folders, broken links included. It follows links, except back to an ancestor.

    Unlike `rglob`, it raises for a folder that it cannot read.
    """
    if (identity := _identity(folder)) in _ancestors:
        return
    for path in sorted(folder.iterdir()):
        if skips_hidden and path.name.startswith("."):
            continue
        if path.is_dir():
            yield from files_under(path, skips_hidden, (*_ancestors, identity))
        else:
            yield path


def _identity(path: Path) -> object:
    """Equal for all names of a file: hard and symbolic links, and spellings in another case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _check_writable(path: Path) -> Path:
    """Gives the file that `path` leads to."""
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ValueError(
            f"cannot write {path}: it must be a file in a folder that you can write to"
        )
    if target.is_symlink() or (path.exists() and not target.is_file()):
        raise ValueError(f"cannot write {path}: it is not an ordinary file")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    return target


def check_outputs(outputs: Iterable[Output], inputs: Iterable[str | Path | None]) -> None:
    """Fails before the work, rather than after it, if an output is an input or another output."""
    taken = {_identity(Path(name)): name for name in inputs if name is not None}
    for flag, path, suffixes in outputs:
        if path is None:
            continue
        if suffixes and path.suffix not in suffixes:
            raise ValueError(f"{flag} {path} must end in {' or '.join(suffixes)}")
        if (used := taken.get(_identity(path))) is not None:
            raise ValueError(f"{flag} {path} would overwrite {used}, which this command uses")
        _check_writable(path)
        taken[_identity(path)] = path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, with the same name, that takes `path`'s place only on success.

    It lies in a folder of its own, which also catches any temporary file of the writer's. A
    symbolic link is written through. An old file keeps its mode, and a new one gets the umask's.
    """
    target = _check_writable(path)
    with scratch_beside(target, path) as partial:
        partial.touch()
        mode = (target if target.exists() else partial).stat().st_mode & 0o777
        partial.unlink()  # so that a writer which makes nothing replaces nothing
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)


def check_new_folder(flag: str, path: Path) -> None:
    target = Path(os.path.realpath(path))
    if target.exists():
        raise ValueError(f"{flag} {path} exists; name a new folder")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: it must lie in a folder that you can write to")


@contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which becomes `path` only on success."""
    target = Path(os.path.realpath(path))
    with scratch_beside(target, path) as partial:
        partial.mkdir()
        yield partial
        partial.rename(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")
