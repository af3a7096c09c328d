"""What dynattn would gain at a length, from the share of time that attention takes at a shorter."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from .comparison import Progress, Side, clocked, report_machine, running
from .evaluate import TASKS, task_for
from .logits import continue_text
from .models import choose_length, load_config, load_model, load_tokenizer
from .text import load_text, token_windows

SHORTEST = 512  # below about this many tokens, sparsity saves nothing
STEPS = 16  # of decoding, after one more that packs the low-bit keys


@dataclass(frozen=True)
class Times:
    """Seconds in the model's own attention, in dynattn's, and in the rest of the model."""

    dense_attention: float
    sparse_attention: float
    rest: float

    def scaled(self, attention: float, rest: float) -> "Times":
        return Times(
            self.dense_attention * attention, self.sparse_attention * attention, self.rest * rest
        )

    def report(self) -> dict[str, float]:
        dense = self.dense_attention + self.rest
        return {f"{name}_seconds": value for name, value in asdict(self).items()} | {
            "attention_share": self.dense_attention / dense,
            "attention_speedup": self.dense_attention / self.sparse_attention,
            "speedup": dense / (self.sparse_attention + self.rest),
            "ceiling": dense / self.rest,
        }


def _times(dense: Side, sparse: Side) -> Times:
    if sparse.attention_seconds is None:
        raise ValueError("this model's attention cannot be timed apart; time it with dynattn eval")
    rest = sparse.model_seconds - sparse.attention_seconds
    if dense.attention_seconds is None:  # eager attention cannot be timed apart
        return Times(max(dense.model_seconds - rest, 0), sparse.attention_seconds, rest)
    rest = (rest + dense.model_seconds - dense.attention_seconds) / 2
    return Times(dense.attention_seconds, sparse.attention_seconds, rest)


def extrapolate(measured: dict[str, Times], factor: float) -> dict[str, Times]:
    """To `factor` times the length. Attention keeps the speed-up that was measured."""
    growth = {"prefill": (factor**2, factor), "decoding": (factor, 1.0)}
    return {phase: times.scaled(*growth[phase]) for phase, times in measured.items()}


def _measure(
    model: Any, tokens: torch.Tensor, decodes: bool, options: dict[str, Any]
) -> tuple[dict[str, Times], Side]:
    """Each phase's times, decoding's for one step, and the sparse side of the prefill."""
    prefills, decodings = ([Side(None), Side(options)] for _ in range(2))
    for prefill, decoding in zip(prefills, decodings, strict=True):
        with running(model, prefill) as switch:
            with clocked(model, prefill):
                if decodes:
                    _, cache = continue_text(model, tokens[: -STEPS - 1], None)
                else:
                    model(input_ids=tokens[None])
            if switch:
                prefill.stats = switch.stats
            if decodes:
                first, *others = tokens[-STEPS - 1 :].split(1)
                continue_text(model, first, cache)
                with clocked(model, decoding):
                    for token in others:
                        continue_text(model, token, cache)
    measured = {"prefill": _times(*prefills)}
    if decodes:
        measured["decoding"] = _times(*decodings).scaled(1 / STEPS, 1 / STEPS)
    return measured, prefills[1]


def longest_within(seconds: float, measured: dict[str, Times], length: int, most: int) -> int:
    """The longest of `most`, its half, and so on, that both sides should run in `seconds`."""
    while most > length:
        times = extrapolate(measured, most / length)
        costs = {x: t.dense_attention + t.sparse_attention + 2 * t.rest for x, t in times.items()}
        if costs["prefill"] + STEPS * costs.get("decoding", 0) <= seconds:
            return most
        most //= 2
    return length


def forecast(
    name: str,
    text: Path | None,
    length: int | None,
    dtype: str,
    options: dict[str, Any],
    seconds: float,
    progress: Progress,
) -> dict[str, Any]:
    prose, config = load_text(text), load_config(name)
    task = task_for(config, None)
    if task in ("images", "image-features", "audio-features") or config.is_encoder_decoder:
        raise ValueError(f"{name} is not a text encoder or decoder; time it with dynattn eval")
    tokenizer = load_tokenizer(name)
    length = choose_length(config, tokenizer, length)
    if length < 2 * STEPS:
        raise ValueError(f"--length {length} is too short to time; give {2 * STEPS} or more")
    decodes = task == "perplexity"
    window = token_windows(tokenizer, prose, length, 1, may_be_short=True)[0]
    if len(window) < min(length, SHORTEST):
        raise ValueError(f"the text has {len(window)} tokens, and needs {min(length, SHORTEST)}")
    model = load_model(name, TASKS[task].auto_class if decodes else "AutoModel", dtype)
    began = time.monotonic()
    with torch.inference_mode():  # reads the weights in
        model(input_ids=window[None, :2])
    tried, longer = 0, min(length, SHORTEST)
    while longer > tried:  # a short run tells how long a run the time allows
        tried = longer
        measured, sparse = _measure(model, window[:tried], decodes, options)
        progress(min((spent := time.monotonic() - began) / seconds, 1))
        longer = longest_within(seconds - spent, measured, tried, len(window))
    report = {"model": name, "length": length, "measured_length": tried}
    report |= {"sparsity": sparse.stats.sparsity, "options": options}
    for part, times in (
        ("measured", measured),
        ("forecast", extrapolate(measured, length / tried)),
    ):
        report[part] = {phase: x.report() for phase, x in times.items()}
    return report | report_machine(model, sparse)
