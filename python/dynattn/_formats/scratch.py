"""The hidden folders in which outputs are written, and their removal after a process is killed.

A writer locks a file in its folder, and the system drops that lock however the process ends. So the
next writer in the same place can tell an abandoned folder from one that is in use.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX = ".dynattn-"
_LOCK = ".dynattn-lock"
_SECONDS_WITHOUT_LOCK = 24 * 3600  # after which a folder that was never locked is abandoned too

_in_use: set[Path] = set()


def _lock(file: IO[bytes]) -> None:
    """Raises OSError if another open file holds the lock."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_abandoned(folder: Path) -> bool:
    lock = folder / _LOCK
    if lock.exists() and lock.stat().st_size:  # its writer fills it once it holds the lock
        with lock.open("rb+") as file:
            _lock(file)
        return True
    return time.time() - folder.stat().st_mtime > _SECONDS_WITHOUT_LOCK


def _remove_abandoned(parent: Path) -> None:
    for pattern in ("?" * 8, "?" * 8 + "-abandoned"):  # mkdtemp's names
        for folder in parent.glob(_PREFIX + pattern):
            with suppress(OSError):  # as when it is locked, or is another user's
                if folder not in _in_use and _is_abandoned(folder):
                    shutil.rmtree(folder)


@contextmanager
def scratch_beside(target: Path, path: Path) -> Iterator[Path]:
    """Gives `path`'s name in a new folder, which goes afterwards. An error there names `path`."""
    _remove_abandoned(target.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=target.parent))
    _in_use.add(folder)
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # a file system may have no locks
                _lock(lock)
                lock.write(str(os.getpid()).encode())
            yield folder / path.name
    except OSError as error:
        if not str(error.filename or folder).startswith(str(folder)):
            raise
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _in_use.discard(folder)


def remove_unfinished() -> None:
    """For a process that is about to end without unwinding, while a writer may still run."""
    for folder in _in_use.copy():
        with suppress(OSError):  # renamed first, so that the writer can add nothing to it
            shutil.rmtree(folder.rename(f"{folder}-abandoned"))
