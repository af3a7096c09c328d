"""The `tile` and `dense` kernels against float64."""

import itertools
import math

import torch
from support import DEVICE, ISAS, TYPES, CudaTest, exact_scores, needs_gpu, operands, oracle

import dynattn
from dynattn.cuda import attention_and_pattern

TILE_ROWS, NEAR_KEYS = 128, 63
SPARSE = {"never_dense": True, "enable_gqa": True}
CHUNK = {"is_causal": True, "alignment": "bottom_right"}


def excess_over_threshold(scores, shift, threshold):
    """By how much each key's exact scores pass each tile's thresholds; inf if it is always kept."""
    tiles = []
    for first in range(0, scores.shape[2], TILE_ROWS):
        tile = scores[:, :, first : first + TILE_ROWS]
        seen = tile[0, 0].isfinite().any(0)
        distance = torch.arange(len(seen)) - first - shift
        near = (distance >= -NEAR_KEYS) & (distance < tile.shape[2] + NEAR_KEYS)
        near[0] = True
        fraction = threshold * (tile.shape[2] / 32) ** 0.25 / max(seen.sum(), 2048) ** 0.5
        least = tile[..., near].logsumexp(-1, keepdim=True) + math.log(fraction)
        excess = (tile - least).nan_to_num(-math.inf).amax(2).masked_fill(near, math.inf)
        tiles.append(excess.masked_fill(~seen, -math.inf))
    return torch.stack(tiles, 2)


