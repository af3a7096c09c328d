"""Times a batch of long requests in Transformers, with its own attention and with ours.

python benchmarks/batching.py --text book.txt

Transformers can run them by continuous batching (`generate_batch`), as one ordinary batch
(`generate`), or one after another. For the last, "alone", one request is enough to give the rate.
Each request is another part of the text. Repeat --contender to choose which run, and in what order.
"""

import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer

import dynattn.hf
from dynattn._measure import cpu_name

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


def main(
    text: Annotated[Path, typer.Option()],
    model: str = "HuggingFaceTB/SmolLM2-135M",
    requests: int = 8,
    length: int = 4096,
    tokens: int = 32,
    batch_tokens: int = 2048,
    contender: list[str] = CONTENDERS,
) -> None:
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    words = text.read_text("utf-8-sig")[: 16 * requests * length]
    ids = transformers.AutoTokenizer.from_pretrained(model)(words, return_tensors="pt").input_ids
    if ids.numel() < requests * length or not set(contender) <= set(CONTENDERS):
        raise typer.BadParameter(f"give a longer text, and contenders from {CONTENDERS}")
    prompts = ids[0, : requests * length].view(requests, length)
    settings = transformers.GenerationConfig(max_new_tokens=tokens, eos_token_id=-1, pad_token_id=0)
    loaded.generate(prompts[:1, :8], max_new_tokens=1)  # reads the weights in
    print(f"{cpu_name()}, threads: {torch.get_num_threads()}")
    first = None
    for name in contender:
        run = batch if name.endswith("batching") else generate
        own = prompts[:1] if name.endswith("alone") else prompts
        with dynattn.hf.enabled(loaded) if name.startswith("dynattn") else nullcontext() as switch:
            start, steps = time.perf_counter(), StepClock(requests)
            with loaded.base_model.register_forward_hook(steps):
                written = run(loaded, own, settings, batch_tokens)
            seconds = time.perf_counter() - start
        first = written[0] if first is None else first
        print(
            f"{name}: {seconds:.1f} s, {len(own) * (length + tokens) / seconds:.0f} tokens a "
            f"second, and {steps.tokens / steps.seconds:.1f} in decoding alone; "
            f"{(written[0] == first).float().mean():.0%} of the tokens of request 0 agree; "
            f"{switch.stats if switch else 'dense'}",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
