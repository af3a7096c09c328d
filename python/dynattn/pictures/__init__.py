"""The pictures of `dynattn compare` and `dynattn show`."""

from pathlib import Path

from matplotlib.figure import Figure

from .._files import check_writable, replacing

_SUFFIXES = (".png", ".svg", ".pdf")


def check_picture_path(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--output {path} must end in {', '.join(_SUFFIXES)}")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=100)
