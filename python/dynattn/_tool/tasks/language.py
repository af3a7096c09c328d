"""Perplexity and masked-token accuracy."""

import math
from typing import Any

import torch

from .logits import log_probabilities, prefill, split_rows
from .models import choose_length, load_tokenizer
from .task import Inputs, Source, Tally, Task, add_tally, tally_choices
from .text import load_text, token_windows

MASKED_SHARE = 0.15
_PROBE_TOKENS, _PROBES = 1024, 2


class TextTask(Task):
    """A task on consecutive windows of a text."""

    unit = "windows"
    default_windows = 1

    def __init__(self, model_name: str, config: Any, source: Source) -> None:
        text = load_text(source.path)
        self.tokenizer = load_tokenizer(model_name)
        self.length = choose_length(config, self.tokenizer, source.length)
        self.length = source.length or min(self.length, source.usual_length)
        count = source.skip + (source.count or self.default_windows)
        most = count if source.count else source.skip + source.usual_tokens // self.length
        self.windows = token_windows(self.tokenizer, text, self.length, count, most)[source.skip :]
        self.samples = self.make_samples(self.windows)

    def make_samples(self, windows: torch.Tensor) -> list[Any]:
        return list(windows)

    def warm_up(self, model: Any) -> None:
        prefill(model, self.windows[0, :64])

    def probes(self) -> list[Any]:
        """Shorter windows: a long one's first token, then a stretch from elsewhere in it."""
        width = min(self.length, _PROBE_TOKENS)
        pieces = [
            torch.cat([window[:1], window[start + 1 : start + width]])
            for window in self.windows
            for start in range(0, self.length - width + 1, width)
        ]
        step = max(len(pieces) * width // (_PROBES * _PROBE_TOKENS), 1)
        return self.make_samples(torch.stack(pieces[::step]))


def tally_tokens(model: Any, dense: torch.Tensor, sparse: torch.Tensor, targets: Any) -> Tally:
    """`dense` and `sparse` are the output layer's inputs for the rows that predict `targets`."""
    total: Tally = {}
    sides = log_probabilities(model, dense), log_probabilities(model, sparse)
    for wanted, *pair in zip(split_rows(targets), *sides, strict=True):
        surprise = [-float(side.gather(1, wanted[:, None]).sum()) for side in pair]
        correct = [float((side.argmax(1) == wanted).sum()) for side in pair]
        add_tally(total, {"surprise": (surprise[0], surprise[1])})
        add_tally(total, {"accuracy": (correct[0], correct[1]), **tally_choices(*pair)})
    return total


class Perplexity(TextTask):
    auto_class = "AutoModelForCausalLM"
    metric = "perplexity"

    def run(self, model: Any, sample: Any) -> Any:
        return prefill(model, sample)

    def inputs(self, sample: Any) -> list[Inputs]:
        return [{"input_ids": sample[None]}]

    def tally(self, model: Any, sample: Any, dense: Any, sparse: Any) -> Tally:
        return tally_tokens(model, dense[:-1], sparse[:-1], sample[1:])

    def logits(self, model: Any, probe: Any) -> torch.Tensor:
        logits: torch.Tensor = model(input_ids=probe[None], use_cache=False).logits[0]
        return logits

    def metrics(self, total: Tally) -> Tally:
        means = super().metrics(total)
        dense, sparse = map(math.exp, means["surprise"])
        return {"perplexity": (dense, sparse), "kl_divergence": means["kl_divergence"]}

    def loss(self, total: Tally) -> float:
        dense, sparse = self.metrics(total)["perplexity"]
        return sparse / dense - 1

    def expected_loss(self, total: Tally) -> float:
        return math.expm1(self.metrics(total)["kl_divergence"][1])


class MaskedAccuracy(TextTask):
    """Masks a seeded 15% of the tokens, never the first or the last."""

    auto_class = "AutoModelForMaskedLM"
    metric = "accuracy"

    def make_samples(self, windows: torch.Tensor) -> list[Any]:
        if self.tokenizer.mask_token_id is None:
            raise ValueError("the model's tokenizer has no mask token")
        generator, samples = torch.Generator().manual_seed(0), []
        for window in windows:
            places = 1 + torch.randperm(len(window) - 2, generator=generator)
            places = places[: max(round(MASKED_SHARE * len(places)), 1)]
            masked = window.index_fill(0, places, self.tokenizer.mask_token_id)
            samples.append((masked, places, window[places]))
        return samples

    def run(self, model: Any, sample: Any) -> Any:
        masked, places, _ = sample
        return prefill(model, masked)[places]

    def inputs(self, sample: Any) -> list[Inputs]:
        return [{"input_ids": sample[0][None]}]

    def tally(self, model: Any, sample: Any, dense: Any, sparse: Any) -> Tally:
        total = tally_tokens(model, dense, sparse, sample[2])
        del total["surprise"]
        return total

    def logits(self, model: Any, probe: Any) -> torch.Tensor:
        masked, places, _ = probe
        logits: torch.Tensor = model(input_ids=masked[None]).logits[0, places]
        return logits
