"""Switches any `torch.nn.Module` to dynattn and back. It needs torch, but not Transformers."""

from .._extras import require_torch_extra

require_torch_extra("torch")
