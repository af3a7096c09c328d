"""Measures the KL divergence of a model's decoding from exact attention, at several tolerances.

It fits DYN_STEP_SHARE in src/decode/group.h, which is to be the highest value at which the default
tolerance is no worse than the baseline. The prompt is exact. The tokens after it are the text's
own, and each one's attention is a decoding step over the keys that the steps before it produced.
"""

import argparse
import copy
import ctypes as c
from pathlib import Path
from typing import Any

import c_api
import numpy as np
import torch
import transformers

from dynattn._binding.libraries import library_path


class Stepper:
    """An attention function for Transformers, which runs each row as a step of its own."""

    def __init__(self, library: c_api.Library, **options: Any) -> None:
        self.library, self.options = library, options
        self.kept = self.visible = 0

    def __call__(self, _: Any, q: Any, k: Any, v: Any, __: Any, scaling: float, **___: Any) -> Any:
        size, rows = q.shape[-1], q.shape[2]
        q = c_api.store(q[0].numpy(), "f32")
        k, v = (c_api.store(x[0].numpy(), "f16") for x in (k, v))
        output = np.zeros_like(q)
        options = c_api.options(cache=self.library.new_cache(), threads=1, **self.options)
        for row in range(rows):
            keys = k.shape[1] - rows + row + 1
            query, result = (c_api.view(x[:, row : row + 1], "f32", size) for x in (q, output))
            stored = (c_api.view(x[:, :keys], "f16", size) for x in (k, v))
            problem = c_api.causal_problem(query, *stored, scaling)
            stats = c_api.Stats(c.sizeof(c_api.Stats))
            arguments = map(c.byref, (problem, options, result, stats))
            self.library.check(self.library.c.dynattn_attention(*arguments))
            self.kept += stats.kept
            self.visible += stats.visible
        self.library.c.dynattn_cache_destroy(c.c_void_p(options.cache))
        return torch.from_numpy(output.view("f4")).transpose(0, 1)[None].contiguous(), None


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("text", type=Path)
    add("--baseline", required=True, help="another build's libdynattn")
    add("--library", default=str(library_path("dynattn")), help="the build to measure")
    add("--tolerances", type=float, nargs="*", default=[], help="to try beside the default")
    add("--depth", type=int, default=4096, help="tokens in all")
    add("--steps", type=int, default=256)
    add("--layers", type=int, help="use only the model's first layers")
    a = parser.parse_args()

    config = transformers.AutoConfig.from_pretrained(a.model)
    if a.layers:
        config.num_hidden_layers, config.layer_types = a.layers, config.layer_types[: a.layers]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        a.model, config=config, dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(a.model)
    text = a.text.read_text(encoding="utf-8-sig")[: 8 * a.depth]
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, : a.depth]
    prompt = model(tokens[:, : -a.steps], logits_to_keep=1, use_cache=True).past_key_values

    def decode(stepper: Stepper) -> torch.Tensor:
        transformers.AttentionInterface.register("steps", stepper)
        model.config._attn_implementation = "steps"
        result = model(tokens[:, -a.steps :], past_key_values=copy.deepcopy(prompt))
        return result.logits[0].log_softmax(-1)

    ours = c_api.Library(a.library)
    exact = decode(Stepper(ours, method=b"dense"))
    steppers = {"baseline": Stepper(c_api.Library(a.baseline))}
    steppers["default"] = Stepper(ours, reports_changes=1)
    steppers |= {str(t): Stepper(ours, reports_changes=1, tolerance=t) for t in a.tolerances}
    for name, stepper in steppers.items():
        divergence = (exact.exp() * (exact - decode(stepper))).sum(-1)
        error = divergence.std() / a.steps**0.5
        density = stepper.kept / stepper.visible
        print(
            f"{name:9} KL {divergence.mean():.5f} +- {error:.5f}, density {density:.1%}", flush=True
        )


if __name__ == "__main__":
    main()
