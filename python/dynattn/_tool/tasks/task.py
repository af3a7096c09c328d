"""What `eval`, `tune`, `compare` and `adapt` need of a task."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from .models import LONGEST_DEFAULT, load_model

Item = TypeVar("Item")
Inputs = dict[str, torch.Tensor]  # a model's keywords
Pair = tuple[float, float]  # dense and sparse
Tally = dict[str, Pair]  # sums by name, with their denominator under "count"
_WORST = "worst_"  # a name that starts so holds the least value instead

_MOST_PROBES = 128

EXPECTED = "expected"
"""In a tally: the score expected if the dense model's probabilities were the truth."""


@dataclass(frozen=True)
class Source:
    """The user's data, and which part of it to use."""

    path: Path | None = None
    length: int | None = None
    count: int | None = None
    skip: int = 0
    columns: tuple[str, ...] = ()
    image_size: int | None = None
    seed: int | None = None
    questions: int | None = None
    usual_tokens: int = 0  # without a count: as many windows as hold this many, at most
    usual_length: int = LONGEST_DEFAULT  # without a length: the most tokens in a window
    usual_examples: int | None = None  # without a count: at most this many examples

    def need_path(self, what: str) -> Path:
        if self.path is None:
            raise ValueError(f"this task needs --data, with {what}")
        return self.path

    def choose(self, items: Sequence[Item], noun: str, tokens: int = 0) -> list[Item]:
        """All that follow `skip`, or the first `count` of them. Each has `tokens`, if known."""
        if len(items) <= self.skip:
            skipped = f", and --skip is {self.skip}" if self.skip else ""
            raise ValueError(f"{self.path} has {len(items)} {noun}{skipped}")
        usual = self.usual_examples
        if tokens and self.usual_tokens:
            usual = max(self.usual_tokens // tokens, 1)
        return list(items[self.skip :][: self.count or usual])


def add_tally(total: Tally, more: Tally) -> None:
    for name, (dense, sparse) in more.items():
        combine: Any = min if name.startswith(_WORST) else operator.add
        if name in total:
            dense, sparse = map(combine, total[name], (dense, sparse))
        total[name] = dense, sparse


def shortfall(pair: Pair) -> float:
    """The sparse side's relative loss in a score where higher is better."""
    return 1 - pair[1] / pair[0] if pair[0] else 0.0


def tally_choices(dense: torch.Tensor, sparse: torch.Tensor) -> Tally:
    """From log-probabilities, `[rows, classes]`."""
    truth = dense.exp()
    expected = [float(truth.gather(1, x.argmax(1, keepdim=True)).sum()) for x in (dense, sparse)]
    return {
        "count": (len(dense), len(dense)),
        "kl_divergence": (0.0, float((truth * (dense - sparse)).nansum())),
        EXPECTED: (expected[0], expected[1]),
    }


class Task(ABC):
    """A task with its data read and checked. The model loads afterwards, since that is slow."""

    auto_class: str
    unit: str  # what a sample is called
    metric: str  # the score that a loss refers to
    length: int  # the most tokens in a sample
    samples: list[Any]
    takes: tuple[str, ...] = ()  # the fields of `Source` that apply to some tasks only
    has_plain_results = False  # whether JSON can hold a result of `run`

    @abstractmethod
    def __init__(self, model_name: str, config: Any, source: Source) -> None: ...

    @abstractmethod
    def run(self, model: Any, sample: Any) -> Any:
        """The part that is timed."""

    @abstractmethod
    def tally(self, model: Any, sample: Any, dense: Any, sparse: Any) -> Tally:
        """Scores two results of `run`."""

    def load_model(self, name: str, dtype: str = "float32") -> Any:
        return load_model(name, self.auto_class, dtype)

    def prepare(self, model: Any, sample: Any) -> Any:
        """What `run` takes, made off the clock."""
        return sample

    def warm_up(self, model: Any) -> None:
        """Loads the weights and the code, which the first timed run would otherwise pay for."""
        self.run(model, self.samples[0])

    def share_done(self, sample: Any, passes: float) -> float:
        """How far a run has come after so many passes through the model."""
        return passes

    def probes(self) -> list[Any]:
        """A few samples that are small enough for a backward pass."""
        return self.samples[:: -(-len(self.samples) // _MOST_PROBES)]

    def inputs(self, sample: Any) -> list[Inputs]:
        """The passes that train on a sample. Each is one unpadded sequence, with no label."""
        raise NotImplementedError

    def logits(self, model: Any, probe: Any) -> torch.Tensor:
        """`[rows, classes]`, with its gradient."""
        logits: torch.Tensor = self.run(model, probe)
        return logits

    def shape_noise(self, logits: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Gives white noise the curvature of the expected loss in `logits` as its covariance.

        For the KL divergence that is diag(p) - p p'.
        """
        p = logits.softmax(-1)
        noise = p.sqrt() * noise
        return noise - p * noise.sum(-1, keepdim=True)

    def details(self, total: Tally) -> dict[str, Any]:
        """More fields for the report."""
        return {}

    def metrics(self, total: Tally) -> Tally:
        count = total["count"][0]
        return {
            name: (dense, sparse) if name.startswith(_WORST) else (dense / count, sparse / count)
            for name, (dense, sparse) in total.items()
            if name not in ("count", EXPECTED)
        }

    def loss(self, total: Tally) -> float:
        """The relative loss in `metric`."""
        return shortfall(total[self.metric])

    def expected_loss(self, total: Tally) -> float:
        """The same with the dense model as the truth, which few samples estimate far better."""
        return shortfall(total[EXPECTED])
