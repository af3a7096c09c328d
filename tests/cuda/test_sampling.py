"""`tile` holds each row's error to the tolerance, and reports it, whatever the inputs."""

import itertools
import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import shapes
import torch
from shapes import SHAPES, shaped
from support import DEVICE, ISAS, TYPES, CudaTest, exact_scores, operands, oracle

import dynattn
from dynattn.cuda import Vectors, attention_and_pattern

CHUNK = {"is_causal": True, "alignment": "bottom_right"}
SPARSE = {"never_dense": True, "enable_gqa": True, **CHUNK}


def row_errors(output, q, k, v, sinks=None):
    """Each row's error, relative to its exact output."""
    exact = oracle(exact_scores(q, k, **CHUNK), v, sinks=sinks)
    return (output.cpu().double() - exact).norm(dim=-1) / exact.norm(dim=-1)


def rms(errors):
    return errors.square().mean().sqrt().item()


def multipliers_of(pattern):
    """`[tiles, keys]`, with 0 for a key that was left out."""
    kept = pattern.to_mask()[:, :, :: pattern.tile_rows].reshape(-1, pattern.shape[3])
    table = np.zeros(kept.shape)
    table[kept] = 1 if pattern.multipliers is None else pattern.multipliers
    return table


class Promise(CudaTest):
    def test_every_row_of_every_shape_is_within_the_tolerance(self):
        sparse = 0
        for turn, (shape, tolerance) in enumerate(itertools.product(SHAPES, (0.03, 0.2))):
            with self.subTest(shape=shape.__name__, tolerance=tolerance):
                q, k, v = shaped(shape, dtype=TYPES[turn // 2 % 2])
                stats, isa = dynattn.Stats(), ISAS[(turn + turn // 4) % len(ISAS)]
                output = dynattn.attention(
                    q, k, v, tolerance=tolerance, isa=isa, stats=stats, **SPARSE
                )
                assert row_errors(output, q, k, v).max() < 1.25 * tolerance  # of a single draw
                assert stats.error <= tolerance
                sparse += stats.density < 0.75
        assert sparse >= len(SHAPES) // 2  # or keeping every key would pass

    def test_sinks_that_hold_most_of_the_weight(self):
        q, k, v = operands(40, 3000, heads=3)
        weight = exact_scores(q, k, **CHUNK).logsumexp(-1).median().item()
        sinks, stats = [-math.inf, weight, weight + 5], dynattn.Stats()
        output = dynattn.attention(q, k, v, sinks=sinks, tolerance=0.1, stats=stats, **SPARSE)
        assert row_errors(output, q, k, v, sinks).max() < 0.1
        assert stats.density < 1

    def test_weights_far_under_a_sink_do_not_underflow_in_f16(self):
        q, k, v = shaped(shapes.offset_values, 1500, torch.float16)
        output = dynattn.attention(q, k, v, sinks=[18], tolerance=0.05, **SPARSE)
        assert row_errors(output, q, k, v, [18]).max() < 0.05

    def test_keys_and_values_that_are_not_finite_act_as_in_dense_attention(self):
        for operand, number in ((2, math.nan), (2, math.inf), (1, math.nan)):
            with self.subTest(operand=operand, number=number):
                inputs = shaped(shapes.heavy_tailed)
                inputs[1][..., 300, 0] = -20
                inputs[operand][..., 300, 5] = number
                output = dynattn.attention(*inputs, tolerance=0.3, **SPARSE)
                dense = dynattn.attention(*inputs, method="dense", **CHUNK)
                assert not output[..., 5].isfinite().any()
                torch.testing.assert_close(output, dense, equal_nan=True)

    def test_one_huge_value_does_not_keep_the_other_keys(self):
        q, k, v = shaped(shapes.heavy_tailed, 2048)
        k[..., 4::8, 0] = -20  # the centre is taken from these
        before, after = dynattn.Stats(), dynattn.Stats()
        dynattn.attention(q, k, v, tolerance=0.2, stats=before, **SPARSE)
        v[..., 12, :] = 1e6
        dynattn.attention(q, k, v, tolerance=0.2, stats=after, **SPARSE)
        assert after.density < 1.1 * before.density < 1

    def test_a_tile_that_fails_the_check_runs_again_dense(self):
        """The heads' samples are alike, but only the second one's output is left small."""
        q, k, v = shaped(shapes.far_values_that_cancel_the_near_ones)
        q, k, v = (torch.cat([x, x], 1) for x in (q, k, v))
        v[:, 0] += 3
        output, pattern = attention_and_pattern(q, k, v, tolerance=0.5, **SPARSE)
        assert (multipliers_of(pattern) == 1).all(1).tolist() == [False, True]
        assert torch.equal(output[:, 1], dynattn.attention(q, k, v, method="dense", **CHUNK)[:, 1])

    def test_the_statistics_report_the_error_that_the_rows_have(self):
        for shape in (shapes.heavy_tailed, shapes.peak_over_a_light_tail):
            q, k, v = shaped(shape, 6000, torch.float16, rows=20)  # in three samples
            stats = dynattn.Stats()
            output = dynattn.attention(q, k, v, tolerance=0.2, stats=stats, **SPARSE)
            assert 0.6 < rms(row_errors(output, q, k, v)) / stats.error < 1.25
            assert math.isnan(stats.dropped_weight)

    def test_errors_add_up_over_calls_by_their_visible_scores(self):
        q, k, v = shaped(shapes.heavy_tailed, 700)
        stats, both = dynattn.Stats(), dynattn.Stats()
        with torch.inference_mode():
            dynattn.attention(q, k, v, tolerance=0.3, stats=stats, **SPARSE)
        once = stats.error
        assert once > 0
        dynattn.attention(q, k, v, method="dense", stats=stats, **CHUNK)
        dynattn.attention(
            *(x.float().cpu().numpy() for x in (q, k, v)), method="dense", stats=stats, **CHUNK
        )
        dynattn.attention(q, k, v, tolerance=0.3, stats=stats, **SPARSE)
        both.add(stats)
        np.testing.assert_allclose([stats.error, both.error], once / math.sqrt(2))

    def test_statistics_claim_no_error_only_if_dense(self):
        q, k, v = operands(20, 300)
        stats = dynattn.Stats()
        dynattn.attention(q, k, v, tolerance=0, stats=stats)
        assert "tolerance 0" in stats.note
        assert stats.error == stats.dropped_weight == 0
        for method in ({"threshold": 0.1, **SPARSE}, {"method": "xm"}):
            stats = dynattn.Stats()
            dynattn.attention(q, k, v, stats=stats, **method)
            assert np.isnan([stats.error, stats.dropped_weight]).all()


class Drawing(CudaTest):
    def test_a_light_tail_keeps_its_weight(self):
        q, k, v = torch.zeros(20, 64), torch.zeros(12000, 64), torch.ones(12000, 8)
        q[:, 0], k[0, 0], v[0] = 8, 9, 0
        q, k, v = (x[None, None].to(DEVICE, torch.float16) for x in (q, k, v))
        stats = dynattn.Stats()
        output = dynattn.attention(q, k, v, tolerance=0.2, never_dense=True, stats=stats)
        assert (output - 11999 / (11999 + math.exp(9))).abs().max() < 0.01
        assert stats.density < 0.5

    def test_draws_are_systematic_unbiased_and_unrelated(self):
        q, k, v = operands(129, 3000, heads=4)
        k.zero_()[..., 0, 0] = 8
        v.fill_(1)
        table = multipliers_of(attention_and_pattern(q, k, v, tolerance=0.05, **SPARSE)[1])
        table = table[:, 768:2304]  # the second sample of every tile
        most = table.max(1, keepdims=True)
        assert (most > 1).all()
        # An independent draw would stray from the count of keys by some sqrt(1536 x most).
        assert (np.abs(table.cumsum(1) - np.arange(1536) - 1) < 2 * most).all()
        np.testing.assert_allclose(np.corrcoef(table), np.eye(8), atol=0.1)
        for row, stride in zip(table, most[:, 0].astype(int), strict=True):
            places = np.flatnonzero(row) % stride
            assert abs(places.mean() - (stride - 1) / 2) < 1.2 * stride / math.sqrt(len(places))

    def test_the_cpu_reproduces_the_output_from_the_pattern(self):
        for isa, size in itertools.product(ISAS, (64, 128)):
            causal = (isa == "sm_80") == (size == 64)
            with self.subTest(isa=isa, size=size, causal=causal):
                q, k, v = operands(140, 1700, size, dtype=TYPES[causal])
                problem = {"is_causal": causal, "extents": [(3, 140, 21, 1690)], "sinks": [5]}
                problem["alignment"] = "bottom_right" if causal else "top_left"
                output, pattern = attention_and_pattern(
                    q, k, v, isa=isa, tolerance=0.3, never_dense=True, **problem
                )
                assert len(set(pattern.multipliers)) > 4
                on_cpu = [x.float().cpu().numpy() for x in (q, k, v)]
                expected = dynattn.execute(*on_cpu, pattern, **problem)
                self.assert_near(output, torch.from_numpy(expected).double())

    def test_the_rounds_cover_every_key_once(self):
        """A factor of 0 keeps every key of every round, on both sides of the rows."""
        for rows, keys, problem in ((900, 1000, {}), (3, 9000, CHUNK), (300, 150, CHUNK)):
            q, k, v = operands(rows, keys)
            stats, options = dynattn.Stats(), {"tolerance": 0.1, "head_factors": (0,)}
            output = dynattn.attention(q, k, v, never_dense=True, stats=stats, **options, **problem)
            self.assert_near(output, oracle(exact_scores(q, k, **problem), v))
            assert (stats.density, stats.error) == (1, 0)

    def test_head_factors_multiply_the_tolerance(self):
        q, k, v = operands(20, 700, heads=2)
        output, pattern = attention_and_pattern(
            q, k, v, tolerance=0.2, head_factors=(0.5, 0), **SPARSE
        )
        assert torch.equal(output[:, 0], dynattn.attention(q, k, v, tolerance=0.1, **SPARSE)[:, 0])
        assert pattern.to_mask().all((0, 2, 3)).tolist() == [False, True]

    def test_the_default_tolerances_are_the_cpus(self):
        header = (Path(__file__).parents[2] / "src/core/sampler.h").read_text()
        q, k, v = shaped(shapes.heavy_tailed, 700)
        for name, problem in (("DEFAULT", CHUNK), ("ENCODER", {})):
            tolerance = float(re.search(rf"DYN_{name}_TOLERANCE ([\d.]+)F", header)[1])
            run = partial(dynattn.attention, q, k, v, never_dense=True, **problem)
            assert torch.equal(run(), run(tolerance=tolerance))
            assert torch.equal(run(head_factors=(2,)), run(tolerance=2 * tolerance))
            assert not torch.equal(run(), run(head_factors=(2,)))

    def test_a_threshold_takes_no_sample(self):
        pattern = attention_and_pattern(*operands(20, 700), threshold=0.1, **SPARSE)[1]
        assert pattern.multipliers is None
        assert not pattern.to_mask().all()

    def test_vectors_refuse_multipliers(self):
        indices = np.arange(2, dtype=np.int32)
        pattern = dynattn.Pattern((1, 1, 8, 2), 8, np.array([0, 2]), indices, np.float32([1, 2]))
        with self.assertRaisesRegex(NotImplementedError, "multipliers"):
            Vectors(*operands(8, 2), pattern)
