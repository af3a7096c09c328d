"""Sequences and packed queries, through the binding."""

import copy

import numpy as np
import pytest

import dynattn

CAUSAL = {"is_causal": True, "alignment": "bottom_right"}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype="f4")


def worst_error(output, exact):
    return (np.linalg.norm(output - exact, axis=-1) / np.linalg.norm(exact, axis=-1)).max()


@pytest.mark.parametrize("layout", ["batched", "paged", "end to end"])
def test_each_packed_request_equals_its_solo_run(layout):
    q, (k, v) = 4 * normal(1, 2, 45, 16), normal(2, 3, 1, 1500, 16, seed=1)
    extents = [(0, 1, 0, 1500), (1, 41, 0, 300), (41, 45, 0, 1100)]
    keywords = {"extents": extents}
    stored = k, v
    if layout == "paged":
        stored = [x.reshape(9, 1, 500, 16) for x in (k, v)]
        keywords["page_table"] = [[0, 1, 2], [3, -1, -1], [6, 7, 8]]
    if layout == "end to end":
        stored = [x.reshape(1, 1, 4500, 16) for x in (k, v)]
        keywords["extents"] = [
            (a, b, 1500 * i, 1500 * i + end) for i, (a, b, _, end) in enumerate(extents)
        ]
    sequences, stats = [dynattn.Sequence(), None, dynattn.Sequence()], dynattn.Stats()
    output = dynattn.attention(
        q, *stored, packed=True, sequences=sequences, stats=stats, **keywords, **CAUSAL
    )
    assert stats.kept < stats.visible
    for i, (first, last, _, keys) in enumerate(extents):
        own = q[:, :, first:last], k[i, None, :, :keys], v[i, None, :, :keys]
        solo = dynattn.attention(*own, sequences=[dynattn.Sequence()], **CAUSAL)
        np.testing.assert_array_equal(output[:, :, first:last], solo)


@pytest.mark.parametrize("reports", [False, True])
def test_a_fork_follows_an_overwritten_key_and_its_source_does_not(reports):
    q, (k, v) = 4 * normal(1, 1, 1, 32), normal(2, 1, 1, 2000, 32, seed=1)
    options = {"reports_changes": reports, "tolerance": 0.05}
    source = dynattn.Sequence()
    before = dynattn.attention(q, k, v, sequences=[source], **options)
    fork, changed = source.fork(), k.copy()
    key = (k[0, 0] @ q[0, 0, 0])[:1500].argmin()
    changed[0, 0, key] = q[0, 0, 0]
    if reports:
        fork.invalidate(key, key + 1)
    output = dynattn.attention(q, changed, v, sequences=[fork], **options)
    assert worst_error(output, dynattn.attention(q, changed, v, method="dense")) < 0.05
    for same in (source, copy.deepcopy(source)):
        after = dynattn.attention(q, k, v, sequences=[same], **options)
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"sequences": [dynattn.Cache()]}, TypeError, "Sequence or None"),
        ({"sequences": [None, None]}, ValueError, "must have length 1"),
        ({"sequences": [None], "cache": dynattn.Cache()}, ValueError, "only one of"),
        ({"sequences": [None], "method": "xm"}, ValueError, "sequences does not apply"),
        ({"packed": True}, ValueError, "needs extents"),
        ({"packed": True, "extents": [(0, 2, 0, 9), (1, 3, 0, 9)]}, ValueError, "extents.1."),
    ],
)
def test_wrong_arguments_are_named(keywords, error, words):
    with pytest.raises(error, match=words):
        dynattn.attention(normal(1, 1, 3, 8), *normal(2, 1, 1, 9, 8), **keywords)
