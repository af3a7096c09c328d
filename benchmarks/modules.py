"""Times whole models with their own attention, with our exact `dense`, and with our default.

python benchmarks/modules.py dinov2-896 timm-dinov2-896

The three take turns, and each gain is the median of the rounds' ratios. Some models need timm,
diffusers, tabicl or tabpfn. Those marked "random" have no trained weights here, so their attention
is nearly flat: they show the least that we gain, and say nothing of quality.
"""

import copy
import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from matplotlib import cbook
from PIL import Image

import dynattn
from dynattn._measure import race
from dynattn._tool.gguf.host import load_text

Case = tuple[torch.nn.Module, Callable[[Any], torch.Tensor]]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photograph(side: int) -> torch.Tensor:
    """Matplotlib's portrait of Grace Hopper, normalised as for ImageNet."""
    with Image.open(Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as image:
        pixels = np.asarray(image.resize((side, side))) / 255
    return (
        torch.tensor((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).float().permute(2, 0, 1)[None]
    )


def dinov2(side: int) -> Case:
    import transformers

    model, image = transformers.AutoModel.from_pretrained("facebook/dinov2-small"), photograph(side)
    return model, lambda model: model(image).last_hidden_state


def modernbert(length: int) -> Case:
    """A long embedding, of the prose of Python's documentation."""
    import transformers

    name = "answerdotai/ModernBERT-base"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(load_text(None), truncation=True, max_length=length, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    return model, lambda model: model(**tokens).last_hidden_state.mean(1)


def timm_model(name: str, side: int) -> Case:
    import timm

    model, image = timm.create_model(name, pretrained=True, img_size=side), photograph(side)
    return model, lambda model: model.forward_features(image)


def ddpm() -> Case:
    import diffusers

    model = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32")
    noisy = photograph(32) / 2 + torch.randn(1, 3, 32, 32) / 2
    return model, lambda model: model(noisy, 200).sample.flatten(1)


def vae() -> Case:
    import diffusers

    model, image = (
        diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"),
        photograph(256),
    )
    return model, lambda model: model.encode(image / 2).latent_dist.mean.flatten(1)


def dit() -> Case:
    import diffusers

    model = diffusers.DiTTransformer2DModel(6, 64, num_layers=4, sample_size=128)
    inputs = torch.randn(1, 4, 128, 128), torch.tensor([500]), torch.tensor([1])
    return model, lambda model: model(*inputs).sample.flatten(1)


def tabicl(rows: int) -> Case:
    from tabicl._model.tabicl import TabICL

    model = TabICL(icl_num_blocks=4, col_num_blocks=1, row_num_blocks=1)
    for weights in model.parameters():  # its output layers start at zero
        weights.add_(0.02 * torch.randn_like(weights))
    table, labels = torch.randn(1, rows, 4), torch.randint(2, (1, rows - 256)).float()
    return model, lambda model: model(table, labels)


def tabpfn(rows: int) -> Case:
    from tabpfn.architectures import tabpfn_v3

    config, _ = tabpfn_v3.parse_config({"max_num_classes": 10, "num_buckets": 10, "nlayers": 4})
    model = tabpfn_v3.get_architecture(config)
    for weights in model.parameters():
        weights.add_(0.02 * torch.randn_like(weights))
    table, labels = torch.randn(rows, 1, 4), torch.randint(2, (rows - 256, 1)).float()
    return model, lambda model: model(table, labels)


def encoder(length: int) -> Case:
    layer = torch.nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True)
    model, tokens = torch.nn.TransformerEncoder(layer, 2), torch.randn(1, length, 384)
    return model, lambda model: model(tokens)


CASES: dict[str, Callable[[], Case]] = {
    "dinov2-896": lambda: dinov2(896),
    "dinov2-224": lambda: dinov2(224),
    "modernbert-6144": lambda: modernbert(6144),
    "timm-dinov2-896": lambda: timm_model("vit_small_patch14_dinov2.lvd142m", 896),
    "timm-vit-224": lambda: timm_model("vit_small_patch16_224.augreg_in21k_ft_in1k", 224),
    "ddpm-32": ddpm,
    "sd-vae-256": vae,
    "random-dit-4096": dit,
    "random-tabicl-2048": lambda: tabicl(2048),
    "random-tabpfn-2048": lambda: tabpfn(2048),
    "encoder-4096": lambda: encoder(4096),
    "encoder-128": lambda: encoder(128),
}


@torch.no_grad()
def measure(name: str, rounds: int, seconds: float, **options: Any) -> dict[str, Any]:
    torch.manual_seed(0)
    model, run = CASES[name]()
    model.eval()
    # The copies share their weights, so that none gains by where those lie in memory.
    exact, sparse = (copy.deepcopy(model, {id(x): x for x in model.parameters()}) for _ in range(2))
    dynattn.enable(exact, method="dense")
    switch = dynattn.enable(sparse, **options)
    expected, _, found = map(run, (model, exact, sparse))
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1)
    turns = {"stock": model, "dense": exact, "default": sparse}
    times = race({side: partial(run, x) for side, x in turns.items()}, rounds, seconds)
    return {
        "seconds": statistics.median(times["stock"]),
        "dense_gain": float(np.median(np.divide(times["stock"], times["dense"]))),
        "gain": float(np.median(np.divide(times["stock"], times["default"]))),
        "density": switch.stats.density if switch.layers else None,
        "mean_error": float(errors.mean()),
        "worst_error": float(errors.max()),
    }


def main(
    names: Annotated[list[str], typer.Argument(help=f"Of {', '.join(CASES)}.")],
    rounds: int = 3,
    seconds: float = 2,
    tolerance: float | None = None,
) -> None:
    if unknown := set(names) - set(CASES):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(CASES)}")
    for name in names:
        print(json.dumps({name: measure(name, rounds, seconds, tolerance=tolerance)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
