"""Statistics that stay on the device until someone reads them."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, SupportsFloat

import torch

from ..stats import Stats, timing_for

_COLUMNS = ("head_visible", "head_kept")


class _DeviceCounts(Sequence[int]):
    """Stands in for a list of `Stats`. Reading it waits for the device."""

    def __init__(self, earlier: Sequence[int], counts: torch.Tensor, column: int) -> None:
        self.earlier, self.counts, self._column = earlier, counts, column

    def __iter__(self) -> Iterator[int]:
        later = self.counts[:, self._column].tolist()
        return (a + b for a, b in zip_longest(self.earlier, later, fillvalue=0))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return max(len(self.earlier), len(self.counts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(self))


class _DeviceSum:
    """Stands in for a float of `Stats`, to which tensors add. Reading it waits for the device."""

    def __init__(self, earlier: SupportsFloat, device: torch.device) -> None:
        self._earlier, self.later = earlier, _zeros((), torch.float64, device)

    def __float__(self) -> float:
        return float(self._earlier) + self.later.item()

    def __add__(self, other: SupportsFloat) -> float:
        return float(self) + float(other)

    __radd__ = __add__

    def __truediv__(self, divisor: float) -> float:
        return float(self) / divisor


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # or a later call outside that mode could not add to it
        return torch.zeros(shape, dtype=dtype, device=device)


def _refuse_timing(stats: Stats) -> None:
    if timing_for(stats):
        raise NotImplementedError("time_stages is not supported on CUDA; use a profiler")


def counts_for(stats: Any, heads: int, device: torch.device) -> torch.Tensor:
    """The `[heads, 2]` tensor to which a call adds its visible and kept scores."""
    _refuse_timing(stats)
    counts: torch.Tensor | None = getattr(stats.head_kept, "counts", None)
    if counts is None or counts.device != device or len(counts) != heads:
        counts = _zeros((heads, 2), torch.int64, device)
        for column, name in enumerate(_COLUMNS):
            setattr(stats, name, _DeviceCounts(getattr(stats, name), counts, column))
    return counts


def add_dense(stats: Stats, heads: int, scores: int) -> None:
    """Counts a dense call whose heads each see this many scores, without a kernel."""
    _refuse_timing(stats)
    for name in _COLUMNS:
        owner, field = stats, name
        if isinstance(getattr(stats, name), _DeviceCounts):
            owner, field = getattr(stats, name), "earlier"
        pairs = zip_longest(getattr(owner, field), [scores] * heads, fillvalue=0)
        setattr(owner, field, [a + b for a, b in pairs])


def add_sparse(stats: Any, counts: torch.Tensor, errors: torch.Tensor) -> None:
    """Adds what a sparse call left in `dynattn_cuda_launch`'s arrays of these names."""
    counts_for(stats, len(counts), counts.device).add_(counts)
    total = stats._variance
    if not isinstance(total, _DeviceSum) or total.later.device != errors.device:
        total = stats._variance = _DeviceSum(total, errors.device)
    total.later.add_(counts[:, 0].sum() * errors[0] / errors[1].clamp(min=1))
    stats._dropped = math.nan  # the kernels do not estimate it


def describe(stats: Stats, path: str, isa: str, note: str, workspace_bytes: int = 0) -> None:
    stats.paths[path] += 1
    stats.path, stats.isa, stats.note, stats.workspace_bytes = path, isa, note, workspace_bytes
