"""Times cold decoding steps on real activations, and measures each row's error.

The contenders take turns. Each runs one step of every layer, after a pass over other memory has
emptied the processor's caches; that pass also measures the machine's bandwidth.
"""

import argparse
import ctypes as c
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import c_api
import numpy as np
from ggml_attention import Ggml

from dynattn._binding.libraries import library_path
from dynattn._formats.captures import read_capture

FLUSHED_BYTES = 128 << 20
DEFAULT_TOLERANCE = 0.15
LATENT_SIZE, LATENT_VALUE_SIZE = 576, 512


@dataclass
class Layer:
    q: np.ndarray  # [head, row, size] in f32, for the last rows only
    k: np.ndarray  # [head, key, byte]
    v: np.ndarray
    sizes: tuple[int, int]
    scale: float
    peer: Callable[[], np.ndarray] | None  # runs the last step in a ggml host


@dataclass
class Contender:
    name: str
    library: c_api.Library
    options: list[c_api.Options]  # by layer
    seconds: list[list[float]] = field(default_factory=list)  # by step and layer
    errors: list[np.ndarray] = field(default_factory=list)
    stats: list[c_api.Stats] = field(default_factory=list)


def widen(q: np.ndarray, k: np.ndarray, v: np.ndarray, merged: int, heads: int | None) -> Any:
    """Joins key heads into wider ones, and rotates them, which leaves every score as it was.

    With `heads`, the shape is latent attention's, whose further query heads repeat earlier rows.
    """
    sharing, size = len(q) // len(k), k.shape[-1]
    k, v = (np.concatenate([x[i::merged] for i in range(merged)], -1) for x in (k, v))
    if heads:
        k = np.concatenate([k, v], -1)[..., :LATENT_SIZE]
    wide = np.zeros((*q.shape[:2], k.shape[-1]), "f4")
    for head in range(len(q)):
        first = head // sharing % merged * size
        wide[head, :, first : first + size] = q[head]
    if heads:
        wide = np.stack([np.roll(wide[h % len(q)], h // len(q), 0) for h in range(heads)])
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=[k.shape[-1]] * 2))[0]
    return wide @ rotation.astype("f4"), k.astype("f4") @ rotation.astype("f4"), v


def aligned(stored: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as an engine's keys do and NumPy's arrays do not."""
    room = np.empty(stored.size + 64, "u1")
    copy = room[-room.ctypes.data % 64 :][: stored.size].reshape(stored.shape)
    copy[...] = stored
    return copy


def load_layers(a: argparse.Namespace, stack: ExitStack) -> list[Layer]:
    def laid_out(x: np.ndarray) -> np.ndarray:
        if a.by_head:
            return aligned(c_api.store(x, a.dtype))
        return aligned(c_api.store(x.swapaxes(0, 1), a.dtype)).swapaxes(0, 1)

    layers = []
    ggml = a.ggml and Ggml(a.ggml, a.threads)
    captured = read_capture(a.capture).layers
    for layer in [captured[place] for place in a.layers] if a.layers else captured:
        first = a.depth - (a.steps + 1) * a.rows
        q = layer.q[0, :, first : a.depth].astype("f4", order="C")
        k, v, scale = layer.k[0, :, : a.depth], layer.v[0, :, : a.depth], layer.scale
        if a.merge > 1 or a.latent:
            q, k, v = widen(q, k, v, len(k) if a.latent else a.merge, a.latent)
        sizes = k.shape[-1], LATENT_VALUE_SIZE if a.latent else v.shape[-1]
        keys = laid_out(k)
        values = keys[..., : keys.shape[-1] * sizes[1] // sizes[0]] if a.latent else laid_out(v)
        peer = None
        if ggml:
            by_token = (q[:, -a.rows :], k, k[..., : sizes[1]] if a.latent else v)
            q_k_v = (x.swapaxes(0, 1) for x in by_token)
            peer = stack.enter_context(ggml.attention(*q_k_v, scale, a.ggml_cache))
        layers.append(Layer(q, keys, values, sizes, scale, peer))
    return layers


def prepare(layer: Layer, step: int, a: argparse.Namespace) -> tuple[Any, Any, np.ndarray]:
    """A step's problem, its output, and the array behind that."""
    keys = a.depth - (a.steps - step) * a.rows
    q = layer.q[:, step * a.rows : (step + 1) * a.rows]
    result = np.zeros((len(q), a.rows, layer.sizes[1]), "f4")
    problem = c_api.causal_problem(
        c_api.view(q.view("u1"), "f32", layer.sizes[0]),
        c_api.view(layer.k[:, :keys], a.dtype, layer.sizes[0]),
        c_api.view(layer.v[:, :keys], a.dtype, layer.sizes[1]),
        layer.scale,
    )
    return problem, c_api.view(result.view("u1"), "f32", layer.sizes[1]), result


def wake_threads(library: c_api.Library, layer: Layer, a: argparse.Namespace) -> None:
    """As an engine's other work would, with a call that reads a few keys."""
    problem, output, _result = prepare(layer, 0, a)
    problem.k.shape[2] = problem.v.shape[2] = 1024
    problem.k.stride[2] = problem.v.stride[2] = 0
    options = c_api.options(method=b"dense", threads=a.threads)
    library.c.dynattn_attention(c.byref(problem), c.byref(options), c.byref(output), None)


def time_each(calls: list[Any], seconds: list[list[float]]) -> list[Any]:
    results, times = [], [time.perf_counter()]
    for call in calls:
        results.append(call())
        times.append(time.perf_counter())
    seconds.append(list(np.diff(times)))
    return results


def run_step(who: Contender, layers: list[Layer], step: int, a: argparse.Namespace) -> np.ndarray:
    """Times one step of every layer. Then it repeats that, untimed, for the statistics."""
    calls = [prepare(layer, step, a) for layer in layers]
    arguments = [
        (c.byref(problem), c.byref(options), c.byref(output))
        for (problem, output, _), options in zip(calls, who.options, strict=True)
    ]
    attention = who.library.c.dynattn_attention
    wake_threads(who.library, layers[0], a)
    for status in time_each([partial(attention, *given, None) for given in arguments], who.seconds):
        who.library.check(status)
    outputs = np.stack([result for *_, result in calls])
    for given in arguments:
        who.stats.append(c_api.Stats(c.sizeof(c_api.Stats)))
        attention(*given, c.byref(who.stats[-1]))
    return outputs


def flush(pool: ThreadPoolExecutor, memory: np.ndarray) -> float:
    """Returns the bytes read in a second, after a pause in which idle threads stop spinning."""
    time.sleep(0.01)
    start = time.perf_counter()
    list(pool.map(np.max, memory))
    return memory.nbytes / (time.perf_counter() - start)


def list_contenders(layers: int, a: argparse.Namespace) -> list[Contender]:
    def contender(name: str, library: c_api.Library, **given: Any) -> Contender:
        options = [
            c_api.options(cache=library.new_cache(), threads=a.threads, **given)
            for _ in range(layers)
        ]
        return Contender(name, library, options)

    ours = c_api.Library(a.library)
    tolerance = {"tolerance": a.tolerance} if a.tolerance else {}
    found = [
        contender("dense", ours, method=b"dense"),
        contender("checked", ours, **tolerance),
        contender("reported", ours, reports_changes=1, **tolerance),
    ]
    return found + ([contender("baseline", c_api.Library(a.baseline))] if a.baseline else [])


def summarise(who: Contender, rivals: dict[str, Any], whole: int, tolerance: float) -> Any:
    """Each gain is the median over the steps of a ratio of times, summed over the layers."""
    seconds, errors = np.array(who.seconds[1:]), np.array(who.errors)
    found = {
        "seconds": np.median(seconds.mean(1)),  # for one layer
        "first_seconds": np.mean(who.seconds[0]),
        "density": sum(s.kept for s in who.stats) / sum(s.visible for s in who.stats),
        "memory": who.stats[-1].workspace_bytes / whole,
        "error": np.sqrt((errors**2).mean()),
        "stated_error": np.sqrt(np.mean([s.error**2 for s in who.stats])),
        "rows_over": (errors > tolerance).mean(),
        "worst_error": errors.max(),
    }
    for name, times in rivals.items():
        theirs = np.array(times[1:])
        found[f"over_{name}"] = np.median(theirs.sum(1) / seconds.sum(1))
        found[f"worst_layer_over_{name}"] = np.median(theirs / seconds, 0).min()
    return {name: float(x) for name, x in found.items()}


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("capture", type=Path, help="a file from `dynattn capture`")
    add("--baseline", help="another build's libdynattn, which runs with a cache and its defaults")
    add("--ggml", type=Path, help="ik_llama.cpp's libggml.so; the depth is then a multiple of 256")
    add("--ggml-cache", choices=["q8_0", "f16"], default="q8_0", help="the type of its keys")
    add("--library", default=str(library_path("dynattn")), help="the build to measure")
    add("--depth", type=int, default=4096, help="keys in the last step")
    add("--steps", type=int, default=16)
    add("--rows", type=int, default=1, help="in each step")
    add("--layers", type=int, nargs="+", help="their places in the capture; by default, all")
    add("--threads", type=int, default=2)
    add("--tolerance", type=float)
    add("--dtype", choices=c_api.DTYPES, default="f16", help="of the keys and values")
    add("--by-head", action="store_true", help="store each head's keys together, not each token's")
    add("--merge", type=int, default=1, help="join this many key heads into each wider one")
    add("--latent", type=int, metavar="HEADS", help="keys of 576 that hold values of 512")
    return parser.parse_args(arguments)


def measure(a: argparse.Namespace) -> dict[str, Any]:
    memory = np.ones((a.threads, FLUSHED_BYTES // 4 // a.threads), "i4")
    bandwidths: list[float] = []
    peer: list[list[float]] = []
    with ExitStack() as stack, ThreadPoolExecutor(a.threads) as pool:
        layers = load_layers(a, stack)
        contenders = list_contenders(len(layers), a)
        for step in range(a.steps + 1):  # the first packs the keys, and is reported apart
            for who in contenders:
                bandwidths.append(flush(pool, memory))
                outputs = run_step(who, layers, step, a)
                if who is contenders[0]:
                    exact = outputs
                error = np.linalg.norm(outputs - exact, axis=-1) / np.linalg.norm(exact, axis=-1)
                who.errors.append(error)
            if a.ggml:
                flush(pool, memory)
                wake_threads(contenders[0].library, layers[0], a)
                time_each([layer.peer for layer in layers], peer)
    rivals = {"baseline": contenders[-1].seconds} if a.baseline else {}
    rivals |= {"ggml": peer} if a.ggml else {}
    whole = layers[0].k.size + (0 if a.latent else layers[0].v.size)
    tolerance = a.tolerance or DEFAULT_TOLERANCE
    found = {who.name: summarise(who, rivals, whole, tolerance) for who in contenders}
    bandwidth = float(np.median(bandwidths))
    return found | {"bytes_a_second": bandwidth, "one_read_seconds": whole / bandwidth}


if __name__ == "__main__":
    print(json.dumps(measure(parse()), indent=1))
