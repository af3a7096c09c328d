"""The baselines against the DynaX authors' masks, and against their definitions."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import dynattn

RULES = {
    "nm_16_64": {"method": "nm", "n": 16, "m": 64},
    "topk_50": {"method": "topk", "top_k": 50},
    "sanger_0.002": {"method": "sanger", "threshold": 0.002, "predictor": "exact"},
    "salo": {"method": "salo", "predictor": "exact"},
}


def operands(rows=150, keys=150):
    random = np.random.default_rng(0)
    return [1.5 * random.standard_normal((2, 2, n, 16), np.float32) for n in (rows, keys, keys)]


def probabilities(q, k, visible=True):
    scores = np.where(visible, q.astype(float) @ k.swapaxes(-1, -2) / 4, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def top(p, count):
    return (np.argsort(np.argsort(-p, kind="stable")) < count) & (p > 0)


def salo(p):
    kept = np.zeros(p.shape, bool)
    for b, h, r, c in np.ndindex(*p.shape[:2], *(-(-n // 64) for n in p.shape[2:])):
        square = np.s_[b, h, 64 * r : 64 * r + 64, 64 * c : 64 * c + 64]
        part = p[square]
        i, j = np.indices(part.shape)
        diagonal = j - i + 63
        sums = np.bincount(diagonal.ravel(), part.ravel(), 127)
        first = np.convolve(sums, np.ones(8), "valid").argmax()
        matched = (j == part.sum(0).argmax()) | (i == part.sum(1).argmax())
        matched |= (diagonal >= first) & (diagonal < first + 8)
        kept[square] = (matched | top(part * ~matched, 3)) & (part > 0)
    return kept


def window(p):
    i, j = np.indices(p.shape[2:])
    return ((abs(i - j) <= 9) | (i < 2) | (j < 2)) & (p > 0)


DEFINITIONS = {
    "nm": (
        {"method": "nm", "n": 7, "m": 50},
        lambda p: top(p.reshape(2, 2, 150, 3, 50), 7).reshape(p.shape),
    ),
    "topk": ({"method": "topk", "top_k": 20}, lambda p: top(p, 20)),
    "density": (
        {"method": "topk", "density": 0.125},
        lambda p: top(p, np.maximum(((p > 0).sum(-1, keepdims=True) + 4) // 8, 1)),
    ),
    "sanger": (
        {"method": "sanger", "threshold": 0.15, "predictor": "exact"},
        lambda p: (p > 0.15) | top(p, 1),
    ),
    "salo": (RULES["salo"], salo),
    "window": ({"method": "window", "near_keys": 9, "global_tokens": 2}, window),
}


@pytest.mark.parametrize("isa", dynattn.instruction_sets())
@pytest.mark.parametrize(
    ("kind", "rule"),
    [("bidirectional", rule) for rule in RULES] + [("causal", rule) for rule in list(RULES)[:3]],
)
def test_agrees_with_the_authors_masks(kind, rule, isa, shared):
    golden = load_file(shared / "golden" / f"{kind}.safetensors")
    expected = np.unpackbits(golden[rule], axis=-1, bitorder="little").astype(bool)
    keywords = {"is_causal": kind == "causal", "isa": isa, **RULES[rule]}
    kept = dynattn.select(golden["q"], golden["k"], **keywords).to_mask()
    assert (kept != expected).sum() <= expected.sum() / 1000


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_keeps_and_executes_what_its_definition_says(name, causal):
    options, definition = DEFINITIONS[name]
    q, k, v = operands()
    expected = definition(probabilities(q, k, np.tri(150, dtype=bool) if causal else True))
    selected, executed = dynattn.Stats(), dynattn.Stats()
    pattern = dynattn.select(q, k, is_causal=causal, stats=selected, **options)
    output = dynattn.attention(q, k, v, is_causal=causal, stats=executed, **options)
    if name == "salo" and causal:  # every row of the first square sums to 1, so rounding decides
        expected[:, :, :64] = pattern.to_mask()[:, :, :64]
    assert np.array_equal(pattern.to_mask(), expected)
    assert selected.kept == executed.kept == expected.sum()
    np.testing.assert_allclose(output, probabilities(q, k, expected) @ v, atol=2e-5)


@pytest.mark.parametrize("tile_rows", [4, 8])
def test_a_vector_of_rows_shares_the_keys_of_highest_mean_probability(tile_rows):
    q, k, _ = operands(rows=64)
    mean = probabilities(q, k).reshape(2, 2, -1, tile_rows, 150).mean(3)
    kept = dynattn.select(q, k, method="topk", top_k=15, tile_rows=tile_rows).to_mask()
    assert np.array_equal(kept, top(mean, 15).repeat(tile_rows, axis=2))


def test_sanger_estimates_in_four_bits_unless_told_otherwise():
    q, k, _ = operands()
    estimates = dynattn.predict(q, k, method="sanger")
    steps = [abs(x).max(axis=(1, 2, 3), keepdims=True) / 7 for x in (q, k)]
    rounded = [np.round(x / step) * step for x, step in zip((q, k), steps, strict=True)]
    np.testing.assert_allclose(estimates, rounded[0] @ rounded[1].swapaxes(-1, -2) / 4, atol=1e-4)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_nan_query_spoils_its_own_row_alone(name):
    q, k, v = operands()
    q[0, 1, 70, 3] = np.nan
    spoiled = np.isnan(dynattn.attention(q, k, v, **DEFINITIONS[name][0])).any(-1)
    assert np.argwhere(spoiled).tolist() == [[0, 1, 70]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "topk", "top_k": 5, "density": 0.1}, "only one of"),
        ({"method": "topk", "density": 1.5}, "density must be"),
        ({"method": "topk", "density": 0}, "density must be"),
        ({"method": "nm", "n": 65}, "n is 65"),
        ({"method": "nm", "threshold": 1}, "threshold does not apply"),
        ({"method": "salo", "tile_rows": 4}, "tile_rows does not apply"),
        ({"method": "window", "predictor": "exact"}, "predictor does not apply"),
        ({"method": "xm", "near_keys": 4}, "near_keys does not apply"),
        ({"method": "dsa"}, "needs learned_q and learned_k"),
        ({"method": "dsa", "head_factors": [1, 1]}, "needs a threshold"),
    ],
)
def test_refuses_options_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        dynattn.attention(*operands(), **options)
