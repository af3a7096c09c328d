"""What the manual measures: groups of named results, and the script and arguments behind each.

A function here takes a result's name and the arguments of figures.py. It imports its script itself,
so that a process which times C code has not loaded PyTorch.
"""

import json
import subprocess
import sysconfig
from argparse import Namespace
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

Result = dict[str, Any]
SMOL, SMOL_360, SMOL3 = (f"HuggingFaceTB/SmolLM{x}" for x in ("2-135M", "2-360M", "3-3B"))
GRANITE, DINO = "ibm-granite/granite-4.0-350m", "facebook/dinov2-small"
CAPTURES = {
    SMOL: "--length 8192 --every 5",
    GRANITE: "--length 32768 --layers 6 --every 2",
    SMOL3: "--length 16384 --layers 4",
}
GGUFS = {
    SMOL: "SmolLM2-135M-q8_0.gguf",
    GRANITE: "granite-4.0-350m-q8_0.gguf",
    SMOL3: "SmolLM3-3B-q4_0.gguf",
}

# By name: a model, and a script's arguments.
PREFILLS = {
    **{f"SmolLM2-135M, {n}K": (SMOL, f"--length {1024 * n}") for n in (1, 2, 4, 8)},
    **{f"granite-4.0-350m, {n}K": (GRANITE, f"--length {1024 * n}") for n in (2, 8, 16, 32)},
    **{f"SmolLM3-3B, {n}K": (SMOL3, f"--length {1024 * n}") for n in (2, 8, 16)},
    "latent attention, 16K": (SMOL3, "--length 16384 --latent 20 --every 2"),
}
INSTRUCTION_SETS = {
    "granite-4.0-350m, 16K": (GRANITE, "--length 16384"),
    "SmolLM3-3B, 16K": (SMOL3, "--length 16384"),
}
STEPS = {
    "SmolLM2-135M, 4K": (SMOL, "--depth 4096"),
    **{f"granite-4.0-350m, {n}K": (GRANITE, f"--depth {1024 * n}") for n in (1, 4, 16, 32)},
    "granite-4.0-350m, 16K, 4 rows": (GRANITE, "--depth 16384 --rows 4"),
    **{f"SmolLM3-3B, {n}K": (SMOL3, f"--depth {1024 * n}") for n in (1, 4, 16)},
    "SmolLM3-3B, 16K, 4 rows": (SMOL3, "--depth 16384 --rows 4"),
    "built heads of 256, 16K": (SMOL3, "--depth 16384 --layers 1 3 --merge 2"),
    "built heads of 512, 16K": (SMOL3, "--depth 16384 --layers 1 3 --merge 4"),
    "built latent attention, 20 heads, 16K": (SMOL3, "--depth 16384 --layers 1 3 --latent 20"),
    "built latent attention, 128 heads, 16K": (SMOL3, "--depth 16384 --layers 1 3 --latent 128"),
}
QUALITIES = {
    "SmolLM2-135M, prose": (SMOL, "--tolerances 0.05 0.3"),
    "SmolLM2-135M, code": (SMOL, ""),
    "granite-4.0-350m, prose": (GRANITE, ""),
    "granite-4.0-350m, code": (GRANITE, ""),
    "SmolLM3-3B's first four layers, prose": (SMOL3, "--layers 4"),
    "SmolLM3-3B's first four layers, code": (SMOL3, "--layers 4"),
    "SmolLM2-360M, prose": (SMOL_360, ""),
    "dinov2-small, photograph": (DINO, "--length 672 --tolerances 0.03 0.05 0.15"),
}
DEPTHS = {
    "granite-4.0-350m": (GRANITE, "--depths 512 2048 4096 8192 16384 31744 --rounds 3"),
    "SmolLM3-3B": (SMOL3, "--depths 512 4096 8192 16384"),
    "SmolLM2-135M": (SMOL, "--depths 512 2048 4096 7168 --rounds 3"),
}
TURNS = {
    "SmolLM2-135M, short prompts": (SMOL, "--depths 0 --batch 16 64 256 --rounds 15"),
    "SmolLM2-135M, a long prompt": (SMOL, "--depths 0 --batch 7680 --rounds 3"),
    "granite-4.0-350m, a follow-up": (GRANITE, "--depths 16384 --batch 64 --rounds 3"),
    "SmolLM3-3B, a follow-up": (SMOL3, "--depths 16384 --batch 64 --rounds 3"),
}
HOST_QUALITIES = {
    "SmolLM2-135M in llama.cpp": (SMOL, "--length 7680"),
    "SmolLM2-135M in ik_llama.cpp": (SMOL, "--length 7680"),
    "granite-4.0-350m in llama.cpp": (GRANITE, "--length 8192"),
    "SmolLM3-3B in ik_llama.cpp": (SMOL3, "--length 4096"),
}
LONG_CONTEXTS = {"granite-4.0-350m": (GRANITE, "--length 4096 --windows 8")}
MODULES = {
    "dinov2-896": "dinov2-small in Transformers, 896² pixels",
    "dinov2-224": "The same at 224² pixels",
    "modernbert-6144": "ModernBERT-base, one embedding of 6,144 tokens",
    "encoder-4096": "`nn.TransformerEncoder`, 4,096 tokens, untrained",
    "random-dit-4096": "A DiT from diffusers, 4,096 tokens, untrained",
    "encoder-128": "`nn.TransformerEncoder`, 128 tokens, untrained",
    "timm-vit-224": "ViT-S/16 from timm, 224² pixels",
    "ddpm-32": "DDPM for CIFAR-10, from diffusers",
}


