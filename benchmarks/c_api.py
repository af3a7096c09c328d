"""Calls any build of the C library through ctypes, so that two builds can run in one process."""

import ctypes as c
import math
from typing import Any

import numpy as np

DTYPES = {"f32": 0, "bf16": 1, "f16": 2, "q8_0": 4, "q4_0": 5}
BLOCK = 32  # numbers in a block of q8_0 or q4_0


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("dtype", c.c_int32),
        *_fields(c.c_int64 * 4, "shape stride"),
    )


class Problem(c.Structure):
    """As the first release has it, which every later one accepts."""

    _fields_ = (
        ("size", c.c_size_t),
        *_fields(Tensor, "q k v mask bias"),
        *_fields(c.c_void_p, "extents alibi_slopes sinks"),
        *_fields(c.c_double, "scale softcap"),
        *_fields(c.c_int64, "window_before window_after"),
        *_fields(c.c_int32, "causal alignment"),
    )


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        *_fields(c.c_char_p, "method predictor"),
        *_fields(c.c_int32, "query_pruning bits"),
        *_fields(c.c_void_p, "learned_q learned_k"),
        *_fields(c.c_int32, "tile_rows m n top_k"),
        ("density", c.c_double),
        *_fields(c.c_int32, "near_keys global_tokens"),
        ("threshold", c.c_double),
        ("level_count", c.c_int32),
        *_fields(c.c_void_p, "thresholds levels head_factors"),
        *_fields(c.c_int32, "never_dense threads"),
        ("isa", c.c_char_p),
        *_fields(c.c_void_p, "cache hooks"),
        ("tolerance", c.c_double),
        ("sequences", c.c_void_p),
        ("reports_changes", c.c_int32),
    )


class Stats(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        *_fields(c.c_void_p, "head_visible head_kept"),
        ("time_stages", c.c_int32),
        *_fields(c.c_int64, "visible kept"),
        *_fields(c.c_char_p, "path isa note"),
        ("workspace_bytes", c.c_int64),
        *_fields(c.c_double, "pack predict select execute dropped_weight error"),
    )


def store(x: np.ndarray, dtype: str) -> np.ndarray:
    """The bytes of each row in that format."""
    if dtype in ("f32", "f16"):
        return x.astype(f"f{int(dtype[1:]) // 8}", order="C").view("u1")
    x = x.astype("f4", order="C")
    if dtype == "bf16":
        return ((x.view("u4") + 0x8000) >> 16).astype("u2").view("u1")
    blocks = x.reshape(*x.shape[:-1], -1, BLOCK)
    scales = (abs(blocks).max(-1, keepdims=True) / (127 if dtype == "q8_0" else 7)).astype("f2")
    levels = np.rint(blocks / np.maximum(scales.astype("f4"), 1e-20)).clip(-127, 127).astype("i1")
    if dtype == "q4_0":
        levels = (levels[..., :16] + 8) | (levels[..., 16:] + 8) << 4
    return np.concatenate([scales.view("u1"), levels.view("u1")], -1).reshape(*x.shape[:-1], -1)


def view(stored: np.ndarray, dtype: str, size: int) -> Tensor:
    """One batch item, from the [head, row, byte] array that holds `size` numbers a row."""
    heads, rows, row_bytes = stored.shape
    strides = [step * size // row_bytes for step in stored.strides[:2]]
    return Tensor(stored.ctypes.data, DTYPES[dtype], (1, heads, rows, size), (0, *strides, 1))


class Library:
    def __init__(self, path: str) -> None:
        self.c = c.CDLL(path)
        self.c.dynattn_last_error.restype = c.c_char_p

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.c.dynattn_last_error().decode())

    def new_cache(self) -> int | None:
        cache = c.c_void_p()
        self.check(self.c.dynattn_cache_create(None, c.byref(cache)))
        return cache.value


def causal_problem(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Problem:
    return Problem(
        c.sizeof(Problem), q, k, v, scale=scale, window_before=-1, window_after=-1, causal=1
    )


def options(**given: Any) -> Options:
    """Unless it sets `reports_changes`, it has the size that release 0.1.0 knows."""
    size = c.sizeof(Options) if "reports_changes" in given else Options.sequences.offset
    return Options(size, **{"threshold": math.nan, "tolerance": math.nan} | given)


def attend(
    library: Library, operands: Any, scale: float, given: Options, causal: bool = True
) -> tuple[np.ndarray, Stats]:
    """Attention over q, k and v as [head, row, channel] arrays of f32 or f16, and its counts."""
    q, _, v = operands
    output = np.empty((*q.shape[:2], v.shape[2]), "f4")
    *inputs, result = (
        view(x.view("u1"), f"f{8 * x.itemsize}", x.shape[2]) for x in (*operands, output)
    )
    problem = causal_problem(*inputs, scale)
    problem.causal = causal
    stats = Stats(c.sizeof(Stats))
    library.check(library.c.dynattn_attention(*map(c.byref, (problem, given, result, stats))))
    return output, stats


def row_errors(output: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Each row's error relative to its exact output, which is what `tolerance` limits."""
    return (np.linalg.norm(output - exact, axis=-1) / np.linalg.norm(exact, axis=-1)).ravel()
