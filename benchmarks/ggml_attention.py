"""Times attention alone on a capture file: a ggml host's flash attention against dynattn's.

LIBRARY is ik_llama.cpp's libggml.so, or llama.cpp's libggml-cpu.so. Both sides run what the host
would send, with its memory layout: batches of 512 rows at depths spread evenly over the capture,
and decoding steps at its end. The processor's caches are emptied before each step, as the rest of a
model would. Errors are relative to exact attention.
"""

import argparse
import ctypes
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dynattn
from dynattn._formats.captures import Layer, read_capture
from dynattn._measure import cpu_name, race

BATCH = 512
KEY_PADDING, ROW_PADDING = 256, 64  # the multiples that the hosts round their masks up to
TYPES = {"f32": 0, "f16": 1, "q8_0": 8}
Array = NDArray[Any]


class InitParameters(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, path: Path, threads: int) -> None:
        # Global, so that dynattn finds the host's OpenMP runtime and shares its threads.
        self.library = ctypes.CDLL(str(path.resolve()), ctypes.RTLD_GLOBAL)
        self.backend = self.call("backend_cpu_init")
        self.call("backend_cpu_set_n_threads", self.backend, threads)

    def call(self, name: str, *arguments: object) -> Any:
        """Takes the result for a pointer."""
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def tensor(self, context: Any, values: Array, kind: str) -> Any:
        values = np.ascontiguousarray(values, np.float32)
        sizes = [c_int64(size) for size in values.shape[::-1]]
        tensor = self.call("new_tensor_3d", context, TYPES[kind], *sizes)
        source, target = c_void_p(values.ctypes.data), self.call("get_data", tensor)
        rows = c_int64(values.size // values.shape[-1])
        self.call("quantize_chunk", TYPES[kind], source, target, c_int64(0), rows, sizes[0], None)
        return tensor

    @contextmanager
    def attention(
        self, q: Array, k: Array, v: Array, scale: float, cache: str
    ) -> Iterator[Callable[[], Array]]:
        """Gives a function that runs causal attention on arrays of [row, head, column]."""
        rows, keys = len(q), len(k)
        padded_rows = -(-rows // ROW_PADDING) * ROW_PADDING if self.pads_rows else rows
        hidden = np.arange(keys) > keys - rows + np.arange(padded_rows)[:, None]
        room = 2**24 + 8 * q.size + 4 * (k.size + v.size) + 2 * hidden.size
        context = self.call("init", InitParameters(room, None, False))
        mask = self.tensor(context, np.where(hidden, -np.inf, 0)[None], "f16")
        stored = [self.tensor(context, *x) for x in ((q, "f32"), (k, cache), (v, cache))]
        heads = [self.call("permute", context, x, 0, 2, 1, 3) for x in stored]
        node = self.call("flash_attn_ext", context, *heads, mask, *map(c_float, (scale, 0, 0)))
        graph = self.call("new_graph", context)
        self.call("build_forward_expand", graph, node)
        data = ctypes.cast(self.call("get_data", node), ctypes.POINTER(c_float))
        output = np.ctypeslib.as_array(data, (rows, q.shape[1], v.shape[2]))

        def run() -> Array:
            if self.library.ggml_backend_graph_compute(self.backend, graph):
                raise SystemExit("the host's attention failed")
            return output

        yield run
        self.call("free", context)

    @property
    def pads_rows(self) -> bool:
        return hasattr(self.library, "iqk_flash_attn_noalibi")


def measure(ggml: Ggml, layer: Layer, rows: int, end: int, options: argparse.Namespace) -> Array:
    """The host's seconds and ours, then its error and ours, for the `rows` rows before `end`."""
    q = np.ascontiguousarray(layer.q[0, :, end - rows : end].swapaxes(0, 1), np.float32)
    k, v = (np.ascontiguousarray(x[0, :, :end].swapaxes(0, 1), "f2") for x in (layer.k, layer.v))
    operands = [x.swapaxes(0, 1)[None] for x in (q, k, v)]
    keywords = layer.keywords | {"alignment": "bottom_right", "threads": options.threads}
    sparse = {"sequences": [dynattn.Sequence()], "reports_changes": True}
    sparse |= {"tolerance": options.tolerance} if options.tolerance else {}
    is_step = rows < BATCH
    ballast = np.ones(is_step * options.evict * 2**20 // 8, np.int64)

    @contextmanager
    def cold(_: str) -> Iterator[None]:
        ballast.sum()
        yield

    def ours(more: dict[str, Any] = sparse) -> Any:
        return dynattn.attention(*operands, **keywords, **more)[0].swapaxes(0, 1)

    exact = ours({"method": "dense"})
    with ggml.attention(q, k, v, layer.scale, options.cache) as host:
        errors = [np.linalg.norm(run() - exact) / np.linalg.norm(exact) for run in (host, ours)]
        seconds = race(
            {"host": host, "ours": ours}, options.rounds * (5 if is_step else 1), 0, cold
        )
    return np.array([*map(statistics.median, seconds.values()), *errors])


def report(work: str, results: list[Array]) -> None:
    host, ours, host_error, our_error = np.mean(results, axis=0)
    print(
        f"{work}: host {1000 * host:.3f} ms, dynattn {1000 * ours:.3f} ms, ratio {host / ours:.2f};"
        f" errors {host_error:.2%} and {our_error:.2%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("library", type=Path)
    add("capture", type=Path, help="a file from `dynattn capture`")
    add("--length", type=int, help=f"use only this many tokens, a multiple of {KEY_PADDING}")
    add("--depths", type=int, default=4, help="how many batches stand for the prefill; may be 0")
    add("--step-rows", type=int, nargs="*", default=[1], help="the rows in a decoding step")
    add("--cache", choices=TYPES, default="q8_0", help="the host's cache type; ours is f16")
    add("--tolerance", type=float)
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    add("--evict", type=int, default=96, help="the MiB to read before each step")
    add("--each-layer", action="store_true", help="also print each layer's steps")
    options = parser.parse_args()
    layers = read_capture(options.capture).layers
    captured = layers[0].q.shape[2]
    length = options.length or captured // KEY_PADDING * KEY_PADDING
    if length % KEY_PADDING or not BATCH <= length <= captured:
        parser.error(f"--length must be a multiple of {KEY_PADDING} from {BATCH} to {captured}")
    if not all(layer.causal for layer in layers):
        parser.error(f"{options.capture} is not of a decoder")

    ggml = Ggml(options.library, options.threads)
    print(f"{cpu_name()}, {options.threads} threads, mean of {len(layers)} layers")
    middles = [length * (2 * i + 1) // (2 * options.depths) for i in range(options.depths)]
    ends = [max(BATCH, (middle + BATCH // 2) // KEY_PADDING * KEY_PADDING) for middle in middles]
    if ends:
        batches = [measure(ggml, layer, BATCH, end, options) for end in ends for layer in layers]
        report(f"mean batch of {BATCH} in a prefill of {length}", batches)
    for rows in options.step_rows:
        steps = [measure(ggml, layer, rows, length, options) for layer in layers]
        for layer, step in zip(layers, steps, strict=True):
            if options.each_layer:
                report(f"  {layer.name}", [step])
        report(f"step of {rows} at {length}", steps)


if __name__ == "__main__":
    main()
