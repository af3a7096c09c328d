"""Times cold decoding steps on real activations, and measures each row's error.

ACTIVATIONS is a safetensors file of q0, k0, v0 and so on by layer, each [1, heads, length, size].
The contenders take turns. Each runs one step of every layer, after a pass over other memory has
emptied the processor's caches; that pass also measures the machine's bandwidth.
"""

import argparse
import ctypes as c
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import c_api
import numpy as np
from safetensors import safe_open

from dynattn._binding.libraries import library_path

FLUSHED_BYTES = 128 << 20
LATENT_SIZE, LATENT_VALUE_SIZE = 576, 512


@dataclass
class Layer:
    q: np.ndarray  # [head, row, size] in f32, for the last rows only
    k: np.ndarray  # [head, key, byte]
    v: np.ndarray
    sizes: tuple[int, int]
    scale: float


@dataclass
class Contender:
    name: str
    library: c_api.Library
    options: list[c_api.Options]  # by layer
    seconds: list[float] = field(default_factory=list)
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


def load_layers(a: argparse.Namespace) -> list[Layer]:
    def laid_out(x: np.ndarray) -> np.ndarray:
        if a.by_head:
            return c_api.store(x, a.dtype)
        return c_api.store(x.swapaxes(0, 1), a.dtype).swapaxes(0, 1)

    layers = []
    with safe_open(a.activations, "np") as file:
        names = file.keys()
        for number in a.layers or sorted(int(name[1:]) for name in names if name[0] == "q"):
            first = a.depth - (a.steps + 1) * a.rows
            q = file.get_slice(f"q{number}")[:, :, first : a.depth][0].astype("f4", order="C")
            k, v = (file.get_slice(f"{x}{number}")[:, :, : a.depth][0] for x in "kv")
            scale = a.scale or q.shape[-1] ** -0.5
            if a.merge > 1 or a.latent:
                q, k, v = widen(q, k, v, len(k) if a.latent else a.merge, a.latent)
            sizes = k.shape[-1], LATENT_VALUE_SIZE if a.latent else v.shape[-1]
            keys = laid_out(k)
            values = keys[..., : keys.shape[-1] * sizes[1] // sizes[0]] if a.latent else laid_out(v)
            layers.append(Layer(q, keys, values, sizes, scale))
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


def run_step(who: Contender, layers: list[Layer], step: int, a: argparse.Namespace) -> np.ndarray:
    """Times one step of every layer. Then it repeats that, untimed, for the statistics."""
    calls = [prepare(layer, step, a) for layer in layers]
    arguments = [
        (c.byref(problem), c.byref(options), c.byref(output))
        for (problem, output, _), options in zip(calls, who.options, strict=True)
    ]
    attention = who.library.c.dynattn_attention
    short = prepare(layers[0], step, a)  # wakes the threads, as an engine's other work would
    short[0].k.shape[2] = short[0].v.shape[2] = 64
    waking = c_api.options(method=b"dense", threads=a.threads)
    attention(c.byref(short[0]), c.byref(waking), c.byref(short[1]), None)
    start = time.perf_counter()
    statuses = [attention(*given, None) for given in arguments]
    who.seconds.append((time.perf_counter() - start) / len(layers))
    who.library.check(max(statuses))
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


def report(contenders: list[Contender], layer: Layer, bandwidth: float, a: Any) -> None:
    whole = layer.k.size + (0 if a.latent else layer.v.size)
    print(f"Reading a layer's keys and values once takes {1e6 * whole / bandwidth:.0f} us,", end="")
    print(f" at {bandwidth / 1e9:.1f} GB/s. Gains are over '{contenders[-1].name}'.")
    print("               us   gain  density  memory   error  stated  over 0.05   worst")
    slowest = np.array(contenders[-1].seconds[1:])
    for who in contenders:
        seconds, errors = np.array(who.seconds[1:]), np.array(who.errors)
        density = sum(s.kept for s in who.stats) / sum(s.visible for s in who.stats)
        stated = np.sqrt(np.mean([s.error**2 for s in who.stats]))
        print(
            f"{who.name:9}{1e6 * np.median(seconds):8.0f}{np.median(slowest / seconds):7.2f}"
            f"{density:9.1%}{who.stats[-1].workspace_bytes / whole:8.1%}"
            f"{np.sqrt((errors**2).mean()):8.4f}{stated:8.4f}"
            f"{(errors > 0.05).mean():11.1%}{errors.max():8.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("activations")
    add("--baseline", help="another build's libdynattn, which runs with a cache and its defaults")
    add("--library", default=str(library_path("dynattn")), help="the build to measure")
    add("--depth", type=int, default=4096, help="keys in the last step")
    add("--steps", type=int, default=16)
    add("--rows", type=int, default=1, help="in each step")
    add("--layers", type=int, nargs="+", help="by default, all that the file has")
    add("--threads", type=int, default=2)
    add("--tolerance", type=float)
    add("--scale", type=float, help="by default, 1 / sqrt(size)")
    add("--dtype", choices=c_api.DTYPES, default="f16", help="of the keys and values")
    add("--by-head", action="store_true", help="store each head's keys together, not each token's")
    add("--merge", type=int, default=1, help="join this many key heads into each wider one")
    add("--latent", type=int, metavar="HEADS", help="keys of 576 that hold values of 512")
    a = parser.parse_args()

    layers = load_layers(a)
    contenders = list_contenders(len(layers), a)
    memory = np.ones((a.threads, FLUSHED_BYTES // 4 // a.threads), "i4")
    bandwidths = []
    with ThreadPoolExecutor(a.threads) as pool:
        for step in range(a.steps + 1):  # the first packs the keys, and its time is left out
            for who in contenders:
                bandwidths.append(flush(pool, memory))
                outputs = run_step(who, layers, step, a)
                if who is contenders[0]:
                    exact = outputs
                error = np.linalg.norm(outputs - exact, axis=-1) / np.linalg.norm(exact, axis=-1)
                who.errors.append(error)
    report(contenders, layers[0], float(np.median(bandwidths)), a)
    firsts = ", ".join(f"{who.name} {1e3 * who.seconds[0]:.1f}" for who in contenders)
    print(f"The first step, which packs every key, in ms: {firsts}")


if __name__ == "__main__":
    main()
