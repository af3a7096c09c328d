"""A user's data, as one file or a folder of them."""

from collections import defaultdict
from pathlib import Path

from ..._formats.files import files_under


def list_files(given: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Taken from each subfolder in turn, so that the first few cover them all."""
    if not given.is_dir():
        return [given]
    groups = defaultdict(list)
    for path in files_under(given, skips_hidden=True):
        wanted = path.suffix.lower() in suffixes
        if not path.exists() and (wanted or not path.suffix):  # it may have led to a folder
            raise ValueError(f"{path} is a broken link")
        if wanted and path.is_file():
            groups[path.parent].append(path)
    if not groups:
        raise ValueError(f"{given} has no files that end in {', '.join(suffixes)}")
    ranked = [(place, path) for paths in groups.values() for place, path in enumerate(paths)]
    return [path for _, path in sorted(ranked)]
