"""Every kernel against the CPU library on drawn shapes, on a side stream, and in a graph."""

import random

import numpy as np
import torch
from support import DEVICE, ISAS, ON_GPU, TYPES, CudaTest, needs_gpu, operands

import dynattn
from dynattn.cuda import Vectors, attention_and_pattern

METHODS = [
    {"method": "xm"},
    *({"method": "dense", "isa": isa} for isa in ISAS),
    *({"never_dense": True, "isa": isa} for isa in ISAS),
    *({"never_dense": True, "isa": isa, "threshold": 0.5} for isa in ISAS),
]
# The twin is slow, so it gets each method once, and short.
ROUNDS, LONGEST = (30, 3000) if ON_GPU else (1, 140)


def draw_call(seed, size_step=1):
    draw = random.Random(seed)
    rows, keys = (draw.randint(1, draw.choice([20, LONGEST, LONGEST])) for _ in range(2))
    size, value_size = (size_step * draw.randint(1, 128 // size_step) for _ in range(2))
    batch, key_heads, sharing = (draw.randint(1, 3 if ON_GPU else 1) for _ in range(3))
    shape = {"batch": batch, "heads": key_heads * sharing, "key_heads": key_heads}
    inputs = operands(rows, keys, size, value_size=value_size, dtype=draw.choice(TYPES), **shape)
    extents = [
        [
            end
            for n in (rows, keys)
            for end in (draw.randint(0, n // 3), n - draw.randint(0, n // 3))
        ]
        for _ in range(batch)
    ]
    return inputs, {
        "is_causal": draw.random() < 0.6,
        "alignment": draw.choice(["top_left", "bottom_right"]),
        "extents": draw.choice([None, extents]),
        "enable_gqa": True,
    }


def draw_vectors(q, k, tile_rows):
    mask = torch.rand(*q.shape[:3], k.shape[2]) < 0.03
    return dynattn.Pattern.from_mask(mask.numpy(), tile_rows)


def run_stages(vectors):
    return vectors.spmm(vectors.softmax(vectors.sddmm()))


class Shapes(CudaTest):
    def assert_as_on_the_cpu(self, output, inputs, pattern, problem):
        expected = dynattn.execute(*(x.float().cpu().numpy() for x in inputs), pattern, **problem)
        self.assert_near(output, torch.from_numpy(expected.astype(np.float64)))

    def test_attention(self):
        for seed, method in enumerate(METHODS * ROUNDS):
            with self.subTest(seed=seed, **method):
                inputs, problem = draw_call(seed)
                if seed % 2:
                    problem["sinks"] = torch.randn(inputs[0].shape[1]).mul(5).tolist()
                output, pattern = attention_and_pattern(*inputs, **problem, **method)
                self.assert_as_on_the_cpu(output, inputs, pattern, problem)

    def test_vectors(self):
        for seed, tile_rows in enumerate([4, 8] * ROUNDS):
            with self.subTest(seed=seed, tile_rows=tile_rows):
                inputs, problem = draw_call(seed, size_step=8)
                pattern = draw_vectors(*inputs[:2], tile_rows)
                output = run_stages(Vectors(*inputs, pattern, **problem))
                self.assert_as_on_the_cpu(output, inputs, pattern, problem)


@needs_gpu
class Streams(CudaTest):
    def calls(self):
        """Yields each method's name, its inputs, and a function that runs it on them."""
        extents = torch.tensor([[0, 300, 77, 2000]], device=DEVICE)
        for method in METHODS:
            for size in (64, 63):  # the second is copied to the workspace first
                inputs = operands(300, 2000, size)
                keywords = {"extents": extents, **method}
                yield (
                    (size, method),
                    inputs,
                    lambda x=inputs, y=keywords: dynattn.attention(*x, **y),
                )
        step, sinks = operands(2, 3000), torch.ones(1, device=DEVICE)
        yield "KV splits", step, lambda: dynattn.attention(*step, sinks=sinks)
        inputs = operands(300, 900)
        vectors = Vectors(*inputs, draw_vectors(*inputs[:2], 8))
        yield "vectors", inputs, lambda: run_stages(vectors)

    def test_a_side_stream_orders_every_kernel(self):
        """A kernel on any other stream would run before its new inputs arrive."""
        side = torch.cuda.Stream()
        for name, inputs, run in self.calls():
            with self.subTest(name):
                stale, fresh = run(), [torch.randn_like(x) for x in inputs]
                torch.cuda.synchronize()
                with torch.cuda.stream(side):
                    torch.cuda._sleep(200_000_000)  # cycles
                    for old, new in zip(inputs, fresh, strict=True):
                        old.copy_(new)
                    output = run()
                torch.cuda.synchronize()
                assert torch.equal(output, run())
                assert not torch.equal(output, stale)

    def test_a_graph_replays_with_new_inputs(self):
        for name, inputs, run in self.calls():
            with self.subTest(name):
                stale, graph = run(), torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    output = run()
                for _ in range(2):
                    for x in inputs:
                        x.normal_()
                    graph.replay()
                    assert torch.equal(output, run())
                assert not torch.equal(output, stale)
