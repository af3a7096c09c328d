"""What inference engines use: log-sum-exp, pages, and the guide that describes them."""

import math
import re

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import dynattn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("outer", "rows"), [((2, 4), 1), ((2, 4), 40), ((4,), 3), ((3, 2, 4), 9), ((0, 4), 2)]
)
def test_log_sum_exp_has_a_number_for_each_row(outer, rows):
    q = torch.randn(*outer, rows, 8, dtype=torch.bfloat16)
    k, v = torch.randn(2, *outer[:-1], 1, 70, 8, dtype=torch.bfloat16)
    output, lse = dynattn.attention(q, k, v, return_lse=True)
    assert torch.equal(output, dynattn.attention(q, k, v, return_lse=False))
    torch.testing.assert_close(lse, (q.float() @ k.float().mT / 8**0.5).logsumexp(-1))


def test_log_sum_exp_of_sinks_padding_and_empty_rows():
    q, k = np.zeros((2, 2, 3, 4), np.float32), np.ones((2, 2, 5, 4), np.float32)
    problem = {"extents": [(1, 3, 0, 5), (0, 3, 2, 2)], "sinks": [-math.inf, 0.0]}
    _, lse = dynattn.attention(q, k, k, return_lse=True, **problem)
    np.testing.assert_allclose(np.exp(lse), [[[0, 5, 5], [0, 6, 6]], [[0] * 3, [1] * 3]], 1e-6)


def test_a_sample_stands_for_the_dropped_keys_in_the_log_sum_exp():
    q = 3 * torch.randn(1, 1, 1, 64) + 0.3 * torch.randn(1, 1, 32, 64)
    k, v = torch.randn(2, 1, 1, 8192, 64)
    options = {"tolerance": 0.2, "never_dense": True}
    _, lse = dynattn.attention(q, k, v, return_lse=True, **options)
    scores, kept = q @ k.mT / 8, torch.from_numpy(dynattn.select(q, k, **options).to_mask())
    unweighted = scores.masked_fill(~kept, -math.inf).logsumexp(-1)
    exact = scores.logsumexp(-1)
    assert (lse - exact).mean().abs() < (exact - unweighted).mean() / 2


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_pages_equal_their_gathered_keys(convert):
    q, (k, v) = 3 * torch.randn(2, 4, 5, 16), torch.randn(2, 7, 2, 300, 16)
    table = [[6, 0, 3], [3, 1, -1]]
    gathered = [x[torch.tensor(table)].transpose(1, 2).flatten(2, 3) for x in (k, v)]
    options = {"extents": [(0, 5, 0, 850), (0, 1, 0, 301)], "alignment": "bottom_right"}
    options |= {"is_causal": True, "enable_gqa": True, "never_dense": True}
    paged = options | {"page_table": convert(table)}
    expected = dynattn.attention(q, *gathered, **options)
    assert torch.equal(dynattn.attention(q, k, v, **paged), expected)
    assert torch.equal(dynattn.predict(q, k, **paged), dynattn.predict(q, gathered[0], **options))


def test_mistakes_with_pages_are_named():
    q, k = torch.randn(2, 1, 1, 8), torch.randn(3, 1, 4, 8)
    for table, error, words in (
        ([[0, 1], [2, 3]], ValueError, r"page_table\[1\]\[1\] is 3, but k has 3 pages"),
        ([[0, 1], [2]], ValueError, "page_table has length 1"),
        ([[0, 1]], ValueError, r"shape \(2, pages"),
        ([0, 1], ValueError, r"shape \(2, pages"),
        ([[0], [2**32]], ValueError, "page_table is 4294967296"),
        (np.zeros((2, 1)), TypeError, "page_table must be an integer"),
    ):
        with pytest.raises(error, match=words):
            dynattn.attention(q, k, k, page_table=table)
    with pytest.raises(ValueError, match="four dimensions"):
        dynattn.attention(q[None], k, k, page_table=[[0], [1]])


@pytest.mark.parametrize("keywords", [{"return_lse": True}, {"page_table": [[0]]}])
def test_what_has_no_gradient_says_so(keywords):
    q = torch.randn(1, 1, 4, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match=next(iter(keywords))):
        dynattn.attention(q, q, q, **keywords)


def test_keys_and_values_may_be_grouped_differently():
    operands = [torch.randn(1, heads, 9, 8, requires_grad=True) for heads in (8, 2, 4)]
    gradients = [
        torch.autograd.grad(run(*operands, enable_gqa=True).square().sum(), operands)
        for run in (dynattn.attention, sdpa)
    ]
    torch.testing.assert_close(*gradients)
    q, k, v = (x.detach().numpy() for x in operands)
    output = dynattn.attention(q, k, v, enable_gqa=True)
    np.testing.assert_allclose(output, sdpa(*operands, enable_gqa=True).detach(), atol=1e-5)
    with pytest.raises(ValueError, match="key has 2 heads and value has 3"):
        dynattn.attention(q, k, v[:, :3], enable_gqa=True)


def test_dense_takes_a_cache():
    q = torch.randn(1, 1, 4, 8)
    output = dynattn.attention(q, q, q, method="dense", cache=dynattn.Cache())
    torch.testing.assert_close(output, sdpa(q, q, q))


def test_printed_statistics_lead_with_the_sparsity():
    q, stats = torch.randn(1, 1, 40, 8), dynattn.Stats()
    assert str(stats) == "no calls yet"
    dynattn.attention(q, q, q, method="topk", top_k=10, stats=stats)
    assert str(stats).startswith("sparsity 75.0%: kept 400 of 1,600 scores; calls: 1 sparse")


def test_the_guides_code_comes_from_the_examples_that_the_c_tests_run(root):
    examples = " ".join(" ".join(x.read_text().split()) for x in root.glob("examples/*.c"))
    excerpts = re.findall(r"```c\n(.*?)```", (root / "docs" / "c.md").read_text(), re.DOTALL)
    assert excerpts
    for excerpt in excerpts:
        assert " ".join(excerpt.split()) in examples
