"""Compares OpenVINO GenAI's sparse prefill, XAttention, with dynattn in a ggml host.

It needs the package openvino-genai. Both engines load the same GGUF and read the same tokens,
taking turns. Each sparse method's perplexity, over the second half of the prompt, is set against
that of its own engine's dense attention, because the engines round differently.
"""

import argparse
import json
import math
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from dynattn._measure import race
from dynattn._tool.gguf.depth import ROOM, timers
from dynattn._tool.gguf.host import Host, load_text
from dynattn._tool.gguf.quality import measure_quality


class OpenVino:
    """It reads a prompt in one chunk. `threshold` is the share of the weight that is kept."""

    def __init__(self, a: argparse.Namespace, threshold: float | None) -> None:
        import openvino_genai as genai

        scheduler = genai.SchedulerConfig()
        scheduler.max_num_batched_tokens, scheduler.cache_size = a.length + ROOM, 1  # GiB
        if threshold:
            scheduler.use_sparse_attention = True
            scheduler.sparse_attention_config = genai.SparseAttentionConfig(
                genai.SparseAttentionMode.XATTENTION,
                num_last_dense_tokens_in_prefill=0,
                xattention_threshold=threshold,
            )
        properties = {"INFERENCE_NUM_THREADS": a.threads}
        self.pipeline = genai.ContinuousBatchingPipeline(a.model, scheduler, "CPU", properties)
        self.settings = genai.GenerationConfig

    def read(self, tokens: list[int], **settings: Any) -> Any:
        import numpy as np
        import openvino

        prompt = openvino.Tensor(np.array([tokens], np.int64))
        request = self.pipeline.add_request(0, prompt, self.settings(**settings))
        while self.pipeline.has_non_finished_requests():
            self.pipeline.step()
        return request.read_all()[0]

    def perplexity(self, tokens: list[int]) -> float:
        scores = self.read(tokens, max_new_tokens=0, echo=True).generated_log_probs
        return math.exp(-statistics.mean(scores[len(tokens) // 2 + 1 :]))


def measure(a: argparse.Namespace) -> list[dict[str, Any]]:
    engines = {"OpenVINO, dense": OpenVino(a, None)}
    engines |= {f"OpenVINO, XAttention at {x}": OpenVino(a, x) for x in a.thresholds}
    arguments = ("-t", str(a.threads), "-fa", "on")
    ours, stock = "ik_llama.cpp with dynattn", "ik_llama.cpp, dense with a q8_0 cache"
    hosts = {
        stock: Host(a.host, (*arguments, "-ctk", "q8_0", "-ctv", "q8_0")),
        ours: Host(a.host, arguments, sparse=True),
    }
    text = load_text(a.text)
    quality = measure_quality(hosts[ours], a.model, text, a.length, 1, lambda _: None)
    changes = {ours: quality["perplexity"] / quality["stock_perplexity"] - 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        timers(hosts, a.model, text, a.length + ROOM, Path(folder)) as running,
    ):
        tokens = running[ours].prompt(a.length)
        dense, *sparse = (engine.perplexity(tokens) for engine in engines.values())
        changes |= {name: x / dense - 1 for name, x in zip(list(engines)[1:], sparse, strict=True)}
        runs = {name: partial(x.read, tokens, max_new_tokens=1) for name, x in engines.items()}
        for name, timer in running.items():
            runs[name] = partial(timer.server.complete, tokens, 1, cache_prompt=False)
        seconds = race(runs, a.rounds)
    return [
        {"name": name, "tokens_a_second": a.length / statistics.median(own)}
        | ({"perplexity_change": changes[name]} if name in changes else {})
        for name, own in seconds.items()
    ]


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF")
    add("--host", type=Path, required=True, help="the folder of ik_llama.cpp's programs")
    add("--text", type=Path, help="by default, Python's documentation")
    add("--length", type=int, default=7680)
    add("--thresholds", type=float, nargs="+", default=[0.8, 0.9, 0.99])
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    print(json.dumps(measure(parse()), indent=1))
