"""Compares CUDA's `tile` with the CPU's on a capture: the scores they keep, and their rows' errors.

It runs on the emulator unless DYNATTN_TEST_DEVICE=cuda. The emulator is slow, so each sample is one
head's 256 successive rows, at a random place, against all the keys that they see.
"""

import argparse
import random
from pathlib import Path

import torch
from support import DEVICE, CudaTest, exact_scores, oracle

import dynattn
from dynattn._formats.captures import read_capture

ROWS = 256


def draw_sample(layer, draw):
    """The operands in bf16, and the problem's keywords."""
    heads, length = layer.q.shape[1:3]
    head, end = draw.randrange(heads), ROWS * draw.randint(1, length // ROWS)
    causal, key_head = layer.keywords["is_causal"], head * layer.k.shape[1] // heads
    q = layer.q[:1, head, None, end - ROWS : end]
    k, v = (x[:1, key_head, None, : end if causal else None] for x in (layer.k, layer.v))
    problem = {"is_causal": causal, "scale": layer.keywords["scale"], "alignment": "bottom_right"}
    return [torch.tensor(x).bfloat16() for x in (q, k, v)], problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path, help="a file from `dynattn capture`")
    parser.add_argument("--tolerance", type=float, required=True)
    parser.add_argument("--samples", type=int, default=3, help="of each layer")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    CudaTest().setUp()
    moves = {"cpu": lambda x: x.float().numpy(), "cuda": lambda x: x.to(DEVICE)}
    stats, errors = {side: dynattn.Stats() for side in moves}, {side: [] for side in moves}
    draw, options = random.Random(given.seed), {"tolerance": given.tolerance, "never_dense": True}
    for layer in read_capture(given.capture).layers:
        for _ in range(given.samples):
            (q, k, v), problem = draw_sample(layer, draw)
            exact = oracle(exact_scores(q, k, **problem), v)
            for side, move in moves.items():
                inputs = map(move, (q, k, v))
                output = dynattn.attention(*inputs, stats=stats[side], **options, **problem)
                error = (torch.as_tensor(output).cpu() - exact).norm(dim=-1) / exact.norm(dim=-1)
                errors[side].append(error.flatten())
    for side in moves:
        rows = torch.cat(errors[side])
        print(
            f"{side:5} density {stats[side].density:.1%}, reported error {stats[side].error:.4f},"
            f" measured {rows.square().mean().sqrt():.4f}, worst row {rows.max():.3f},"
            f" over the tolerance {(rows > given.tolerance).double().mean():.2%} of {len(rows)}"
        )
    print(f"ratio of densities {stats['cuda'].density / stats['cpu'].density:.2f}")


if __name__ == "__main__":
    main()
