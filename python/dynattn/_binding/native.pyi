"""The compiled module, whose source is in python/native. The libraries run without the GIL."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NewType, Protocol

_Array = Any
_Call = NewType("_Call", object)
_Cache = NewType("_Cache", object)
_Sequence = NewType("_Sequence", object)
_Design = NewType("_Design", object)
_Keywords = dict[str, Any]
_Pattern = tuple[tuple[int, int, int, int], int, dict[str, Any]]  # shape, tile_rows, arrays
_Stats = dict[str, Any] | None  # None if `time_stages` is None
_Stream = tuple[int, int]  # device index, cudaStream_t
_Vectors = tuple[int, ...]  # the fields of dynattn_cuda_vectors: count, tile_rows, the addresses

KEYWORDS: dict[str, str]  # each keyword's kind

class Core(Protocol):
    def version(self) -> str: ...
    def methods(self) -> list[str]: ...
    def instruction_sets(self) -> list[str]: ...
    def describe(
        self, operands: tuple[_Array, ...], keywords: _Keywords, device: Any, threads: int, /
    ) -> tuple[_Call, int, int, int, int, int, int, int]:
        """The call, its most dimensions, batch, heads, key heads, rows, keys and value size."""
    def check_options(self, keywords: _Keywords, heads: int, /) -> None: ...
    def attention(
        self,
        operands: tuple[_Array, ...],
        keywords: _Keywords,
        threads: int,
        allocate: Callable[[tuple[int, ...]], _Array],
        rows_first: bool,
        time_stages: bool | None,
        log_sum_exp: _Array | None,
        /,
    ) -> tuple[_Array, _Stats]: ...
    def backward(self, call: _Call, output: _Array, q: _Array, k: _Array, v: _Array, /) -> None: ...
    def project(
        self,
        input: _Array,
        reduction: _Array,
        weights: _Array,
        cos: _Array | None,
        sin: _Array | None,
        output: _Array,
        keywords: _Keywords,
        threads: int,
        /,
    ) -> None: ...
    def predict(self, call: _Call, estimates: _Array, /) -> None: ...
    def select(
        self, call: _Call, estimates: _Array | None, time_stages: bool | None, /
    ) -> tuple[_Pattern, _Stats]: ...
    def schedule(
        self, pattern: _Pattern, slots: int, width: int, strip: int, span: int, /
    ) -> tuple[bytearray, bytearray]:
        """The offsets and the slots."""
    def execute(
        self, call: _Call, pattern: _Pattern, output: _Array, time_stages: bool | None, /
    ) -> _Stats: ...
    def sequence_create(self) -> _Sequence: ...
    def sequence_fork(self, sequence: _Sequence, /) -> _Sequence: ...
    def sequence_crop(self, sequence: _Sequence, length: int, /) -> None: ...
    def sequence_invalidate(self, sequence: _Sequence, begin: int, end: int, /) -> None: ...
    def cache_create(self) -> _Cache: ...
    def cache_crop(self, cache: _Cache, length: int, /) -> None: ...
    def cache_reorder(self, cache: _Cache, int64_sources: _Array, /) -> None: ...

class Simulator(Protocol):
    def presets(self) -> list[str]: ...
    def design(self, preset: str, parameters: dict[str, float], /) -> _Design:
        """Checked."""
    def describe(self, design: _Design, /) -> tuple[str, dict[str, float]]:
        """Its kind and parameters."""
    def run(
        self,
        design: _Design,
        pattern: _Pattern,
        head_size: int,
        causal: bool,
        group: int,
        visit: Callable[[str, int, int, int, int, int], object] | None,
        /,
    ) -> tuple[dict[str, int], list[tuple[str, str, int, int]]]:
        """The counters, and events as (unit, kind, width, count). `visit` gets a span's fields."""
    def run_head(
        self,
        design: _Design,
        rows_keys_and_size: tuple[int, int, int],
        operands: tuple[_Array, ...],
        scale: float,
        causal: bool,
        selects: bool,
        mask: _Array,
        output: _Array | None,
        /,
    ) -> float:
        """Fills `output`, and `mask` if `selects`, as the chip does. Gives the output's unit."""

class Cuda(Protocol):
    def set_device_arrays(self, call: _Call, extents: int, sinks: int, /) -> None: ...
    def plan(self, call: _Call, output: _Array, /) -> tuple[int, int, str, str]:
        """The workspace's bytes, tile_rows, the path and the note."""
    def attention(
        self,
        call: _Call,
        output: _Array,
        stream: _Stream,
        workspace: int,
        workspace_bytes: int,
        counts: int,
        errors: int,
        kept: int,
        doublings: int,
        /,
    ) -> None: ...
    def sddmm(self, call: _Call, vectors: _Vectors, stream: _Stream, /) -> None: ...
    def softmax(self, call: _Call, vectors: _Vectors, stream: _Stream, /) -> None: ...
    def spmm(self, call: _Call, vectors: _Vectors, output: _Array, stream: _Stream, /) -> None: ...

class Peak(Protocol):
    def spin(self) -> float: ...

def open_core(path: Path, /) -> Core: ...
def open_simulator(path: Path, /) -> Simulator: ...
def open_cuda(path: Path, /) -> Cuda: ...
def open_peak(path: Path, /) -> Peak: ...
def whole_number(value: Any, name: str, least: int = 1, /) -> int: ...
