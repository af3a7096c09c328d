"""What decoding steps keep between calls: a summary of the keys and values."""

import operator
from array import array
from collections.abc import Iterable

from .libraries import core


class Sequence:
    """A summary of one sequence's keys and values in one layer, which makes its decoding sparse.

    Pass one for each batch item as `sequences=[...]`, with the whole key and value tensors. Keys
    count from the start of the item's extent. Each step checks for keys that were overwritten,
    unless `reports_changes=True` promises that `crop` and `invalidate` are told of them all. That
    is faster. One sequence serves one item of one call at a time.
    """

    def __init__(self) -> None:
        self._handle = core.sequence_create()  # owns the C sequence; a running call holds it too

    def fork(self) -> "Sequence":
        """An independent sequence that starts with the same keys, and shares their summary."""
        fork = Sequence.__new__(Sequence)
        fork._handle = core.sequence_fork(self._handle)
        return fork

    def crop(self, length: int) -> None:
        """Forgets the keys from index `length` on. Crop to 0 for a new prompt."""
        core.sequence_crop(self._handle, length)

    def invalidate(self, begin: int, end: int) -> None:
        """Reports that the keys or values from `begin` up to `end` have been overwritten."""
        core.sequence_invalidate(self._handle, begin, end)

    def __reduce__(self) -> tuple[type["Sequence"], tuple[()]]:
        """A copy starts empty, and summarises the keys again on its first step."""
        return Sequence, ()


class Cache:
    """One layer's `Sequence` for each place in a batch.

    Pass it as `cache=` with the whole key and value tensors. One cache serves one call at a time.
    """

    def __init__(self) -> None:
        self._handle = core.cache_create()  # owns the C cache; a running call holds it too

    def crop(self, length: int) -> None:
        """Forgets the keys from index `length` on. Crop to 0 for a new prompt."""
        core.cache_crop(self._handle, length)

    def reorder(self, sources: Iterable[int]) -> None:
        """Makes batch item i continue what was item `sources[i]`, as beam search does."""
        core.cache_reorder(self._handle, array("q", map(operator.index, sources)))

    def __reduce__(self) -> tuple[type["Cache"], tuple[()]]:
        """A copy starts empty, and packs the keys again on its first call."""
        return Cache, ()
