"""The four stages alone, and the X:M rule against the paper's."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import dynattn


def operands(length=700, size=16):
    random = np.random.default_rng(0)
    q, k, v = random.standard_normal((3, 2, 2, length, size), np.float32)
    return q + 4 * q[:, :, :1], k, v


@pytest.mark.parametrize("options", [{"never_dense": True}, {"method": "xm"}])
def test_the_stages_add_up_to_the_fused_call(options):
    q, k, v = operands()
    options = options | {"is_causal": True}
    pattern = dynattn.select(q, k, v, **options)
    staged = dynattn.select(q, k, v, estimates=dynattn.predict(q, k, **options), **options)
    # One near tie changes the rest of a draw, and `tile` rounds its light keys.
    differing, rounding = (0.005, 2e-5) if "method" in options else (0.1, 0.05)
    assert (staged.to_mask() != pattern.to_mask()).sum() < differing * pattern.to_mask().sum()
    assert pattern.to_mask().mean() < 0.35
    output = dynattn.execute(q, k, v, pattern, is_causal=True)
    np.testing.assert_allclose(output, dynattn.attention(q, k, v, **options), atol=rounding)


@pytest.mark.parametrize("tile_rows", [1, 16])
def test_a_callers_own_pattern(tile_rows):
    q, k, v = operands(70)
    mask = np.random.default_rng(1).random((2, 2, 70, 70)) < 0.05
    pattern = dynattn.Pattern.from_mask(mask, tile_rows)
    assert (pattern.to_mask() >= mask).all()
    assert (pattern.to_mask() == mask).all() == (tile_rows == 1)
    expected = dynattn.attention(q, k, v, pattern.to_mask(), method="dense")
    np.testing.assert_allclose(dynattn.execute(q, k, v, pattern), expected, atol=1e-5)


def test_a_pattern_with_too_few_indices_is_refused():
    q = np.zeros((1, 4), np.float32)
    pattern = dynattn.Pattern((1, 1, 1, 1), 1, np.array([0, 1]), np.array([], np.int32))
    with pytest.raises(ValueError, match="indices"):
        dynattn.execute(q, q, q, pattern)


def test_blocks_hold_every_kept_key_once():
    pattern = dynattn.select(*operands(200)[:2], method="xm")
    blocks = dynattn.schedule(pattern, slots=8, width=4, strip=64)
    places = np.concatenate([np.arange(first, first + n) for _, first, n in blocks.slots])
    assert np.array_equal(np.sort(places), np.arange(len(pattern.indices)))
    assert blocks.slots[:, 2].max() == 4
    assert np.diff(blocks.offsets).max() == 8


@pytest.mark.parametrize(("pruning", "bits"), [(1, 8), (2, 4), (4, 6), (4, 32)])
def test_the_papers_predictor(pruning, bits):
    q, k, _ = (x[:1] for x in operands(100))

    def rounded(x):
        step = np.abs(x).max() / np.float32(2 ** (bits - 1) - 1)
        return x if bits == 32 else np.round(x / step) * step

    groups = np.abs(q).reshape(*q.shape[:3], -1, pruning)
    pruned = q * (groups == groups.max(-1, keepdims=True)).reshape(q.shape)
    expected = rounded(pruned) @ rounded(k).swapaxes(-1, -2) / 4
    estimates = dynattn.predict(q, k, method="xm", query_pruning=pruning, bits=bits)
    np.testing.assert_allclose(estimates, expected, atol=1e-4)


def two_steps(scores, m, levels, thresholds):
    """Step one keeps each group's top N and its sum; step two keeps X of those N."""
    weights = np.exp(scores - scores.max())
    groups = [
        (first + np.argsort(-scores[first : first + m], kind="stable")[: levels[0]], part.sum())
        for first in range(0, len(scores), m)
        for part in [weights[first : first + m]]
    ]
    kept = []
    for top, total in groups:
        weight = total / weights.sum() * len(scores) / m
        kept += list(
            top[: next((x for x, t in zip(levels, thresholds, strict=True) if weight > t), 0)]
        )
    return sorted(kept)


@pytest.mark.parametrize("isa", dynattn.instruction_sets())
@pytest.mark.parametrize(
    ("m", "levels", "thresholds"),
    [(64, (16, 8), (1.0, 0.1)), (32, (8, 4), (1.5, 0.2)), (100, (60, 9, 1), (2, 0.7, 0.3))],
)
def test_xm_is_the_two_step_rule_with_ties_to_the_lower_index(m, levels, thresholds, isa):
    scores = np.round(3 * np.random.default_rng(2).standard_normal((40, 330), np.float32))
    q, k = np.zeros((40, 1), np.float32), np.zeros((330, 1), np.float32)
    options = {"method": "xm", "m": m, "levels": levels, "thresholds": thresholds, "isa": isa}
    mask = dynattn.select(q, k, estimates=scores, **options).to_mask()[0, 0]
    for row, kept in zip(scores, mask, strict=True):
        assert list(np.flatnonzero(kept)) == two_steps(row, m, levels, thresholds)


@pytest.mark.parametrize("isa", dynattn.instruction_sets())
@pytest.mark.parametrize("file", ["causal", "bidirectional"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xm_1.0_0.1", {"thresholds": (1.0, 0.1)}),
        ("xm_1.5_0.2", {"thresholds": (1.5, 0.2)}),
        ("xm_1.0_0.1_query_1of2", {"query_pruning": 2}),
        ("xm_1.0_0.1_query_1of4", {"query_pruning": 4}),
    ],
)
def test_xm_agrees_with_the_authors_masks(shared, file, name, options, isa):
    golden = load_file(shared / "golden" / f"{file}.safetensors")
    expected = np.unpackbits(golden[name], axis=-1, bitorder="little").astype(bool)
    options = options | {"method": "xm", "predictor": "exact", "isa": isa}
    pattern = dynattn.select(golden["q"], golden["k"], is_causal=file == "causal", **options)
    assert (pattern.to_mask() != expected).sum() <= expected.sum() / 1000


@pytest.mark.parametrize("isa", dynattn.instruction_sets())
@pytest.mark.parametrize("bits", [2, 7, 8])
def test_rounded_estimates_are_the_same_in_bytes_and_in_floats(bits, isa):
    generator = np.random.default_rng(bits)
    q, k = (generator.standard_normal((1, 2, 150, 22), np.float32) for _ in range(2))
    q[0, 0, 3, 1] = k[0, 1, 70, 5] = np.nan
    options = {"method": "xm", "bits": bits, "query_pruning": 1}
    estimates = dynattn.predict(q, k, isa=isa, **options)
    np.testing.assert_array_equal(estimates, dynattn.predict(q, k, isa="scalar", **options))
    assert np.isnan(estimates).sum() == 2 * 150
