"""Times a forward and a backward pass against PyTorch's, in turns, on a capture.

python benchmarks/backward.py capture.safetensors
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer

import dynattn
from dynattn._formats.captures import read_capture
from dynattn._measure import cpu_name, race


def both_passes(name: str, attend: Any, inputs: Any, upstream: Any, found: dict[str, Any]) -> None:
    found[name] = torch.autograd.grad(attend(*inputs), inputs, upstream)


def main(capture: Path, every: int = 1, repeats: int = 2, length: int | None = None) -> None:
    stats = dynattn.Stats()
    contenders = {
        "PyTorch": torch.nn.functional.scaled_dot_product_attention,
        "dense": partial(dynattn.attention, method="dense"),
        "tile": partial(dynattn.attention, stats=stats),
    }
    totals = dict.fromkeys(contenders, 0.0)
    errors = []
    for layer in read_capture(capture).layers[::every]:
        operands = (x[:, :, :length] for x in (layer.q, layer.k, layer.v))
        inputs = [torch.tensor(x).float().requires_grad_() for x in operands]
        upstream = torch.randn(*inputs[0].shape[:3], layer.v.shape[3])
        gradients: dict[str, Any] = {}
        turns = {
            name: partial(
                both_passes, name, partial(attend, **layer.keywords), inputs, upstream, gradients
            )
            for name, attend in contenders.items()
        }
        for name, seconds in race(turns, repeats).items():
            totals[name] += min(seconds)
        ours, exact = (
            torch.cat([x.flatten() for x in gradients[name]]) for name in ("tile", "PyTorch")
        )
        errors.append(ours.dist(exact) / exact.norm())
    for name, seconds in totals.items():
        print(f"{name:8} {seconds:6.2f} s  {totals['PyTorch'] / seconds:.2f}x")
    error = sum(errors) / len(errors)
    print(f"tile keeps {stats.density:.1%}, and its gradients differ from dense by {error:.1%}")
    print(f"{len(errors)} layers, {cpu_name()}, {stats.isa}, threads: {torch.get_num_threads()}")


if __name__ == "__main__":
    typer.run(main)
