"""BERT-base filling in masked tokens, with its attention computed by a simulated design."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import dynattn
from dynattn import hf, sim

MODEL = "bert-base-uncased"
LENGTH = 512
MASKED = 77  # 15%


@dataclass
class Window:
    tokens: torch.Tensor
    places: torch.Tensor
    answers: torch.Tensor
    dense: torch.Tensor  # log-probabilities at the masked places


@dataclass
class Quality:
    accuracy: float
    divergence: float  # mean KL from dense attention's predictions
    density: float


class MaskedModel:
    def __init__(self, name: str = MODEL) -> None:
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self._model: Any = AutoModelForMaskedLM.from_pretrained(name)
        self._design = sim.Design.load("dense")
        self._in_f32 = False
        self._densities: list[float] = []

    def _attend(self, call: hf.AttentionCall) -> torch.Tensor:
        layer = sim.Activations(call.query.numpy(), call.key.numpy(), call.value.numpy())
        pattern = layer.pattern_for(self._design)
        self._densities.append(len(pattern.indices) * pattern.tile_rows / math.prod(pattern.shape))
        if self._in_f32:
            return dynattn.execute(call.query, call.key, call.value, pattern)
        return torch.from_numpy(layer.output_for(self._design))

    @torch.inference_mode()
    def _predict(self, design: sim.Design, tokens: torch.Tensor, places: torch.Tensor) -> Any:
        self._design = design
        with hf.watch(self._model, self._attend):
            hidden = self._model.bert(tokens[None]).last_hidden_state
        return self._model.cls(hidden[0, places]).log_softmax(-1)

    def windows(self, text: Path, count: int) -> list[Window]:
        """`count` windows, evenly spread over the text."""
        words = text.read_text(encoding="utf-8").split()
        generator = torch.Generator().manual_seed(0)
        windows = []
        for number in range(count):
            start = number * len(words) // count
            piece = " ".join(words[start : start + LENGTH])
            tokens = torch.tensor(self._tokenizer.encode(piece, max_length=LENGTH, truncation=True))
            if len(tokens) < LENGTH:
                raise ValueError(f"{text} is too short for {count} windows")
            places = 1 + torch.randperm(LENGTH - 2, generator=generator)[:MASKED]
            masked = tokens.index_fill(0, places, self._tokenizer.mask_token_id)
            dense = self._predict(sim.Design.load("dense"), masked, places)
            windows.append(Window(masked, places, tokens[places], dense))
        return windows

    def measure(self, design: sim.Design, windows: list[Window], in_f32: bool = False) -> Quality:
        """`in_f32` executes the design's pattern exactly, and not in its own arithmetic."""
        self._densities, self._in_f32 = [], in_f32
        found = torch.cat([self._predict(design, w.tokens, w.places) for w in windows])
        dense = torch.cat([window.dense for window in windows])
        right = found.argmax(-1) == torch.cat([window.answers for window in windows])
        return Quality(
            right.float().mean().item(),
            (dense.exp() * (dense - found)).sum(-1).mean().item(),
            sum(self._densities) / len(self._densities),
        )
