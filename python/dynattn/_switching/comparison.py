"""Runs a model with its own attention and with dynattn, on the user's inputs."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch

from .._binding import Stats, whole_number
from .._measure import race
from .switch import NO_CALL, describe_fallbacks, switch_of
from .switcher import Switcher, check_module, evaluating

_ROWS_AT_ONCE = 256
_LEAST_SECONDS = 0.5  # of timing, so that a quick model gets more rounds


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Of one output, over its rows: the vectors along its last dimension, such as tokens.

    A row's error is the length of its change over its length in the dense model.
    """

    mean_error: float
    worst_error: float
    mean_cosine: float
    worst_cosine: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `compare` returns. It prints as a table."""

    dense_seconds: float
    sparse_seconds: float
    stats: Stats
    outputs: dict[str, Difference]
    fallbacks: Counter[str] = field(default_factory=Counter)
    """The calls of one run that were left to PyTorch, counted by their reason."""

    @property
    def speedup(self) -> float:
        """Of the whole model."""
        return self.dense_seconds / self.sparse_seconds

    def __str__(self) -> str:
        width = max(map(len, ["output", *self.outputs]))
        lines = [
            f"dense {self.dense_seconds:.3g} s, dynattn {self.sparse_seconds:.3g} s: "
            f"{self.speedup:.2f}x the speed, at {self.stats.sparsity:.1%} sparsity",
            f"{'output':{width}}  mean error  worst error  mean cosine  worst cosine",
            *(
                f"{name:{width}}  {x.mean_error:10.2%}  {x.worst_error:11.2%}  "
                f"{x.mean_cosine:11.5f}  {x.worst_cosine:12.5f}"
                for name, x in self.outputs.items()
            ),
        ]
        lines += (f"{line[0].upper()}{line[1:]}." for line in describe_fallbacks(self.fallbacks))
        if not self.stats.paths and not self.fallbacks:
            lines.append(f"Both sides ran the same code: {NO_CALL.format('the model')}.")
        elif not self.stats.paths["sparse"]:
            lines.append(f"Every call ran dense. {self.stats.note}".strip())
        return "\n".join(lines)


def _tensors(output: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The floating-point tensors in a model's output, by name. Key caches are left out."""
    if isinstance(output, torch.Tensor):
        if output.is_floating_point() and output.numel():
            yield name or "output", output
    elif is_dataclass(output) and not isinstance(output, Mapping):
        yield from _tensors(vars(output), name)
    elif isinstance(output, Mapping | tuple | list):
        for key, part in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(part, f"{name}.{key}" if name else str(key))


def _real_rows(model: Any, name: str, output: torch.Tensor, keywords: Any) -> torch.Tensor:
    """The rows of an output that are not padding."""
    two_sided = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    decoded = two_sided and not name.startswith("encoder_")
    mask = keywords.get("decoder_attention_mask" if decoded else "attention_mask")
    if isinstance(mask, torch.Tensor) and mask.shape == output.shape[:-1] and mask.any():
        return output if mask.all() else output[mask.bool()]
    return output


def _difference(dense: torch.Tensor, sparse: torch.Tensor) -> Difference:
    errors, cosines = [], []
    parts = (torch.atleast_2d(x).flatten(0, -2).split(_ROWS_AT_ONCE) for x in (dense, sparse))
    for pair in zip(*parts, strict=True):
        ruled_out = pair[0].isinf() & (pair[0] == pair[1])  # as logits may be
        a, b = (x.double().masked_fill(ruled_out, 0) for x in pair)
        same = (a == b).all(1)
        errors.append(((b - a).norm(dim=1) / a.norm(dim=1)).masked_fill(same, 0))
        cosines.append(torch.cosine_similarity(a, b, eps=1e-100).masked_fill(same, 1))
    error, cosine = torch.cat(errors), torch.cat(cosines)
    return Difference(
        mean_error=float(error.mean()),
        worst_error=float(error.max()),
        mean_cosine=float(cosine.mean()),
        worst_cosine=float(cosine.min()),
    )


def _as_arguments(inputs: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    if not isinstance(inputs, torch.Tensor | tuple | Mapping):
        raise TypeError(
            "inputs must be a tensor, a tuple of the model's arguments, or a mapping of its "
            f"keywords, not {type(inputs).__name__}"
        )
    inputs = (inputs,) if isinstance(inputs, torch.Tensor) else inputs
    arguments, keywords = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
    # Transformers' caches are known by this method, so that it need not be imported.
    if any(hasattr(item, "get_seq_length") for item in (*arguments, *keywords.values())):
        raise ValueError("inputs cannot hold a key cache, since each run would add to it")
    return arguments, keywords


def compare(
    switcher: Switcher, model: torch.nn.Module, inputs: Any, rounds: int, options: dict[str, Any]
) -> Comparison:
    """See `dynattn.compare`."""
    check_module(model)
    arguments, keywords = _as_arguments(inputs)
    rounds = whole_number(rounds, "rounds", 1)
    if not options and (present := switch_of(model)[0]):
        options = present._given
    switch = switcher.make_switch(model, options)
    switch._warned = True  # the report says it

    def run() -> Any:
        output = model(*arguments, **keywords)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return output

    def side(name: str) -> AbstractContextManager[Any]:
        return switcher.unswitched(model) if name == "dense" else switcher.switched(model, switch)

    with evaluating(model), torch.no_grad():
        with side("sparse"), torch.random.fork_rng(devices=[]):  # both draw the same noise
            sparse = dict(_tensors(run()))
        stats, fallbacks = switch.stats, switch.fallbacks.copy()
        with side("dense"):
            dense = dict(_tensors(run()))
        seconds = race({"dense": run, "sparse": run}, rounds, _LEAST_SECONDS, within=side)
    outputs = {}
    for name, expected in dense.items():
        if expected.shape != sparse[name].shape:
            raise ValueError(f"output {name} has another shape with dynattn, so rows do not pair")
        pair = (_real_rows(model, name, x, keywords) for x in (expected, sparse[name]))
        outputs[name] = _difference(*pair)
    return Comparison(
        dense_seconds=statistics.median(seconds["dense"]),
        sparse_seconds=statistics.median(seconds["sparse"]),
        stats=stats,
        fallbacks=fallbacks,
        outputs=outputs,
    )
