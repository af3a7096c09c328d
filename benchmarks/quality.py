"""Measures what the default method does to a whole model's prefill, and to each row inside it.

INPUT is a text for a language model, or an image for a vision encoder. Every layer runs sparse, and
each of its rows is also compared with exact attention over the same, already perturbed, inputs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import c_api
import numpy as np
import torch
import transformers
from PIL import Image

from dynattn._binding.libraries import library_path

SCORED_TOKENS = 1024  # at the end of the text
ROUNDING = 1e-4  # of f32, which even a tolerance of 0 allows
CHECKED_HEADS = 2  # of each layer, in turn


class Attention:
    """An attention function for Transformers, which keeps count."""

    def __init__(self, library: c_api.Library, causal: bool, **options: Any) -> None:
        self.library, self.causal, self.options = library, causal, options
        self.kept = self.visible = 0
        self.errors: list[np.ndarray] = []

    def __call__(self, _: Any, q: Any, k: Any, v: Any, __: Any, scaling: float, **___: Any) -> Any:
        q, k, v = (x[0].numpy() for x in (q, k, v))
        running = {"threads": torch.get_num_threads()}
        given = c_api.options(**running, **self.options)
        output, stats = c_api.attend(self.library, (q, k, v), scaling, given, self.causal)
        self.kept += stats.kept
        self.visible += stats.visible
        for _ in range(0 if "method" in self.options else CHECKED_HEADS):
            head = 7 * len(self.errors) % len(q)
            group = head * len(k) // len(q)
            alone = q[head : head + 1], k[group : group + 1], v[group : group + 1]
            dense = c_api.options(method=b"dense", **running)
            exact, _ = c_api.attend(self.library, alone, scaling, dense, self.causal)
            self.errors.append(c_api.row_errors(output[head], exact[0]))
        return torch.from_numpy(output).transpose(0, 1)[None].contiguous(), None


class LanguageModel:
    causal = True

    def __init__(self, a: argparse.Namespace) -> None:
        config = transformers.AutoConfig.from_pretrained(a.model)
        if a.layers:
            config.num_hidden_layers, config.layer_types = a.layers, config.layer_types[: a.layers]
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            a.model, config=config, dtype=torch.float32
        )
        text = a.input.read_text(encoding="utf-8-sig")[: 10 * a.length]
        tokens = transformers.AutoTokenizer.from_pretrained(a.model)(text, return_tensors="pt")
        self.tokens = tokens.input_ids[:, : a.length]
        if self.tokens.shape[1] < a.length:
            raise SystemExit(f"{a.input} has only {self.tokens.shape[1]} tokens")

    def run(self) -> torch.Tensor:
        result = self.model(self.tokens, logits_to_keep=SCORED_TOKENS, use_cache=False)
        return result.logits[0].log_softmax(-1)

    def judge(self, found: torch.Tensor, exact: torch.Tensor) -> dict[str, float]:
        following = self.tokens[0, 1 - len(exact) :, None]
        loss = (exact[:-1].gather(1, following) - found[:-1].gather(1, following)).mean()
        divergence = (exact.exp() * (exact - found)).sum(-1).mean()
        return {"kl": float(divergence), "perplexity": float(loss.expm1())}


class VisionEncoder:
    causal = False

    def __init__(self, a: argparse.Namespace) -> None:
        self.model = transformers.AutoModel.from_pretrained(a.model, dtype=torch.float32)
        image = np.array(Image.open(a.input).convert("RGB").resize((a.length, a.length)))
        self.pixels = (torch.from_numpy(image).permute(2, 0, 1)[None] / 255 - 0.45) / 0.225

    def run(self) -> torch.Tensor:
        return self.model(self.pixels).last_hidden_state[0].double()

    def judge(self, found: torch.Tensor, exact: torch.Tensor) -> dict[str, float]:
        cosines = torch.cosine_similarity(found, exact)
        return {"mean_cosine": float(cosines.mean()), "worst_cosine": float(cosines.min())}


@torch.no_grad()
def measure(a: argparse.Namespace) -> dict[str, dict[str, float]]:
    is_image = a.input.suffix.lower() in Image.registered_extensions()
    subject = VisionEncoder(a) if is_image else LanguageModel(a)

    def run(attention: Attention) -> torch.Tensor:
        transformers.AttentionInterface.register("measured", attention)
        subject.model.config._attn_implementation = "measured"
        return subject.run()

    ours = c_api.Library(a.library)
    exact = run(Attention(ours, subject.causal, method=b"dense"))
    contenders = {"default": (Attention(ours, subject.causal), 0.15 if subject.causal else 0.02)}
    contenders |= {str(x): (Attention(ours, subject.causal, tolerance=x), x) for x in a.tolerances}
    if a.baseline:  # its rows are counted against the same tolerance as our default's
        contenders["baseline"] = (
            Attention(c_api.Library(a.baseline), subject.causal),
            contenders["default"][1],
        )
    results = {}
    for name, (attention, tolerance) in contenders.items():
        judged = subject.judge(run(attention), exact)
        errors = np.concatenate(attention.errors)
        results[name] = judged | {
            "density": attention.kept / attention.visible,
            "error": float(np.sqrt(np.mean(errors**2))),
            "rows_over": float(np.mean(errors > max(tolerance, ROUNDING))),
            "worst_row": float(errors.max() / max(tolerance, ROUNDING)),
        }
    return results


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("input", type=Path)
    add("--length", type=int, default=4096, help="tokens, or the side of the image in pixels")
    add("--layers", type=int, help="use only a language model's first layers")
    add("--tolerances", type=float, nargs="*", default=[], help="to try beside the default")
    add("--baseline", help="another build's libdynattn, which runs with its own defaults")
    add("--library", default=str(library_path("dynattn")), help="the build to measure")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    print(json.dumps(measure(parse()), indent=1))
