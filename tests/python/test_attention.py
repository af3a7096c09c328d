"""`dynattn.attention` against PyTorch's own."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import dynattn

KEEP_ALL = [{"method": "dense"}, {"threshold": 0, "never_dense": True}]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("options", KEEP_ALL)
@pytest.mark.parametrize(
    ("q", "k", "v", "keywords"),
    [
        ((2, 3, 40, 8), (2, 3, 170, 8), (2, 3, 170, 5), {}),
        ((40, 8), (50, 8), (50, 8), {"scale": 0.7}),
        ((3, 40, 8), (3, 50, 8), (3, 50, 8), {"is_causal": True}),
        ((1, 1, 5, 8), (1, 1, 2, 8), (1, 1, 2, 8), {"is_causal": True}),
        ((2, 2, 3, 9, 8), (2, 2, 3, 7, 8), (2, 2, 3, 7, 8), {}),
        ((2, 4, 9, 8), (2, 2, 7, 8), (2, 2, 7, 8), {"enable_gqa": True}),
        ((2, 4, 9, 8), (1, 1, 7, 8), (1, 4, 7, 8), {}),
        ((1, 1, 9, 8), (3, 2, 7, 8), (3, 2, 7, 8), {"scale": 0.0}),
        ((0, 2, 9, 8), (0, 2, 7, 8), (0, 2, 7, 8), {}),
    ],
)
def test_arguments_mean_what_they_do_in_pytorch(q, k, v, keywords, options):
    operands = [torch.randn(shape) for shape in (q, k, v)]
    output = dynattn.attention(*operands, **keywords, **options)
    torch.testing.assert_close(output, sdpa(*operands, **keywords))


@pytest.mark.parametrize("options", KEEP_ALL)
@pytest.mark.parametrize("shape", [(30, 200), (2, 1, 1, 200), (3, 30, 200), (2, 3, 30, 1)])
def test_masks_broadcast(shape, options):
    q, k, v = torch.randn(2, 3, 30, 8), torch.randn(2, 3, 200, 8), torch.randn(2, 3, 200, 8)
    for mask in (torch.rand(shape) < 0.7, torch.randn(shape)):
        torch.testing.assert_close(dynattn.attention(q, k, v, mask, **options), sdpa(q, k, v, mask))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_views_give_what_their_copies_give(dtype):
    q = (3 * torch.randn(1, 700, 2, 32)).to(dtype).transpose(1, 2)[..., ::2]
    k = torch.randn(1, 1, 16, 700).to(dtype).mT.expand(1, 2, 700, 16)
    v = torch.randn(2 * 700 * 16 + 1).to(dtype)[1:].view(1, 2, 700, 16)
    output = dynattn.attention(q, k, v, is_causal=True)
    copied = dynattn.attention(q.contiguous(), k.contiguous(), v.clone(), is_causal=True)
    assert output.dtype == dtype
    torch.testing.assert_close(output, copied, atol=0.05, rtol=0)


def test_numpy_arrays_are_read_in_place():
    random = np.random.default_rng(0)
    q = random.standard_normal((1, 16), np.float32)
    k = random.standard_normal((200_000, 16), np.float32)[::-1]
    k.flags.writeable = False
    tracemalloc.start()
    output = dynattn.attention(q, k, k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(output, np.ndarray)
    assert peak < k.nbytes / 10
    expected = sdpa(*(torch.from_numpy(x.copy()) for x in (q, k, k)))
    np.testing.assert_allclose(output, expected, atol=1e-5)


def test_window_alignment_alibi_softcap_and_sinks():
    q, k, v = torch.randn(1, 2, 20, 8), torch.randn(1, 2, 50, 8), torch.randn(1, 2, 50, 8)
    slopes, sinks = torch.tensor([0.1, 0.02]), torch.tensor([1.0, -1.0])
    distance = torch.arange(50) - torch.arange(30, 50)[:, None]
    scores = 2 * torch.tanh(q @ k.mT / 8**0.5 / 2) - slopes[:, None, None] * distance.abs()
    scores = scores.masked_fill((distance < -9) | (distance > 3), -torch.inf)
    weights = torch.cat([scores, sinks[:, None, None].expand(1, 2, 20, 1)], -1).softmax(-1)
    keywords = {"alignment": "bottom_right", "window": (9, 3), "softcap": 2}
    output = dynattn.attention(q, k, v, alibi_slopes=slopes, sinks=sinks, **keywords)
    torch.testing.assert_close(output, weights[..., :-1] @ v)


def test_stats_add_up_over_calls():
    q = torch.randn(1, 2, 128, 8)
    stats = dynattn.Stats(time_stages=True)
    dynattn.attention(q, q, q, is_causal=True, stats=stats)
    assert (stats.path, stats.density, stats.head_visible) == ("dense", 1, [128 * 129 // 2] * 2)
    assert stats.isa == dynattn.instruction_sets()[0]
    assert "too few" in stats.note
    dynattn.attention(q, q, q, method="xm", stats=stats, isa="scalar")
    assert (stats.paths, stats.isa) == ({"dense": 1, "sparse": 1}, "scalar")
    assert 0 < stats.sparsity < 1
    assert stats.stage_seconds["predict"] > 0


X = torch.zeros(1, 2, 4, 8)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"query": X.double()}, TypeError, "query is torch.float64"),
        ({"key": [1.0]}, TypeError, "key must be a torch tensor"),
        ({"value": None}, TypeError, "value must be"),
        ({"key": X.to("meta")}, NotImplementedError, "key"),
        ({"query": X[0, 0, 0]}, ValueError, "query needs at least two"),
        ({"query": torch.zeros(1, 4, 4, 8)}, ValueError, "enable_gqa"),
        ({"query": torch.zeros(1, 3, 4, 8), "enable_gqa": True}, ValueError, "does not divide"),
        ({"attn_mask": torch.ones(3, 1, 4, 4)}, ValueError, "attn_mask has shape"),
        ({"attn_mask": torch.ones(4, 4), "bias": torch.ones(4, 4)}, ValueError, "bias"),
        ({"dropout_p": 0.1}, NotImplementedError, "dropout_p"),
        ({"treshold": 1}, TypeError, "treshold"),
        ({"threshold": float("nan")}, ValueError, "threshold"),
        ({"method": "xm", "threshold": 1}, ValueError, "threshold does not apply"),
        ({"method": "xm", "thresholds": 1}, TypeError, "thresholds"),
        ({"tile_rows": 0}, ValueError, "tile_rows"),
        ({"tile_rows": 2**32 + 8}, ValueError, "tile_rows"),
        ({"window": 5}, TypeError, "window"),
        ({"sinks": [1.0]}, ValueError, "sinks"),
        ({"extents": [(0, 4, 0, 4.5)]}, TypeError, "extents"),
        ({"cache": {}}, TypeError, "cache"),
    ],
)
def test_bad_arguments_are_named(keywords, error, words):
    with pytest.raises(error, match=words):
        dynattn.attention(**{"query": X, "key": X, "value": X} | keywords)


def test_autocast_chooses_the_type_as_in_pytorch():
    with torch.autocast("cpu", torch.bfloat16):
        assert dynattn.attention(X, X, X).dtype == sdpa(X, X, X).dtype == torch.bfloat16


def test_compiles_as_one_graph_at_two_lengths():
    def layer(q, mask):
        keywords = {"method": "xm", "predictor": "exact", "thresholds": (1.5, 0.2)}
        return dynattn.attention(2 * q, q, q, mask, scale=q.shape[-1] ** -0.5, **keywords) + 1

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for length in (100, 170):
        q, mask = torch.randn(1, 2, length, 8), torch.rand(length, length) < 0.9
        torch.testing.assert_close(compiled(q, mask), layer(q, mask))


@pytest.mark.parametrize(
    "keywords",
    [
        {"is_causal": True},
        {"method": "xm", "thresholds": (2.0, 0.5), "head_factors": (1.0, 3.0)},
        {"alibi_slopes": (0.5, 0.1), "extents": ((1, 30, 2, 28),), "window": (9, None)},
    ],
)
def test_a_repeated_call_reads_its_own_tensors(keywords):
    for _ in range(3):
        operands = torch.randn(3, 1, 2, 30, 8)
        stats, expected_stats = dynattn.Stats(), dynattn.Stats()
        expected = dynattn.attention(*operands.numpy(), stats=expected_stats, **keywords)
        output = dynattn.attention(*operands, stats=stats, **keywords)
        assert np.array_equal(output, expected)
        assert stats.head_kept == expected_stats.head_kept


def test_a_call_that_resembles_an_earlier_one_is_still_checked():
    q, k, v = torch.randn(3, 1, 2, 8, 8)
    dynattn.attention(q, k, v, tile_rows=2)
    with pytest.raises(TypeError, match="tile_rows must be an integer"):
        dynattn.attention(q, k, v, tile_rows=2.0)
    with pytest.raises(TypeError, match="cache cannot be"):
        dynattn.attention(q, k, v, tile_rows=2, cache=3)
    with pytest.raises(NotImplementedError, match="key must be an ordinary tensor"):
        dynattn.attention(q, k.to("meta"), v, tile_rows=2)
    torch.testing.assert_close(dynattn.attention(q, k.mT, v, tile_rows=2), sdpa(q, k.mT, v))


def test_a_repeated_call_whose_batch_must_be_copied():
    for _ in range(2):
        q, k, v = torch.randn(3, 2, 3, 2, 5, 8).transpose(1, 2)
        torch.testing.assert_close(dynattn.attention(q, k, v), sdpa(q, k, v))
