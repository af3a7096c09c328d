"""The default's error, and what the statistics say of it."""

import math

import numpy as np
import pytest

import dynattn


def operands(length=4096):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, length, 64), np.float32)
    return 5 * q, k, v


def relative_error(q, k, v, **options):
    exact = dynattn.attention(q, k, v, is_causal=True, method="dense")
    output = dynattn.attention(q, k, v, is_causal=True, **options)
    rows = np.linalg.norm(output - exact, axis=-1) / np.linalg.norm(exact, axis=-1)
    return np.sqrt(np.mean(rows**2))


def outlying_keys(q, k):
    k[..., 3] += 100
    k[:, :, 100::512] *= 8


def outlying_queries(q, k):
    q[:, :, ::32] *= 30


def huge_queries(q, k):
    q *= 60


@pytest.mark.parametrize("options", [{}, {"threshold": 0.1}])
@pytest.mark.parametrize("change", [outlying_keys, outlying_queries, huge_queries])
def test_outliers_do_not_mislead_the_estimate(change, options):
    q, k, v = operands()
    change(q, k)
    assert relative_error(q, k, v, **options) < 0.02


def test_the_error_follows_the_tolerance_and_its_estimate_follows_the_error():
    q, k, v = operands()
    densities = []
    for tolerance in (0.02, 0.1, 0.3):
        stats = dynattn.Stats()
        error = relative_error(q, k, v, tolerance=tolerance, stats=stats)
        assert error < tolerance
        assert 0.9 * error < stats.error < 1.5 * error
        densities.append(stats.density)
    assert densities[0] > densities[1] > densities[2]


def test_the_estimates_are_means_over_calls_and_unknown_without_a_sample():
    inputs, sparse, dense = operands(1024), dynattn.Stats(), dynattn.Stats()
    dynattn.attention(*inputs, is_causal=True, stats=sparse)
    dynattn.attention(*inputs, is_causal=True, stats=dense, method="dense")
    assert sparse.dropped_weight > 0 == dense.dropped_weight == dense.error
    dense.add(sparse)
    assert dense.dropped_weight == pytest.approx(sparse.dropped_weight / 2)
    assert dense.error == pytest.approx(sparse.error / math.sqrt(2))
    dynattn.attention(*inputs, is_causal=True, stats=dense, method="xm")
    assert math.isnan(dense.error) and math.isnan(dense.dropped_weight)


def test_an_encoder_has_a_tighter_default():
    inputs = operands(1500)
    for causal, tolerance in ((False, 0.02), (True, 0.15)):
        stated = dynattn.attention(*inputs, is_causal=causal, tolerance=tolerance)
        np.testing.assert_array_equal(dynattn.attention(*inputs, is_causal=causal), stated)


def test_a_multiplier_counts_a_key_that_many_times():
    q, k, v = (x[:, :, :3] for x in operands())
    offsets, indices = np.arange(0, 7, 2), np.array([0, 2] * 3, np.int32)

    def execute(multipliers):
        return dynattn.execute(
            q, k, v, dynattn.Pattern((1, 1, 3, 3), 1, offsets, indices, multipliers)
        )

    twice = [0, 2, 2]
    expected = dynattn.attention(q, k[:, :, twice], v[:, :, twice], method="dense")
    np.testing.assert_allclose(execute([1, 2] * 3), expected, atol=1e-5)
    for wrong in ([1, 2], [1, 0.5] * 3, [1, math.nan] * 3):
        with pytest.raises(ValueError, match="multipliers"):
            execute(wrong)
