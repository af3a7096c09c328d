"""Records the activations that a model's attention layers receive."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ... import hf
from ..._formats.captures import Capture, Layer
from .comparison import Progress
from .models import choose_length, load_config, load_model, load_tokenizer
from .text import load_text, token_windows


def _is_plain(problem: dict[str, Any]) -> bool:
    extras = ("attn_mask", "bias", "softcap", "sinks", "alibi_slopes")
    windowed = problem.get("window", (None, None)) != (None, None)
    return not windowed and all(problem.get(name) is None for name in extras)


def _first_layers(name: str, depth: int, count: int) -> Any:
    """The others stay on disk, in their stored type."""
    if count > depth:
        raise ValueError(f"--layers {count} is more than the {depth} that {name} has")
    model = load_model(name, "AutoModel", "auto")
    lists = (x for x in model.get_decoder().modules() if isinstance(x, torch.nn.ModuleList))
    if (stack := next((x for x in lists if len(x) == depth), None)) is None:
        raise ValueError(f"--layers does not apply to {name}, which has no list of its layers")
    del stack[count:]
    return model.float()


def capture(
    name: str,
    text: Path | None,
    length: int | None,
    every: int,
    progress: Progress,
    first: int | None = None,
    usual_length: int | None = None,
) -> Capture:
    """Every `every`th layer of plain global attention among the `first`, on one window, dense."""
    prose = load_text(text)
    config, tokenizer = load_config(name), load_tokenizer(name)
    if usual_length and length is None:
        length = min(usual_length, choose_length(config, tokenizer, None))
    window = token_windows(tokenizer, prose, choose_length(config, tokenizer, length), 1)
    depth = getattr(config.get_text_config(), "num_hidden_layers", 0)
    model = _first_layers(name, depth, first) if first else load_model(name, "AutoModel")
    return record(name, model, lambda: model(input_ids=window), every, first or depth, progress)


def record(
    name: str, model: Any, run: Callable[[], Any], every: int, depth: int, progress: Progress
) -> Capture:
    """The same, while `run` takes the model through about `depth` layers."""
    layers: list[Layer] = []
    plain: list[bool] = []

    def observe(call: hf.AttentionCall) -> None:
        problem = call.problem
        plain.append(_is_plain(problem))
        progress(len(plain) / (depth or len(plain)))
        if plain[-1] and (sum(plain) - 1) % every == every // 2:
            scale = call.query.shape[-1] ** -0.5 if problem["scale"] is None else problem["scale"]
            q, k, v = (x.contiguous().numpy().copy() for x in (call.query, call.key, call.value))
            layers.append(Layer(call.layer, q, k, v, bool(problem.get("is_causal")), float(scale)))

    with hf.watch(model, observe, method="dense"), torch.inference_mode():
        run()
    if not layers:
        raise ValueError(
            f"nothing to capture with --every {every}: {name} has {sum(plain)} layers "
            "without a window, bias, cap or sinks"
        )
    return Capture(name, layers)
