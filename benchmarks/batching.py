"""Times a batch of long requests in Transformers, with its own attention and with ours.

python benchmarks/batching.py --text book.txt

Transformers can run them by continuous batching (`generate_batch`), as one ordinary batch
(`generate`), or one after another. For the last, "alone", one request is enough to give the rate.
Each request is another part of the text. --contenders says which run, and in what order.
"""

import argparse
import json
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import transformers

import dynattn.hf

CONTENDERS = ["sdpa-alone", "sdpa-generate", "sdpa-batching", "dynattn-batching"]
PAGE = 256


def generate(model: Any, prompts: torch.Tensor, settings: Any, _: int) -> torch.Tensor:
    return model.generate(prompts, settings)[:, prompts.shape[1] :]


def batch(model: Any, prompts: torch.Tensor, settings: Any, batch_tokens: int) -> torch.Tensor:
    pages = len(prompts) * ((prompts.shape[1] + settings.max_new_tokens) // PAGE + 2)
    batching = transformers.ContinuousBatchingConfig(
        page_size=PAGE, num_blocks=pages, max_batch_tokens=batch_tokens, safety_margin=0
    )
    results = model.generate_batch(prompts.tolist(), settings, batching)
    return torch.tensor([result.generated_tokens for result in results.values()])


class StepClock:
    """Adds up the passes that hold only decoding steps, each with the time since the last pass."""

    def __init__(self, requests: int) -> None:
        self.requests, self.tokens, self.seconds, self.last = requests, 0, 0.0, time.perf_counter()

    def __call__(self, _module: Any, _arguments: Any, output: Any) -> None:
        now, count = time.perf_counter(), output[0].shape[:2].numel()
        if count <= self.requests:
            self.tokens, self.seconds = self.tokens + count, self.seconds + now - self.last
        self.last = now


def measure(a: argparse.Namespace) -> list[dict[str, Any]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(a.model, dtype="float32")
    words = a.text.read_text("utf-8-sig")[: 16 * a.requests * a.length]
    ids = transformers.AutoTokenizer.from_pretrained(a.model)(words, return_tensors="pt").input_ids
    if ids.numel() < a.requests * a.length:
        raise SystemExit(f"{a.text} has only {ids.numel()} tokens")
    prompts = ids[0, : a.requests * a.length].view(a.requests, a.length)
    settings = transformers.GenerationConfig(
        max_new_tokens=a.tokens, eos_token_id=-1, pad_token_id=0
    )
    model.generate(prompts[:1, :8], max_new_tokens=1)  # reads the weights in
    results, first = [], None
    for name in a.contenders:
        run = batch if name.endswith("batching") else generate
        own = prompts[:1] if name.endswith("alone") else prompts
        with dynattn.hf.enabled(model) if name.startswith("dynattn") else nullcontext() as switch:
            start, steps = time.perf_counter(), StepClock(a.requests)
            with model.base_model.register_forward_hook(steps):
                written = run(model, own, settings, a.batch_tokens)
            seconds = time.perf_counter() - start
        first = written[0] if first is None else first
        results.append(
            {
                "name": name,
                "tokens_a_second": len(own) * (a.length + a.tokens) / seconds,
                "decoding": steps.tokens / steps.seconds,
                "same_tokens": float((written[0] == first).float().mean()),  # in request 0
                "density": switch.stats.density if switch else 1,
            }
        )
    return results


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, required=True)
    add("--model", default="HuggingFaceTB/SmolLM2-135M")
    add("--requests", type=int, default=8)
    add("--length", type=int, default=4096, help="tokens in each prompt")
    add("--tokens", type=int, default=32, help="to generate for each request")
    add("--batch-tokens", type=int, default=2048, help="in one pass of continuous batching")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    print(json.dumps(measure(parse()), indent=1))
