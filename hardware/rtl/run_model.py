"""Runs every attention layer of a model on the Verilated device, through its C driver.

A masked language model fills in its mask token, and any other predicts the next token. The answer
is shown beside the CPU's, with dense attention and with the same X:M rule in f32. Each layer's
output must equal the simulator's bit for bit, or the run fails.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import dynattn
from dynattn import hf, sim

MODEL = "google-bert/bert-base-uncased"
SENTENCE = (
    "After three days of heavy rain the river rose over its banks, flooded the lower streets of "
    "the old town and carried away the wooden bridge, so that the farmers who lived on the far "
    "side could no longer bring their fruit to the market by road, and had to cross the water in "
    "a small [MASK] that belonged to the miller."
)


class Device:
    """Stands in for a model's attention, and prints a line for each layer."""

    def __init__(self, board: Path, design: sim.Design) -> None:
        self.board, self.design, self.cycles = board, design, 0

    def run(self, layer: sim.Activations) -> tuple[Any, dict[str, int]]:
        (_, heads, rows, size), (_, key_heads, keys, _) = layer.q.shape, layer.k.shape
        words = [heads, key_heads, rows, keys, size, int(layer.causal), layer.scale or size**-0.5]
        words += [self.design.parameters[f"threshold_{side}"] for side in ("high", "low")]
        operands = b"".join(x.tobytes() for x in (layer.q, layer.k, layer.v))
        command = [self.board, "layer", *map(str, words)]
        done = subprocess.run(command, input=operands, capture_output=True)
        if done.returncode:
            raise ValueError(done.stderr.decode().strip())
        counters, _, output = done.stdout.partition(b"\n")
        return np.frombuffer(output, np.float32).reshape(layer.q.shape), json.loads(counters)

    def __call__(self, call: hf.AttentionCall) -> torch.Tensor:
        layer = sim.Activations.from_call(call)
        output, counters = self.run(layer)
        if not np.array_equal(output, layer.output_for(self.design)):
            raise ValueError(f"{call.layer} differs from the simulator")
        result = sim.simulate(self.design, [layer], accuracy=True)
        self.cycles += counters["cycles"]
        print(
            f"{call.layer}: {counters['cycles']:,} cycles, {counters['bytes']:,} bytes, "
            f"{counters['kept'] / result['visible']:.1%} kept, "
            f"{result['output_error']['against_same_pattern']:.2%} from f32 on that pattern",
            flush=True,
        )
        return torch.from_numpy(output.copy())


def compare(name: str, text: str, board: Path, design: sim.Design) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text, return_tensors="pt").input_ids
    masks = [i for i, token in enumerate(tokens[0]) if token == tokenizer.mask_token_id]
    if tokenizer.mask_token and not masks:
        raise ValueError(f"{name} is a masked model, so the text needs a {tokenizer.mask_token}")
    kind = transformers.AutoModelForMaskedLM if masks else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)

    def predict() -> torch.Tensor:
        return model(tokens).logits[0, masks[0] if masks else -1].softmax(-1)

    print(f"{name} on {design.name}, {tokens.shape[1]} tokens: {text}", flush=True)
    device, answers = Device(board, design), {"CPU, dense": predict()}
    dynattn.enable(model, **design.method_options())
    answers["CPU, X:M in f32"] = predict()
    with hf.watch(model, device):
        answers["Device"] = predict()
    print(f"Every layer equals the simulator's. The device took {device.cycles:,} cycles.")
    for label, probabilities in answers.items():
        best = zip(*probabilities.topk(3), strict=True)
        print(f"{label}:", ", ".join(f"{tokenizer.decode(i)!r} {p:.1%}" for p, i in best))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", type=Path, help="the program that `make rtl-model` builds")
    parser.add_argument("preset", help="the simulator's design of the same size")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face model, or a folder")
    parser.add_argument("--text", default=SENTENCE, help="the sentence itself")
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with torch.inference_mode():
            compare(given.model, given.text, given.board.resolve(), sim.Design.load(given.preset))
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