class Tile(CudaTest):
    def check(self, q, k, v, isa=None, threshold=0.5, rounding=0.25, **problem):
        """Checks the selection, the output and the counts. Returns the density."""
        stats = dynattn.Stats()
        output, pattern = attention_and_pattern(
            q, k, v, isa=isa, threshold=threshold, stats=stats, **SPARSE, **problem
        )
        scores, kept = exact_scores(q, k, **problem), torch.from_numpy(pattern.to_mask())
        self.assert_near(output, oracle(scores, v, pattern))
        assert stats.head_visible == scores.isfinite().sum((0, 2, 3)).tolist()
        assert stats.head_kept == (scores.isfinite() & kept).sum((0, 2, 3)).tolist()
        shift = k.shape[2] - q.shape[2] if problem.get("alignment") == "bottom_right" else 0
        excess = excess_over_threshold(scores, shift, threshold)
        wrong = kept[:, :, ::TILE_ROWS] != (excess > 0)
        assert (excess[wrong].abs() < rounding).all()
        return stats.density

    def test_every_kernel(self):
        for isa, dtype, size in itertools.product(ISAS, TYPES, (64, 128)):
            with self.subTest(isa=isa, dtype=dtype, size=size):
                assert self.check(*operands(260, 900, size, dtype=dtype), isa, **CHUNK) < 0.7

    def test_shapes(self):
        shapes = [(1, 1), (1, 5), (2, 5), (5, 2), (129, 63), (300, 65), (127, 129), (530, 530)]
        problems = [{}, {"is_causal": True}, CHUNK]
        for turn, ((rows, keys), problem) in enumerate(itertools.product(shapes, problems)):
            with self.subTest(rows=rows, keys=keys, **problem):
                self.check(*operands(rows, keys), ISAS[turn % len(ISAS)], **problem)

    def test_grouped_heads_in_a_batch(self):
        self.check(*operands(40, 700, batch=3, heads=4, key_heads=2), scale=0.1, **CHUNK)

    def test_more_keys_than_a_segment_or_the_list_holds(self):
        q, k, v = operands(5, 17000)
        for isa in ISAS:
            assert 0.1 < self.check(q, k, v, isa, threshold=2, **CHUNK) < 0.5
        assert self.check(q, k, v, threshold=1e-8) > 0.99
        assert self.check(q, k, v, threshold=1e30) < 0.01

    def test_lists_that_end_with_a_block(self):
        for isa, keys in itertools.product(ISAS, (128, 384, 4096)):
            q, k, v = operands(17, keys)
            output = dynattn.attention(q, k, v, method="dense", isa=isa)
            self.assert_near(output, oracle(exact_scores(q, k), v))

    def test_decoding_steps_are_split_over_their_keys(self):
        extents, sinks = [(1, 3, 700, 2500), (0, 3, 0, 1025), (0, 3, 9, 9)], [7.0, -math.inf]
        for isa, size in zip(ISAS, (128, 40), strict=False):
            q, k, v = operands(3, 2500, size, batch=3, heads=2)
            stats, problem = dynattn.Stats(), {"sinks": sinks, "enable_gqa": True, **CHUNK}
            output = dynattn.attention(q, k, v, isa=isa, extents=extents, stats=stats, **problem)
            assert (stats.isa, stats.density) == ("cuda", 1)
            assert stats.workspace_bytes > 0  # which holds the splits' outputs
            for item, (first, _, *keys) in enumerate(extents):
                solo = q[[item], :, first:], k[[item], :, slice(*keys)], v[[item], :, slice(*keys)]
                expected = oracle(exact_scores(*solo[:2], **CHUNK), solo[2], sinks=sinks)
                self.assert_near(output[[item], :, first:], expected)
                assert not output[item, :, :first].any()

    def test_other_head_sizes_are_padded(self):
        for size, value_size in ((1, 1), (40, 40), (63, 80), (96, 24)):
            with self.subTest(size=size, value_size=value_size):
                self.check(*operands(20, 300, size, value_size=value_size), **CHUNK)

    def test_threshold_zero_keeps_everything(self):
        q, k, v = operands(20, 500, heads=2)
        for keywords in ({"threshold": 0}, {"threshold": 0.1, "head_factors": (1, 0)}):
            _, pattern = attention_and_pattern(q, k, v, **SPARSE, **keywords)
            assert pattern.to_mask().all((0, 2, 3)).tolist() == [len(keywords) == 1, True]

    def test_flat_scores_keep_everything(self):
        q, k, v = operands(400, 400)
        _, pattern = attention_and_pattern(q * 0, k, v, **SPARSE)
        assert pattern.to_mask().all()

    def test_it_keeps_what_the_cpu_keeps_at_that_tile_height(self):
        q, k, v = operands(128, 2500)
        options = {"threshold": 0.5, **SPARSE, **CHUNK}
        kept = attention_and_pattern(q, k, v, **options)[1].to_mask()[0, 0, 0]
        on_cpu = [x.float().cpu().numpy() for x in (q, k)]
        expected = dynattn.select(*on_cpu, tile_rows=128, predictor="exact", **options)
        expected = expected.to_mask()[0, 0, 0]
        assert (expected & ~kept).sum() < expected.sum() / 50
        nearest = slice(2048, None)  # which the CPU estimates before it raises any reference
        assert (kept != expected)[nearest].sum() < expected[nearest].sum() / 50
        assert kept.mean() < 0.8

    def test_views_equal_their_copies(self):
        q, k, v = operands(20, 300, heads=2, key_heads=2)
        views = {
            "transposed": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
            "every other channel": lambda x: x.repeat_interleave(2, -1)[..., ::2],
            "unaligned": lambda x: torch.cat([x, x], -1)[..., 1:65].copy_(x),
            "expanded": lambda x: x[:, :1].expand_as(x),
        }
        for name, view in views.items():
            with self.subTest(name):
                viewed = [view(x) for x in (q, k, v)]
                copies = [x.clone(memory_format=torch.contiguous_format) for x in viewed]
                output = dynattn.attention(*viewed, **SPARSE)
                assert torch.equal(output, dynattn.attention(*copies, **SPARSE))
                assert all(map(torch.equal, viewed, copies))

    def test_a_padded_item_equals_its_solo_run(self):
        extents = [(7, 140, 133, 500), (0, 30, 0, 290), (9, 9, 0, 500), (0, 150, 4, 4)]
        q, k, v = operands(150, 500, batch=len(extents))
        for item, (first, end, first_key, end_key) in enumerate(extents):
            q[item, :, :first] = q[item, :, end:] = math.nan
            for x in (k, v):
                x[item, :, :first_key], x[item, :, end_key:] = math.nan, 1e10
        for method in (SPARSE, {"method": "xm"}):
            output = dynattn.attention(q, k, v, extents=extents, **method, **CHUNK)
            for item, (first, end, *keys) in enumerate(extents):
                solo = q[item, :, first:end], k[item, :, slice(*keys)], v[item, :, slice(*keys)]
                expected = torch.zeros_like(output[item])
                expected[:, first:end] = dynattn.attention(*solo, **method, **CHUNK)
                assert torch.equal(output[item], expected)

    def test_extents_on_the_device_are_clamped(self):
        q, k, v = operands(20, 200)
        wild = torch.tensor([[-5, 2**40, -(2**40), 999]], device=DEVICE)
        output = dynattn.attention(q, k, v, extents=wild, **SPARSE)
        assert torch.equal(output, dynattn.attention(q, k, v, **SPARSE))

    def test_empty_slots_of_a_static_cache_are_not_read(self):
        q, k, v = operands(300, 500)
        k[:, :, 300:] = v[:, :, 300:] = math.nan
        output = dynattn.attention(q, k, v, is_causal=True, **SPARSE)
        cropped = dynattn.attention(q, k[:, :, :300], v[:, :, :300], is_causal=True, **SPARSE)
        assert torch.equal(output, cropped)

    def test_a_constant_channel_does_not_move_the_selection(self):
        q, k, v = operands(20, 700, dtype=torch.float16)
        k[..., 3] += 500
        assert self.check(q, k, v, **CHUNK) < 0.6

    def test_huge_late_keys_do_not_rob_early_rows(self):
        q, k, v = operands(520, 520)
        k[:, :, -8:] *= 1000
        _, pattern = attention_and_pattern(q, k, v, is_causal=True, threshold=0.5, **SPARSE)
        wanted = excess_over_threshold(exact_scores(q, k, is_causal=True), 0, 0.5) > 0.25
        assert pattern.to_mask()[:, :, ::TILE_ROWS][wanted.numpy()].all()

    def test_scores_past_the_range_of_f16(self):
        q, k, v = operands(3, 200, dtype=torch.float16)
        for sign in (1, -1):
            output = dynattn.attention(q.fill_(320), k.fill_(32 * sign), v, **SPARSE)
            self.assert_near(output, v.cpu().double().mean(2, keepdim=True).expand(1, 1, 3, 64))

    @needs_gpu
    def test_enough_blocks_to_fill_the_device(self):
        for isa, size in itertools.product(ISAS, (64, 128)):
            q, k, v = operands(2100, 9000, size, heads=4, key_heads=2)
            self.check(q, k, v, isa, rounding=0.5, **CHUNK)  # the worst of far more estimates
            many = [x.expand(16, -1, -1, -1) for x in (q, k, v)]
            output = dynattn.attention(*many, isa=isa, **SPARSE, **CHUNK)
            assert (output == dynattn.attention(q, k, v, isa=isa, **SPARSE, **CHUNK)).all()
