"""Inputs that are hard for a sampler."""

import torch
from support import DEVICE


# Each of these reshapes one head's queries, keys and values. Channel 0 of a key
# adds itself to its scores.
def flat(q, k, v):
    k *= 0.3


def heavy_tailed(q, k, v):
    q[:, 1:] *= 0.1
    k[:, 0].exponential_(0.7)
    k[0, 0] = 10


def peak_over_a_light_tail(q, k, v):
    k *= 0.1
    k[0, 0] = 9


def late_tail(q, k, v):
    peak_over_a_light_tail(q, k, v)
    k[1024:, 0] -= 12


def repeats(q, k, v):
    heavy_tailed(q, k, v)
    k[:] = k[torch.arange(len(k)) % 64]


def outlying_keys(q, k, v):
    q *= 4
    q[:, 3] = -q[:, 3].abs()
    k[:, 3] += 100
    k[100::512] *= 8


def outlying_queries(q, k, v):
    q *= 4
    q[::32] *= 30


def needle_within_half_a_step(q, k, v):
    """Two keys that no row wants stretch every step, so that the needle rounds to nothing."""
    q[:] = 1
    k *= 0.01
    k[1] = 254 * (-1) ** torch.arange(64)
    k[2], k[0], k[700] = -k[1], 1.2, 0.95


def huge_scores(q, k, v):
    q *= 300


def large_offsets(q, k, v):
    heavy_tailed(q, k, v)
    q[:, 2] = 0.5
    k[:, 1] += 300
    k[:, 2] += 20 * torch.cos(0.003 * torch.arange(len(k)))


def sink_key_with_a_tiny_value(q, k, v):
    q[:, 1:] *= 3
    k[0], v[0] = 0, v[0] * 0.01
    k[0, 0] = 16


def broad_rows_among_peaked_ones(q, k, v):
    q *= 8
    q[::32] /= 8


def huge_value_under_a_light_key(q, k, v):
    heavy_tailed(q, k, v)
    k[500, 0], v[500] = -1, 30000


def offset_values(q, k, v):
    flat(q, k, v)
    v += 50


def drifting_values(q, k, v):
    flat(q, k, v)
    v += torch.linspace(3, -1, len(v))[:, None]


def periodic_values(q, k, v):
    """Equal weights, and values in step with every power of two that a draw could stride by."""
    k.zero_()
    v.fill_(3)
    v[:, :7] += 30 * (-1.0) ** (torch.arange(len(v))[:, None] >> torch.arange(7))


def far_values_that_cancel_the_near_ones(q, k, v):
    k.zero_()
    v *= 0.5
    v[-1000:] += 1
    v[:-1000] -= 1000 / (len(v) - 1000)


SHAPES = (
    flat,
    heavy_tailed,
    peak_over_a_light_tail,
    late_tail,
    repeats,
    outlying_keys,
    outlying_queries,
    needle_within_half_a_step,
    huge_scores,
    large_offsets,
    sink_key_with_a_tiny_value,
    broad_rows_among_peaked_ones,
    huge_value_under_a_light_key,
    offset_values,
    drifting_values,
    periodic_values,
    far_values_that_cancel_the_near_ones,
)


def shaped(shape, keys=3000, dtype=torch.bfloat16, rows=40):
    q, k, v = torch.randn(rows, 64), torch.randn(keys, 64), torch.randn(keys, 64)
    q[:, 0] = 8
    shape(q, k, v)
    return [x[None, None].to(DEVICE, dtype) for x in (q, k, v)]
