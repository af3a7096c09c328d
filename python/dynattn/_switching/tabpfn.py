"""A back end for TabPFN's registry, which spares its copies of the grouped keys and values.

The registry is the whole process's, so the back end declines every call of a model that is not
switched.
"""

import sys
from typing import Any

import torch

from .interception import active_interceptor
from .sdpa import is_too_short

_REGISTRY = "tabpfn.architectures.shared.attention_backends"


class _Backend:
    name = "dynattn"

    def is_preferred(self, spec: Any) -> bool:
        if torch.compiler.is_compiling() or spec.device.type != "cpu" or not spec.seq_len_kv:
            return False
        active = active_interceptor()
        return bool(active and not is_too_short(active.switch, spec.seq_len_q, spec.seq_len_kv))

    def run(self, query: Any, key: Any, value: Any, **_: Any) -> torch.Tensor:
        """The tensors are `[batch, length, heads, size]`. The interceptor takes this call."""
        q, k, v = (x.transpose(1, 2) for x in (query, key, value))
        output = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return output.transpose(1, 2)


_BACKEND = _Backend()


def register_with_tabpfn() -> None:
    """Does nothing unless TabPFN has been imported. Registering twice is harmless."""
    if registry := sys.modules.get(_REGISTRY):
        registry.register_attention_backend(_BACKEND)
