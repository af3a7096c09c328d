"""Times prefill attention on a capture, beside our dense kernel, another build and a ggml host.

A prompt runs as an engine runs it, in batches of 512 rows with f16 keys and values. Batches at
depths spread evenly over the prompt stand for all of it. The contenders take turns on each batch,
and a contender's time is the sum of its medians. Prediction and packing are included.
"""

import argparse
import ctypes as c
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import c_api
import numpy as np
from ggml_attention import BATCH, Ggml
from steps import aligned, widen

from dynattn._binding.libraries import library_path
from dynattn._formats.captures import Layer, read_capture
from dynattn._measure import race

LATENT_VALUE_SIZE = 512


def batch_of(layer: Layer, end: int, a: argparse.Namespace) -> list[np.ndarray]:
    """q, k and v as [head, row, channel] views of arrays that are laid out by token."""
    q, k, v = layer.q[0, :, end - BATCH : end], layer.k[0, :, :end], layer.v[0, :, :end]
    if a.latent:
        q, k, _ = widen(q, k, v, len(k), a.latent)
    stored = [
        aligned(x.swapaxes(0, 1).astype(dtype, order="C").view("u1")).view(dtype).swapaxes(0, 1)
        for x, dtype in ((q, "f4"), (k, "f2"), (v, "f2"))
    ]
    return [*stored[:2], stored[1][..., :LATENT_VALUE_SIZE]] if a.latent else stored


class Contest:
    def __init__(self, a: argparse.Namespace) -> None:
        self.a = a
        self.ggml = a.ggml and Ggml(a.ggml, a.threads)
        self.ours = c_api.Library(a.library)
        self.baseline = a.baseline and c_api.Library(a.baseline)
        self.seconds, self.kept, self.visible = Counter(), Counter(), Counter()
        self.errors: dict[str, list[np.ndarray]] = defaultdict(list)

    def run_batch(self, operands: list[np.ndarray], scale: float, stack: ExitStack) -> None:
        outputs, counts = {}, {}

        def contender(name: str, library: c_api.Library, **given: object) -> None:
            options = c_api.options(threads=self.a.threads, **given)

            def run() -> None:
                outputs[name], counts[name] = c_api.attend(library, operands, scale, options)

            runs[name] = run

        runs = {}
        contender("dense", self.ours, method=b"dense")
        contender("default", self.ours)
        for isa in self.a.isas:
            contender(isa, self.ours, isa=isa.encode())
        cache = self.baseline and c.c_void_p(self.baseline.new_cache())
        if cache:
            stack.callback(self.baseline.c.dynattn_cache_destroy, cache)
            contender("baseline", self.baseline, cache=cache)
            runs["baseline"]()
        if self.ggml:
            by_token = (x.swapaxes(0, 1) for x in operands)
            host = stack.enter_context(self.ggml.attention(*by_token, scale, self.a.ggml_cache))
            runs["ggml"] = lambda: outputs.update(ggml=host().swapaxes(0, 1))

        @contextmanager
        def as_in_a_prompt(name: str) -> Iterator[None]:
            """A baseline's cache holds the keys of the batches before this one."""
            if name == "baseline":
                self.baseline.c.dynattn_cache_crop(cache, c.c_int64(len(operands[1][0]) - BATCH))
            yield

        for name, seconds in race(runs, self.a.rounds, 0, as_in_a_prompt).items():
            self.seconds[name] += statistics.median(seconds)
            self.errors[name].append(c_api.row_errors(outputs[name], outputs["dense"]))
            self.kept[name] += counts.get(name, counts["dense"]).kept
            self.visible[name] += counts["dense"].visible


def measure(a: argparse.Namespace) -> dict[str, dict[str, float]]:
    layers = read_capture(a.capture).layers[:: a.every]
    batches = (a.length or layers[0].q.shape[2]) // BATCH
    if not 1 <= batches <= layers[0].q.shape[2] // BATCH:
        raise SystemExit(f"--length must be from {BATCH} to the capture's own")
    depths = min(a.depths, batches)
    contest = Contest(a)
    for i in range(depths):
        for layer in layers:
            with ExitStack() as stack:
                end = BATCH * (batches * (2 * i + 1) // (2 * depths) + 1)
                contest.run_batch(batch_of(layer, end, a), layer.scale, stack)
    return {
        name: {
            "nanoseconds": 1e9 * seconds / contest.visible[name],  # for each visible score
            "density": contest.kept[name] / contest.visible[name],
            "error": float(np.sqrt(np.mean(np.concatenate(contest.errors[name]) ** 2))),
        }
        for name, seconds in contest.seconds.items()
    }


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("capture", type=Path, help="a file from `dynattn capture`")
    add("--length", type=int, help="tokens in the prompt; by default, all that were captured")
    add("--depths", type=int, default=2, help="how many batches stand for the prompt")
    add("--every", type=int, default=1, help="use one layer in this many")
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=2)
    add("--isas", nargs="+", default=[], help="instruction sets to time beside the best")
    add("--latent", type=int, metavar="HEADS", help="build keys of 576 that hold values of 512")
    add("--ggml", type=Path, help="ik_llama.cpp's libggml.so, or llama.cpp's libggml-cpu.so")
    add("--ggml-cache", choices=["q8_0", "f16"], default="q8_0", help="the type of its keys")
    add("--baseline", help="another build's libdynattn, which runs with a cache and its defaults")
    add("--library", default=str(library_path("dynattn")), help="the build to measure")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    print(json.dumps(measure(parse()), indent=1))
