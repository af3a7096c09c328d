"""The simulator's arithmetic on the chip's own words, for tests that drive the RTL from Python."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

LIBRARY = Path(__file__).resolve().parents[2] / "build/release/lib/libdynattn_sim.so"
_REGISTERS = "query_factor key_factor estimate_factor estimate_shift score_shift high low"


class _Head(ctypes.Structure):
    """dynattn_sim_head."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_int64) for name in ("rows", "keys")),
        *((name, ctypes.c_int32) for name in ("head_size", "causal")),
        *((name, ctypes.c_void_p) for name in "qkv"),
        *((name, ctypes.c_int32) for name in _REGISTERS.split()),
        ("output_scale", ctypes.c_double),
    )


@dataclass(frozen=True)
class Words:
    """One head as it lies in memory. Each tensor is int16, `[rows, size]`."""

    scales: Any  # one row of four words
    q: Any
    k: Any
    v: Any
    output: Any
    shares: tuple[int, int]  # high and low
    kept: int


def reference(
    preset: str, q: Any, k: Any, v: Any, scale: float, causal: bool, **changes: float
) -> Words:
    library, design = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p()
    library.dynattn_sim_last_error.restype = ctypes.c_char_p

    def call(name: str, *arguments: Any) -> None:
        pointers = (x.ctypes if isinstance(x, np.ndarray) else x for x in arguments)
        if getattr(library, f"dynattn_sim_{name}")(*pointers):
            raise ValueError(library.dynattn_sim_last_error().decode())

    floats = [np.ascontiguousarray(x, np.float32) for x in (q, k, v)]
    words = [np.empty(x.shape, np.int16) for x in (q, k, v, q)]
    mask = np.empty((len(q), len(k)), np.uint8)
    head = _Head(ctypes.sizeof(_Head), len(q), len(k), q.shape[1], causal)
    head.q, head.k, head.v = (x.ctypes.data for x in words[:3])
    call("design_create", preset.encode(), ctypes.byref(design))
    try:
        for key, value in changes.items():
            call("design_set", design, key.encode(), ctypes.c_double(value))
        call("quantize", design, *floats, ctypes.c_double(scale), ctypes.byref(head))
        call("select", design, ctypes.byref(head), mask)
        call("execute", design, ctypes.byref(head), mask, words[3])
    finally:
        library.dynattn_sim_design_destroy(design)
    record = head.query_factor | head.estimate_factor << 32
    record |= head.estimate_shift << 48 | head.score_shift << 56
    scales = np.array([[record]], "<u8").view(np.int16)
    return Words(scales, *words, (head.high, head.low), int(mask.sum()))
