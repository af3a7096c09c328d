"""Runs the same tests on a GPU, when DYNATTN_TEST_DEVICE=cuda, or else on the host twin.

They use unittest, because a GPU machine need have nothing but torch.
"""

import contextlib
import math
import os
import unittest
from unittest import mock

import torch

from dynattn._binding.cuda import library

DEVICE = os.environ.get("DYNATTN_TEST_DEVICE", "cpu")
ON_GPU = DEVICE != "cpu"
HOPPER = not ON_GPU or torch.cuda.get_device_capability() == (9, 0)
ISAS = ("sm_80", "sm_90a") if HOPPER else ("sm_80",)
TYPES = (torch.bfloat16, torch.float16)
needs_gpu = unittest.skipUnless(ON_GPU, "needs a GPU")


class CudaTest(unittest.TestCase):
    """With no GPU, every tensor claims to be on one, and the twin stands in for the library."""

    def setUp(self):
        torch.manual_seed(0)
        if ON_GPU:
            return
        self.addCleanup(library.load.cache_clear)
        self.patch(torch.Tensor, "is_cuda", property(lambda _: True))
        self.patch(torch.Tensor, "is_cpu", property(lambda _: False))
        self.patch(library, "NAME", "dynattn_cuda_twin")
        self.patch(library, "stream_on", lambda _: contextlib.nullcontext((0, 0)))

    def patch(self, owner, name, value):
        patcher = mock.patch.object(owner, name, value)
        patcher.start()
        self.addCleanup(patcher.stop)

    def assert_near(self, output, expected):
        """Within the rounding of the weights and of the output, for values of about 1."""
        error = 2 * torch.finfo(output.dtype).eps
        torch.testing.assert_close(output.cpu().double(), expected, rtol=error, atol=error)


def operands(rows, keys, size=64, *, batch=1, heads=1, key_heads=1, value_size=None, dtype=None):
    """Noise in which some keys matter far more than others, to every query."""
    q = torch.randn(batch, heads, rows, size)
    k = torch.randn(batch, key_heads, keys, size)
    v = torch.randn(batch, key_heads, keys, value_size or size)
    q[..., 0] = size**0.5
    k[..., 0] *= 3
    return [x.to(DEVICE, dtype or torch.bfloat16) for x in (q, k, v)]


def exact_scores(q, k, *, is_causal=False, alignment="top_left", scale=None):
    q, k = q.cpu().double(), k.cpu().double()
    scores = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT
    scores *= scale or q.shape[-1] ** -0.5
    rows, keys = scores.shape[2:]
    if is_causal:
        shift = 0 if alignment == "top_left" else keys - rows
        scores[..., torch.arange(keys) > torch.arange(rows)[:, None] + shift] = -math.inf
    return scores


def oracle(scores, v, pattern=None, sinks=None):
    """Attention in float64 over the pattern's keys."""
    if pattern is not None:
        scores = scores.masked_fill(~torch.from_numpy(pattern.to_mask()), -math.inf)
    values = v.cpu().double().repeat_interleave(scores.shape[1] // v.shape[1], 1)
    if sinks is None:
        return scores.softmax(-1).nan_to_num() @ values
    column = torch.as_tensor(sinks).cpu().double()[:, None, None].expand(*scores.shape[:3], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1].nan_to_num() @ values
