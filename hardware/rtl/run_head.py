"""Runs one head of a capture on a Verilated core, and compares it with the simulator."""

import argparse
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from dynattn._formats.captures import Layer, read_capture
from dynattn._formats.files import check_outputs, replacing


def run(bench: Path, layer: Layer, head: int, length: int, causal: bool, wave: Path | None) -> None:
    shared = head // (layer.q.shape[1] // layer.k.shape[1])
    q, k, v = layer.q[0, head, :length], layer.k[0, shared, :length], layer.v[0, shared, :length]
    if v.shape != k.shape:
        raise ValueError("the core needs keys and values of one size")
    values = np.concatenate([q, k, v]).astype(np.float32)
    print(f"{layer.name}, head {head}: {length} tokens{', causal' if causal else ''}", flush=True)
    with replacing(wave) if wave else nullcontext("") as partial:
        words = [bench, "head", length, length, q.shape[1], int(causal), layer.scale, partial]
        status = subprocess.run([str(word) for word in words], input=values.tobytes()).returncode
    if status:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("capture", type=Path, help="a file from `dynattn capture`")
    parser.add_argument("--layer", type=int, default=0, help="among those captured")
    parser.add_argument("--head", type=int, default=0)
    parser.add_argument("--length", type=int, help="use only the first so many tokens")
    parser.add_argument("--causal", action="store_true", help="mask even if the model does not")
    parser.add_argument("--wave", type=Path, help="write the run without stalls to this FST file")
    given = parser.parse_args()

    def check(name: str, value: int, lowest: int, highest: int) -> int:
        if not lowest <= value <= highest:
            parser.error(f"--{name} must be from {lowest} to {highest}, not {value}")
        return value

    try:
        layers = read_capture(given.capture).layers
        layer = layers[check("layer", given.layer, 0, len(layers) - 1)]
        _, heads, tokens, _ = layer.q.shape
        head = check("head", given.head, 0, heads - 1)
        length = tokens if given.length is None else check("length", given.length, 1, tokens)
        check_outputs([("--wave", given.wave, ())], [given.capture])
        run(given.bench.resolve(), layer, head, length, layer.causal or given.causal, given.wave)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
