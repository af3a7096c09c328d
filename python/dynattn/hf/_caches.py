"""Keeps dynattn's summary of the keys in step with Transformers' KV cache.

The attention function is not shown the model's cache, so a hook on each attention module finds it,
and gives its layers of full attention a subclass that reports their changes. Only those objects
change, and no class does.
"""

import weakref
from typing import Any

import torch
import transformers
from transformers import cache_utils as hf

from .._binding import Cache

HOOK = "_dynattn_cache_hook"

_layer_by_keys: "weakref.WeakValueDictionary[int, _Followed]" = weakref.WeakValueDictionary()


def _version(tensor: torch.Tensor) -> int | None:
    """PyTorch's count of writes in place. It keeps none under `inference_mode`."""
    return None if tensor.is_inference() else tensor._version


class _Followed(hf.CacheLayerMixin):
    """Hands a layer's summary on through the three changes whose effect we know.

    Anything else that replaces or overwrites the keys or values drops it, so none goes stale.
    """

    _layer_type = None  # or else Transformers would register the subclass for every model
    _stock: type
    _summary: Cache | None = None
    _seen: tuple[tuple["weakref.ref[torch.Tensor]", int | None], ...] = ()
    keys: Any
    values: Any

    def _is_in_step(self) -> bool:
        pairs = zip(self._seen, (self.keys, self.values), strict=False)
        return bool(self._seen) and all(
            seen() is now and now is not None and version == _version(now)
            for (seen, version), now in pairs
        )

    def _change(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(super(), name)
        if torch.compiler.is_compiling():
            return method(*arguments, **keywords)
        summary, self._summary = self._summary if self._is_in_step() else None, None
        _layer_by_keys.pop(id(self.keys), None)
        result = method(*arguments, **keywords)
        if self.keys is not None:
            self._summary = summary
            self._seen = tuple((weakref.ref(x), _version(x)) for x in (self.keys, self.values))
            _layer_by_keys[id(self.keys)] = self
        return result

    def update(self, *arguments: Any, **keywords: Any) -> Any:
        return self._change("update", *arguments, **keywords)

    def crop(self, *arguments: Any, **keywords: Any) -> None:
        self._change("crop", *arguments, **keywords)
        if self._summary is not None:
            self._summary.crop(self._length())

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        self._change("reorder_cache", beam_idx)
        if self._summary is not None:
            self._summary.reorder(beam_idx.tolist())

    def reset(self) -> None:
        self._summary = None
        super().reset()

    def _length(self) -> int:
        return int(self.get_seq_length())

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy, or a saved file, holds Transformers' own class."""
        state = {x: item for x, item in vars(self).items() if x not in ("_summary", "_seen")}
        return self._stock, (state["max_cache_len"],) if "max_cache_len" in state else (), state


# The last two hold a hybrid layer's recurrent state beside its keys.
_FOLLOWED = {
    kind: type(f"Followed{kind.__name__}", (_Followed, kind), {"_stock": kind})
    for kind in (
        hf.DynamicLayer,
        hf.StaticLayer,
        hf.LinearAttentionAndFullAttentionLayer,
        hf.LinearAttentionAndStaticFullAttentionLayer,
    )
}


def _follow(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    if torch.compiler.is_compiling():
        return
    for given in (*arguments, *keywords.values()):
        if isinstance(given, transformers.Cache):
            for layer in getattr(getattr(given, "self_attention_cache", given), "layers", ()):
                if followed := _FOLLOWED.get(type(layer)):
                    layer.__class__ = followed


def cache_keywords(module: torch.nn.Module, key: Any, value: Any, rows: int) -> dict[str, Any]:
    """Keywords of `attention`. Layers that share their keys get the same summary."""
    if HOOK not in vars(module):
        vars(module)[HOOK] = module.register_forward_pre_hook(_follow, with_kwargs=True)
    layer = _layer_by_keys.get(id(key))
    if layer is None or key is not layer.keys or value is not layer.values:
        return {}
    if not layer._is_in_step():
        return {}
    if layer._summary is None:
        if layer._length() <= rows:  # most prompts are never continued
            return {}
        layer._summary = Cache()
    # Where PyTorch counts no writes, the library must look for changed keys itself.
    is_counted = not key.is_inference() and not value.is_inference()
    return {"cache": layer._summary, "reports_changes": is_counted}


def stop_following(module: torch.nn.Module) -> None:
    if hook := vars(module).pop(HOOK, None):
        hook.remove()
