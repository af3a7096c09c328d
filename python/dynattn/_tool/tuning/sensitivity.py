"""How much an error in each head's output moves the model's prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ... import attention, hf
from ..tasks.comparison import Progress
from ..tasks.task import Task


@contextmanager
def _frozen(model: torch.nn.Module) -> Iterator[None]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def measure_sensitivity(model: Any, task: Task, progress: Progress) -> dict[str, torch.Tensor]:
    """Each layer's Fisher information, `[heads, value size, value size]`.

    Independent errors e in the rows of a head's output add about mean(e' F e) / 2 to the task's
    expected loss, such as the KL divergence of a prediction.
    """
    outputs: list[tuple[str, torch.Tensor]] = []

    def record(call: hf.AttentionCall) -> torch.Tensor:
        output: torch.Tensor = attention(
            call.query, call.key, call.value, **call.problem, **call.options
        )
        outputs.append((call.layer, output.requires_grad_()))
        return output

    fisher: dict[str, torch.Tensor] = {}
    generator, predictions, probes = torch.Generator().manual_seed(0), 0, task.probes()
    with hf.watch(model, record, method="dense"):
        for done, probe in enumerate(probes, 1):
            outputs.clear()
            with _frozen(model), torch.enable_grad():
                logits = task.logits(model, probe)
                noise = torch.randn(logits.shape, generator=generator)
                gradients = torch.autograd.grad(
                    logits,
                    [output for _, output in outputs],
                    task.shape_noise(logits.detach().float(), noise).to(logits.dtype),
                    materialize_grads=True,
                )
            predictions += len(logits)
            for (layer, _), gradient in zip(outputs, gradients, strict=True):
                products = torch.einsum("bhri,bhrj->hij", gradient.float(), gradient.float())
                fisher[layer] = fisher.get(layer, 0) + products
            progress(done / len(probes))
    return {layer: total / predictions for layer, total in fisher.items()}
