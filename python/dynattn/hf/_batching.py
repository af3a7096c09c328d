"""Transformers' continuous batching, served in place from its paged KV cache.

Left to itself, Transformers copies every request's keys out of the pages in each layer and step.
`allow_batching` lets a model's manager accept dynattn, and gives its cache a subclass that instead
tells the attention function where the keys lie, and keeps a `Sequence` for each request and layer.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers.generation import continuous_batching as hf
from transformers.generation.continuous_batching.cache_allocators import FullAttentionCacheAllocator

from .._binding import Sequence
from ._keywords import PLACE, refusal
from ._switch import NAME

_ENTRY = "init_continuous_batching"  # generate_batch and the context manager both call it
_KEPT_MANAGER = (
    "the model has a persistent manager from before dynattn.enable; "
    "call its destroy_cached_continuous_batching_manager() first"
)


@dataclass
class _Batch:
    """The requests of one forward pass, whose new tokens lie end to end in this order."""

    allocator: Any
    requests: list[tuple[str, int, int]] = field(default_factory=list)  # id, old and new tokens

    @cached_property
    def extents(self) -> np.ndarray:
        ends = np.cumsum([new for _, _, new in self.requests])
        pairs = zip(self.requests, ends, strict=True)
        return np.array([(end - new, end, 0, old + new) for (_, old, new), end in pairs], np.int64)

    @cached_property
    def page_table(self) -> np.ndarray:
        width = max(len(self.allocator.block_table[name]) for name, _, _ in self.requests)
        table = np.full((len(self.requests), width), -1, np.int32)
        for row, request in zip(table, self.requests, strict=True):
            self.allocator.fill_block_table(*request, row)
        return table

    @cached_property
    def read_index(self) -> torch.Tensor:
        slots = [x for request in self.requests for x in self.allocator.get_read_indices(*request)]
        return torch.tensor(slots, device="cpu")


@dataclass(frozen=True)
class _Place:
    """Where one layer's keys and values lie, and the tensors that the cache returned for them."""

    cache: "_PagedCache"
    layer: int
    key: torch.Tensor
    value: torch.Tensor


class _PagedCache(hf.PagedAttentionCache):
    model: Any
    batch: _Batch
    sequences: defaultdict[str, defaultdict[int, Sequence]]  # by request and layer
    # Layers whose attention was seen to take the keys as we returned them. Others, such as MLA's,
    # compute on the cached tensors first, and so need a copy.
    in_place: set[int]

    def adopt(self, model: Any) -> None:
        self.model = model
        allocators = self.cache_allocators.values()
        paged = next((x for x in allocators if type(x) is FullAttentionCacheAllocator), None)
        self.batch, self.in_place = _Batch(paged), set()
        self.sequences = defaultdict(lambda: defaultdict(Sequence))

    def extend_read_and_write_indices(
        self,
        request_id: str,
        past_length: int,
        query_length: int,
        read_index: list[list[int]] | None,
        write_index: list[list[int]],
    ) -> None:
        request = request_id, past_length, query_length
        if not write_index[0]:  # the first request of a batch
            self.batch = _Batch(self.batch.allocator)
        self.batch.requests.append(request)
        for index, allocator in enumerate(self.cache_allocators.values()):
            write_index[index] += allocator.get_write_indices(*request)
            if read_index is not None and allocator is not self.batch.allocator:
                read_index[index] += allocator.get_read_indices(*request)

    @torch.compiler.disable  # type: ignore[untyped-decorator,unused-ignore]
    def update(self, key_states: Any, value_states: Any, layer_idx: int, kwargs: Any) -> Any:
        allocator = self.layer_to_allocator[layer_idx]
        if self.model.config._attn_implementation != NAME:  # any other would need masks
            raise ValueError("the model left dynattn after its batching manager was made")
        if (
            allocator is self.batch.allocator
        ):  # with an empty index to read, Transformers only writes
            indices = kwargs["read_index"] = list(kwargs["read_index"])
            copies = layer_idx not in self.in_place
            indices[allocator.index] = self.batch.read_index if copies else torch.empty(0)
        key, value = super().update(key_states, value_states, layer_idx, kwargs)
        kwargs[PLACE] = _Place(self, layer_idx, key, value)
        return key, value

    def free_blocks(self, request_id: str, *arguments: Any, **keywords: Any) -> None:
        self.sequences.pop(request_id, None)
        super().free_blocks(request_id, *arguments, **keywords)

    def free_all_requests(self, *arguments: Any, **keywords: Any) -> None:
        self.sequences.clear()
        super().free_all_requests(*arguments, **keywords)


