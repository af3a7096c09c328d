"""The `xm` rule and DSA's kernels."""

import itertools
import math
from pathlib import Path

import numpy as np
import torch
from support import DEVICE, TYPES, CudaTest, exact_scores, operands, oracle

import dynattn
from dynattn.cuda import Vectors, attention_and_pattern

GOLDEN = Path(__file__).parents[3] / "shared" / "golden"


def assert_same_but_for_near_ties(kept, expected):
    assert (kept != expected).sum() <= expected.sum() / 1000


class Xm(CudaTest):
    def check(self, q, k, v, problem, **options):
        """The selection against the CPU library's, and the output against float64."""
        stats = dynattn.Stats()
        options |= {"method": "xm", "enable_gqa": True, **problem}
        output, pattern = attention_and_pattern(q, k, v, stats=stats, **options)
        scores = exact_scores(q, k, **problem)
        self.assert_near(output, oracle(scores, v, pattern))
        expected = dynattn.select(q.float().cpu().numpy(), k.float().cpu().numpy(), **options)
        assert_same_but_for_near_ties(pattern.to_mask(), expected.to_mask())
        assert (stats.visible, stats.kept) == (scores.isfinite().sum(), len(pattern.indices))
        assert 0 < stats.kept < stats.visible

    def test_every_kernel(self):
        for dtype, size in itertools.product(TYPES, (64, 128)):
            with self.subTest(dtype=dtype, size=size):
                self.check(*operands(130, 130, size, dtype=dtype), {"is_causal": True})

    def test_options(self):
        q, k, v = operands(20, 200, 35, batch=2, heads=2)
        for options in (
            {"predictor": "exact", "thresholds": (1.5, 0.2)},
            {"predictor": "exact", "query_pruning": 2},
            {"query_pruning": 2, "bits": 4, "m": 32, "n": 8},
            {"query_pruning": 1, "bits": 8, "m": 7},
            {"bits": 2, "head_factors": (0.1, 3)},  # mostly ties
            {"thresholds": (3, 1, 0.3, 0), "levels": (64, 33, 17, 1)},
            {"thresholds": (3,)},  # some rows keep nothing
        ):
            with self.subTest(**options):
                self.check(q, k, v, {"is_causal": True, "alignment": "bottom_right"}, **options)

    def test_the_authors_masks(self):
        if not GOLDEN.exists():
            self.skipTest("../shared/golden is absent")
        from safetensors.torch import load_file

        for file, (name, pruning) in itertools.product(
            ("causal", "bidirectional"), (("xm_1.0_0.1", 1), ("xm_1.0_0.1_query_1of4", 4))
        ):
            golden = load_file(GOLDEN / f"{file}.safetensors")
            _, pattern = attention_and_pattern(
                *(golden[x].to(DEVICE) for x in "qkv"),
                is_causal=file == "causal",
                method="xm",
                predictor="exact",
                query_pruning=pruning,
            )
            expected = np.unpackbits(golden[name].numpy(), axis=-1, bitorder="little")
            assert_same_but_for_near_ties(pattern.to_mask(), expected.astype(bool))


def random_pattern(shape, tile_rows):
    """From no keys in the first tile to most of them in the last."""
    chance = torch.linspace(-0.05, 0.3, shape[2])[:, None]
    return dynattn.Pattern.from_mask((torch.rand(shape) < chance).numpy(), tile_rows)


class Dsa(CudaTest):
    def test_each_stage(self):
        for tile_rows, dtype, size in itertools.product((4, 8), TYPES, (40, 128)):
            with self.subTest(tile_rows=tile_rows, dtype=dtype, size=size):
                problem = {"is_causal": size == 40, "alignment": "bottom_right"}
                q, k, v = operands(75, 110, size, batch=2, heads=2, dtype=dtype)
                pattern = random_pattern((2, 2, 75, 110), tile_rows)
                vectors = Vectors(q, k, v, pattern, **problem)
                scores = vectors.sddmm()
                probabilities = vectors.softmax(scores)

                exact = exact_scores(q, k, **problem)
                kept = exact.masked_fill(~torch.from_numpy(pattern.to_mask()), -math.inf)
                expected = self.at_entries(exact, pattern, -math.inf).float()
                torch.testing.assert_close(scores.cpu(), expected, rtol=1e-4, atol=1e-4)
                expected = self.at_entries(kept.softmax(-1).nan_to_num(), pattern, 0)
                self.assert_near(probabilities, expected)
                self.assert_near(vectors.spmm(probabilities), oracle(exact, v, pattern))

    @staticmethod
    def at_entries(dense, pattern, past_the_end):
        height, (_, _, rows, keys) = pattern.tile_rows, pattern.shape
        padded = torch.nn.functional.pad(dense, (0, 0, 0, -rows % height), value=past_the_end)
        tiles = np.repeat(np.arange(len(pattern.offsets) - 1), np.diff(pattern.offsets))
        return padded.view(-1, height, keys)[tiles, :, pattern.indices]

    def test_a_padded_batch_matches_the_cpu(self):
        q, k, v = operands(30, 90, batch=2)
        problem = {"is_causal": True, "extents": [(3, 25, 11, 80), (0, 30, 0, 90)]}
        k[0, :, :11] = v[0, :, 80:] = math.nan
        pattern = random_pattern((2, 1, 30, 90), 8)
        vectors = Vectors(q, k, v, pattern, **problem)
        expected = dynattn.execute(
            *(x.float().cpu().numpy() for x in (q, k, v)), pattern, **problem
        )
        output = vectors.spmm(vectors.softmax(vectors.sddmm()))
        self.assert_near(output, torch.from_numpy(expected).double())

    def test_mistakes_are_named(self):
        q, k, v = operands(16, 16)
        pattern = random_pattern((1, 1, 16, 16), 4)
        with self.assertRaisesRegex(ValueError, "pattern has shape"):
            Vectors(q[:, :, :8], k, v, pattern)
        with self.assertRaisesRegex(NotImplementedError, "tile_rows is 2"):
            Vectors(q, k, v, random_pattern((1, 1, 16, 16), 2))
        with self.assertRaisesRegex(NotImplementedError, "q must have contiguous rows"):
            Vectors(q[..., 1:], k[..., 1:], v, pattern).sddmm()
        vectors = Vectors(q, k, v, pattern)
        with self.assertRaisesRegex(ValueError, "probabilities must be"):
            vectors.spmm(vectors.sddmm())