def dynattn(*arguments: object) -> str:
    return subprocess.check_output(["dynattn", *map(str, arguments)], encoding="utf-8")


def on_capture(model: str, arguments: str, a: Namespace) -> list[str]:
    """The arguments of a script that times attention alone. It makes the capture if need be."""
    capture = a.work / f"{Path(model).name}.safetensors"
    if not capture.exists():
        dynattn("capture", model, "--text", a.prose, "--output", capture, *CAPTURES[model].split())
    peers = ["--baseline", str(a.baseline), "--ggml", str(a.ik / "ggml/src/libggml.so")]
    return [str(capture), *arguments.split(), *peers]


def hosts(a: Namespace) -> dict[str, Path]:
    return {"llama.cpp": a.llama / "bin", "ik_llama.cpp": a.ik / "bin"}


def measure_prefill(name: str, a: Namespace) -> Result:
    import prefill

    return prefill.measure(prefill.parse(on_capture(*PREFILLS[name], a)))


def measure_instruction_sets(name: str, a: Namespace) -> Result:
    import prefill

    from dynattn import instruction_sets

    vector_sets = [isa for isa in instruction_sets() if isa != "scalar"]
    given = [*on_capture(*INSTRUCTION_SETS[name], a), "--isas", *vector_sets]
    return prefill.measure(prefill.parse(given)) | {"sets": vector_sets}


def measure_steps(name: str, a: Namespace) -> Result:
    import steps

    return steps.measure(steps.parse(on_capture(*STEPS[name], a)))


def measure_quality(name: str, a: Namespace) -> Result:
    import quality

    model, arguments = QUALITIES[name]
    code = Path(sysconfig.get_path("stdlib"), "argparse.py")
    source = {"prose": a.prose, "code": code, "photograph": a.photograph}[name.split(", ")[1]]
    given = [model, str(source), "--baseline", str(a.baseline), *arguments.split()]
    return quality.measure(quality.parse(given))


def measure_in_hosts(name: str, a: Namespace) -> Result:
    import depth

    model, arguments = (DEPTHS | TURNS)[name]
    given = [a.ggufs / GGUFS[model], "--text", a.prose, "--caches", a.work, *arguments.split()]
    for host, folder in hosts(a).items():
        if (host, model) != ("ik_llama.cpp", GRANITE):  # which it cannot load
            given += ["--host", f"{host}={folder}"]
    return {"speeds": depth.measure(depth.parse(list(map(str, given))))}


def measure_host_quality(name: str, a: Namespace) -> Result:
    model, arguments = HOST_QUALITIES[name]
    host = ["--host", hosts(a)[name.split(" in ")[1]], "--host-args", "-t 2 -fa on"]
    given = [a.ggufs / GGUFS[model], *host, "--text", a.prose, *arguments.split()]
    exact = json.loads(dynattn("eval", *given, "--json", "--tolerance", 0))
    return json.loads(dynattn("eval", *given, "--json")) | {"exact_kl": exact["kl_divergence"]}


def measure_long_context(name: str, a: Namespace) -> Result:
    model, arguments = LONG_CONTEXTS[name]
    given = [model, "--task", "long-context", *arguments.split()]
    return json.loads(dynattn("eval", *given, "--json"))


def measure_module(name: str, a: Namespace) -> Result:
    import modules

    return modules.measure(name, rounds=3, seconds=10)


def measure_batching(name: str, a: Namespace) -> Result:
    import batching

    order = ["sdpa-alone", "dynattn-batching", "sdpa-generate"]
    given = batching.parse(["--text", str(a.prose), "--contenders", *order])
    return {"speeds": batching.measure(given)}


def measure_xattention(name: str, a: Namespace) -> Result:
    import xattention

    given = [a.ggufs / GGUFS[SMOL], "--text", a.prose, "--host", hosts(a)["ik_llama.cpp"]]
    return {"speeds": xattention.measure(xattention.parse(list(map(str, given))))}


GROUPS: dict[str, tuple[Callable[[str, Namespace], Result], Collection[str]]] = {
    "prefill": (measure_prefill, PREFILLS),
    "instruction sets": (measure_instruction_sets, INSTRUCTION_SETS),
    "steps": (measure_steps, STEPS),
    "quality": (measure_quality, QUALITIES),
    "long context": (measure_long_context, LONG_CONTEXTS),
    "depth": (measure_in_hosts, DEPTHS),
    "turns": (measure_in_hosts, TURNS),
    "hosts' quality": (measure_host_quality, HOST_QUALITIES),
    "xattention": (measure_xattention, ["SmolLM2-135M"]),
    "modules": (measure_module, MODULES),
    "batching": (measure_batching, ["SmolLM2-135M"]),
}
