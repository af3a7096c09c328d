"""Long causal heads of size 128 on DynaX-L and on baselines of its size.

    dynattn capture HuggingFaceTB/SmolLM3-3B --layers 4 --text wiki.test.raw --output x.safetensors
    python hardware/sim/studies/decoder.py x.safetensors

It writes results/decoder.json, from the first group of heads of layers 1 and 3.
Heads of 2,048 tokens fit the buffer, and longer ones go by in pages. Each rule has its published
setting, so accuracy is not matched: `error` is the relative RMS error against dense attention.
"""

import sys
from pathlib import Path
from typing import Any

from common import save, summary

from dynattn import sim
from dynattn._formats.captures import Layer, read_capture

LENGTHS = (2048, 8192)


def designs() -> dict[str, sim.Design]:
    """All have DynaX-L's buffers and clock, and its multipliers, but SALO2, whose arrays make
    2,328. Sanger's threshold is the one in DynaX's code."""
    large = sim.Design.load("dynax-l")
    keys = [
        "clock_mhz",
        "buffer_kib",
        "window_rows",
        "divide_lanes",
        "predict_rows",
        "predict_columns",
    ]
    shared: dict[str, Any] = {key: large.parameters[key] for key in keys}
    return {
        "dynax": large,
        "sanger": sim.Design.load("sanger").replace(
            arrays=2, block_queue=4, threshold=1e-4, **shared
        ),
        "salo": sim.Design.load("salo2").replace(arrays=3, block_queue=6, **shared),
    }


def first_tokens(layer: Layer, length: int) -> sim.Activations:
    """A causal layer's first rows are those of a shorter text."""
    group = layer.q.shape[1] // layer.k.shape[1]
    k, v = (x[:, :1, :length] for x in (layer.k, layer.v))
    return sim.Activations(layer.q[:, :group, :length], k, v, layer.scale, True)


def run_chips(layers: list[sim.Activations]) -> dict[str, Any]:
    results = {name: sim.simulate(x, layers, accuracy=True) for name, x in designs().items()}
    return {
        name: summary(x) | {"error": x["output_error"]["against_dense"]}
        for name, x in results.items()
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    capture = read_capture(Path(sys.argv[1]))
    chosen = capture.layers[1:4:2]
    if not all(x.causal and x.q.shape[2] >= LENGTHS[-1] for x in chosen):
        sys.exit(f"the capture must hold {LENGTHS[-1]} causal tokens")
    work = {"model": Path(capture.model).name, "layers": [x.name for x in chosen]}
    found = {str(n): run_chips([first_tokens(x, n) for x in chosen]) for n in LENGTHS}
    save("decoder", work | found)