class _Manager(hf.ContinuousBatchingManager):
    def _build_cache_and_batch_processor(self, *arguments: Any, **keywords: Any) -> Any:
        processor: Any = super()._build_cache_and_batch_processor(*arguments, **keywords)
        processor.cache.__class__ = _PagedCache
        processor.cache.adopt(self.model)
        return processor


class _Entry:
    """Stands in for one model's `init_continuous_batching`."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        model, config = self._model, self._model.config
        if model.device.type != "cpu":
            raise NotImplementedError("dynattn serves continuous batching only on the CPU")
        kept = getattr(model, "_cached_continuous_batching_manager", None)
        if kept is not None and not isinstance(kept, _Manager):
            raise ValueError(_KEPT_MANAGER)
        # The manager checks this name against a fixed list, and leaves this one as it is.
        config._attn_implementation_internal = "paged|eager"
        try:
            manager = getattr(type(model), _ENTRY)(model, *arguments, **keywords)
        finally:
            config._attn_implementation_internal = NAME
        manager.__class__ = _Manager
        return manager


def allow_batching(module: torch.nn.Module, allowed: bool) -> None:
    """Does nothing to a module that cannot generate."""
    if isinstance(module, hf.ContinuousMixin):
        vars(module).pop(_ENTRY, None)
        if allowed:
            vars(module)[_ENTRY] = _Entry(module)


def forget_manager(module: torch.nn.Module) -> None:
    """A manager that was kept for dynattn builds no masks, so it must not outlive the switch."""
    if isinstance(vars(module).get("_cached_continuous_batching_manager"), _Manager):
        module.destroy_cached_continuous_batching_manager()  # type: ignore[operator]


def is_batched(keywords: dict[str, Any]) -> bool:
    """Whether this call of the attention function follows an update of our paged cache."""
    return PLACE in keywords


def packed_problem(
    module: torch.nn.Module, key: torch.Tensor, value: torch.Tensor, keywords: dict[str, Any]
) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any], list[Sequence] | None]:
    """The keys and values to read, the keywords that lay the batch out, and its sequences."""
    place: _Place = keywords[PLACE]
    cache, batch = place.cache, place.cache.batch
    allocator = cache.layer_to_allocator[place.layer]
    problem: dict[str, Any] = {"is_causal": True, "alignment": "bottom_right", "packed": True}
    if allocator is batch.allocator and key is place.key and value is place.value:
        cache.in_place.add(place.layer)
        key, value = (x.transpose(1, 2) for x in allocator.get_cache_for_block_table(place.layer))
        sequences = [cache.sequences[name][place.layer] for name, _, _ in batch.requests]
        problem |= {"extents": batch.extents, "page_table": batch.page_table}
        return key, value, problem, sequences
    rows, keys = keywords["cu_seq_lens_q"], keywords["cu_seq_lens_k"]
    if keys[-1] > key.shape[2] or key.shape[2] != place.key.shape[2]:
        raise refusal(module, "its keys do not match the paged cache's")
    problem["extents"] = torch.stack([rows[:-1], rows[1:], keys[:-1], keys[1:]], 1).tolist()
    if window := getattr(allocator, "sliding_window", None):
        problem["window"] = window - 1, None
    return key, value, problem, None
