"""How far dynattn moves a model's predictions, by the host's own llama-perplexity."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .depth import stock_and_sparse
from .host import Host, failure

_CHARACTERS_PER_TOKEN = 16


def _run(host: Host, *arguments: object) -> None:
    program = host.program("llama-perplexity")
    done = subprocess.run(
        [program, *host.arguments, *map(str, arguments)],
        env=host.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if short := re.search(
        r"need at least (\d+) tokens.*?only (\d+) tokens", done.stdout, re.DOTALL
    ):
        raise ValueError(f"the text has {short[2]} tokens, but llama-perplexity needs {short[1]}")
    if done.returncode:
        raise failure(program, done.stdout)
    host.check_log(done.stdout)


def _read_logits(path: Path, length: int, windows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The tokens that were predicted, and a record of each prediction.

    The program scores the second half of each window. A record holds 16-bit levels, which give
    log probabilities as scale * level + least.
    """
    has_header = path.exists() and path.stat().st_size >= 20
    if not has_header or np.fromfile(path, "S8", 1)[0] != b"_logits_":
        raise ValueError(f"llama-perplexity scored nothing; it needs {2 * length} tokens of text")
    saved_length, vocabulary, filled = map(int, np.fromfile(path, "<i4", 3, offset=8))
    if filled < windows:
        raise ValueError(f"the text fills {filled} windows, but --windows is {windows}")
    tokens = np.fromfile(path, "<i4", windows * saved_length, offset=20).reshape(windows, -1)
    targets = tokens[:, saved_length // 2 + 1 :].ravel()
    fields = [("scale", "<f4"), ("least", "<f4"), ("levels", "<u2", vocabulary)]
    record = np.dtype([*fields, ("padding", "<u2", vocabulary % 2)])
    if path.stat().st_size != 20 + tokens.nbytes + len(targets) * record.itemsize:
        raise ValueError("llama-perplexity's file of logits is incomplete; is the disk full?")
    return targets, np.memmap(path, record, "r", 20 + tokens.nbytes)


def _compare(targets: NDArray[Any], stock: NDArray[Any], ours: NDArray[Any]) -> dict[str, float]:
    rows = []
    for target, *records in zip(targets, stock, ours, strict=True):
        p, q = (x["scale"] * x["levels"].astype(np.float64) + x["least"] for x in records)
        # Level 0 stands for everything below a floor, so those tokens say nothing.
        weights = np.exp(p) * (records[0]["levels"] > 0)
        rows.append((p[target], q[target], weights @ (p - q), p.argmax() == q.argmax()))
    stock_scores, our_scores, divergences, agreements = np.transpose(rows)
    return {
        "stock_perplexity": float(np.exp(-stock_scores.mean())),
        "perplexity": float(np.exp(-our_scores.mean())),
        "kl_divergence": float(divergences.mean()),
        "kl_standard_error": float(divergences.std() / np.sqrt(len(rows))),
        "same_top_token": float(agreements.mean()),
    }


def measure_quality(
    host: Host, model: Path, text: str, length: int, windows: int, progress: Callable[[float], None]
) -> dict[str, float]:
    """Works from the program's files, because it may end before its log has been printed."""
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "text")
        start.write_text(text[: _CHARACTERS_PER_TOKEN * length * max(windows, 2)], "utf-8")
        arguments = ["-m", model, "-f", start, "-c", length, "--chunks", windows]
        logits = {}
        for name, way in reversed(stock_and_sparse(host).items()):  # ours first, as it may fail
            _run(way, *arguments, "--kl-divergence-base", Path(folder, name))
            targets, logits[name] = _read_logits(Path(folder, name), length, windows)
            progress(0.3 if way.sparse else 0.9)
        return _compare(targets, logits.pop("stock"), logits.pop("dynattn"))
