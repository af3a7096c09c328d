"""One long prompt, split between the processes of a `torch.distributed` group.

Every process holds the whole model. In prefill each runs its own tokens through it, and in each
layer all exchange their keys and values. Afterwards each keeps only its own, so a decoding step
attends to each share where it lies, and merges the results by their log-sum-exp.
"""

import inspect
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
import torch.distributed as dist

from .._binding import Sequence, Stats, attention
from .._switching.switch import AttentionCall
from .._switching.switcher import evaluating
from ._attention import takes_cache
from ._enable import disabled, watch

_PROBE_TOKENS = 8  # for each process
_PROBE_ERROR = {torch.float32: 1e-3}  # relative; 16-bit types get 0.05
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_SERVED = {"scale", "enable_gqa", "softcap", "sinks", "is_causal", "window", "alignment"}


def _refusal(reason: str) -> NotImplementedError:
    return NotImplementedError(f"this model's prompt cannot be split: {reason}")


def _chunks(length: int, rank: int, size: int) -> tuple[range, range]:
    """Chunks `rank` and `2 * size - 1 - rank` of `2 * size`. Later tokens see more keys, so this
    pairing gives every process the same work (the zigzag of ring attention)."""
    edges = [length * index // (2 * size) for index in range(2 * size + 1)]
    mirror = 2 * size - 1 - rank
    return range(*edges[rank : rank + 2]), range(*edges[mirror : mirror + 2])


def _places(length: int, rank: int, size: int) -> torch.Tensor:
    return torch.cat([torch.arange(x.start, x.stop) for x in _chunks(length, rank, size)])


@dataclass
class _Share:
    """One layer's keys and values in this process, side by side in their last dimension."""

    both: torch.Tensor
    length: int
    sequence: Sequence = field(default_factory=Sequence)

    def append(self, token: torch.Tensor) -> None:
        if self.length == self.both.shape[2]:
            self.both = torch.nn.functional.pad(self.both, (0, 0, 0, self.length // 8 + 16))
        self.both[:, :, self.length] = token[:, :, 0]
        self.length += 1


class SplitPrompt:
    """What `split_prompt` gives. Every process must make the same calls, with the same tokens.

    `stats` counts this process's attention, and `bytes_sent` what it has sent to the others.
    """

    def __init__(self, model: Any, group: Any = None) -> None:
        self._model, self._group = model, group
        self._rank, self._size = dist.get_rank(group), dist.get_world_size(group)
        self._shares: list[_Share] = []  # for each attention call of a pass
        self._calls = self._length = 0
        self._is_prefill, self._is_exact = True, False
        self.stats = Stats()
        self.bytes_sent = 0

    def prefill(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Starts again with a prompt, `[1, length]`. Gives the logits after it, `[1, words]`."""
        if input_ids.ndim != 2 or len(input_ids) != 1 or input_ids.shape[1] < 2 * self._size:
            raise ValueError(
                f"input_ids has shape {tuple(input_ids.shape)}, but must be one prompt of at least "
                f"{2 * self._size} tokens"
            )
        self._check_agreement(input_ids)
        self._shares, self._length, self._is_prefill = [], input_ids.shape[1], True
        places = _places(self._length, self._rank, self._size)
        return self._forward(input_ids[:, places], places)

    def step(self, token: torch.Tensor | int) -> torch.Tensor:
        """Appends one token. Gives the logits of the one after it, `[1, words]`."""
        ids = torch.as_tensor(token).reshape(1, -1)
        if ids.numel() != 1 or not self._shares:
            raise ValueError("step takes one token, and must follow prefill")
        self._check_agreement(ids)
        self._length, self._is_prefill = self._length + 1, False
        return self._forward(ids, torch.tensor([self._length - 1]))

    def _forward(self, ids: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        self._calls = 0
        # Without a mask, Transformers would take the jump in positions for a new sequence.
        inputs = {"position_ids": places[None], "attention_mask": torch.ones_like(ids)}
        with torch.no_grad():
            output = self._model(input_ids=ids, **inputs, use_cache=False, logits_to_keep=1)
        # Process 0 has the last token. All take its bits, so that all choose the same next one.
        logits: torch.Tensor = output.logits[:, -1].contiguous()
        dist.broadcast(logits, group=self._group, group_src=0)
        self.bytes_sent += logits.nbytes * (self._size - 1) * (self._rank == 0)
        return logits

    def _gather(self, own: torch.Tensor) -> list[torch.Tensor]:
        own = own.contiguous()
        parts = [torch.empty_like(own) for _ in range(self._size)]
        dist.all_gather(parts, own, self._group)
        self.bytes_sent += own.nbytes * (self._size - 1)
        return parts

    def _check_agreement(self, ids: torch.Tensor) -> None:
        own = torch.tensor([ids.numel(), zlib.crc32(ids.long().numpy().tobytes())])
        if not all(torch.equal(own, other) for other in self._gather(own)):
            raise ValueError("the processes were given different tokens")

    def _attend(self, call: AttentionCall) -> torch.Tensor:
        given = {name for name, value in call.problem.items() if value is not None}
        if not given <= _SERVED or not call.problem.get("is_causal") or not call.query.is_cpu:
            raise _refusal(f"{call.layer} is not causal attention on the CPU, with no bias")
        options = {"method": "dense"} if self._is_exact else call.options
        keywords = call.problem | options | {"alignment": "bottom_right", "stats": self.stats}
        both = torch.cat([call.key, call.value], -1)
        self._calls += 1
        run = self._attend_prompt if self._is_prefill else self._attend_step
        return run(call.query, both, keywords)

    def _attend_prompt(self, query: Any, own: Any, keywords: dict[str, Any]) -> torch.Tensor:
        most = 2 * -(-self._length // (2 * self._size))  # all must send the same size
        whole = own.new_empty(*own.shape[:2], self._length, own.shape[3])
        padded = torch.nn.functional.pad(own, (0, 0, 0, most - own.shape[2]))
        for rank, part in enumerate(self._gather(padded)):
            places = _places(self._length, rank, self._size)
            whole.index_copy_(2, places, part[:, :, : len(places)])
        # A window is small, so every process keeps all of it, and its steps send nothing.
        reach = keywords["window"][0]
        kept = own if reach is None else whole[:, :, -reach - 1 :].clone()
        self._shares.append(_Share(kept, kept.shape[2]))
        chunks = _chunks(self._length, self._rank, self._size)
        outputs = [
            attention(rows, *_halves(whole[:, :, : chunk.stop], query), **keywords)
            for chunk, rows in zip(chunks, query.split([*map(len, chunks)], 2), strict=True)
        ]
        return torch.cat(outputs, 2)

    def _attend_step(self, query: Any, token: Any, keywords: dict[str, Any]) -> torch.Tensor:
        share, reach = self._shares[self._calls - 1], keywords["window"][0]
        if reach is not None:
            share.both = torch.cat([share.both, token], 2)[:, :, -reach - 1 :]
            return cast(torch.Tensor, attention(query, *_halves(share.both, query), **keywords))
        if self._length % self._size == self._rank:
            share.append(token)
        if self._rank:
            keywords["sinks"] = None  # they must join the denominator only once
        if takes_cache(keywords, token):
            keywords |= {"sequences": [share.sequence], "reports_changes": True}
        keys, values = _halves(share.both[:, :, : share.length], query)
        output, lse = attention(query, keys, values, return_lse=True, **keywords)
        parts = torch.stack(self._gather(torch.cat([output.float(), lse[..., None]], -1)))
        return (parts[..., :-1] * parts[..., -1:].softmax(0)).sum(0).to(query.dtype)

    def _check_model(self) -> None:
        """Compares a short split run with the whole one. That finds any other way in which the
        model mixes tokens or counts positions, such as a recurrent layer."""
        ids = torch.arange(_PROBE_TOKENS * self._size + 1)[None] % 8 + 1
        with disabled(self._model), torch.no_grad():
            expected = self._model(input_ids=ids, logits_to_keep=2).logits[0].float()
        self._is_exact = True
        found = torch.cat([self.prefill(ids[:, :-1]), self.step(ids[0, -1])]).float()
        limit = _PROBE_ERROR.get(self._model.dtype, 0.05) * expected.norm()
        if any(self._gather(((found - expected).norm() > limit).int()[None])):
            raise _refusal("its tokens meet outside attention, or its positions are not its inputs")
        self._shares, self._is_exact, self.stats, self.bytes_sent = [], False, Stats(), 0


def _halves(both: torch.Tensor, query: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return both[..., : query.shape[-1]], both[..., query.shape[-1] :]


def _check_configuration(model: Any) -> None:
    parameters = inspect.signature(model.forward).parameters
    if not hasattr(model, "config") or not {"position_ids", "logits_to_keep"} <= parameters.keys():
        raise _refusal("it is not a causal language model that takes position_ids")
    config = model.config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise _refusal(f"it has layers of type {min(others)}")
    for module in model.modules():
        kinds = str(getattr(module, "rope_type", ""))
        if "dynamic" in kinds or "longrope" in kinds:
            raise _refusal("its rotary frequencies change with the last position that they see")
    if getattr(config, "attn_temperature_tuning", False):
        raise _refusal("its attention's temperature follows the length of its cache")


@contextmanager
def split_prompt(model: Any, group: Any = None, **options: Any) -> Iterator[SplitPrompt]:
    """Runs a causal language model on one prompt, in all processes of `group` together.

    `group` is by default the whole job, and `options` are `enable`'s. Inside the `with` block, use
    the model only through the result. If a process dies, the others raise `RuntimeError`.
    """
    if not dist.is_initialized():
        raise ValueError("call torch.distributed.init_process_group before split_prompt")
    if options.get("predictors") is not None:
        raise ValueError("DSA's predictors cannot be used with a split prompt")
    _check_configuration(model)
    split = SplitPrompt(model, group)
    with evaluating(model), watch(model, split._attend, **options):
        split._check_model()
        yield split
