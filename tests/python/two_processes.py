"""What each process of test_distributed.py runs under torchrun: two_processes.py FOLDER."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

import dynattn.hf

IDS = torch.randint(5, 60, (1, 1205), generator=torch.Generator().manual_seed(0))
PROMPT, STEPS = IDS[:, :-4], IDS[0, -4:]


def load(folder, **keywords):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", **keywords
    )


def split(model, **options):
    with dynattn.hf.split_prompt(model, **options) as prompt:
        logits = [prompt.prefill(PROMPT)]
        sent = prompt.bytes_sent
        return torch.cat([*logits, *map(prompt.step, STEPS)]), prompt.stats.sparsity, sent


def whole(model, **options):
    with dynattn.hf.enabled(model, **options) as switch:
        outputs = [model(PROMPT, logits_to_keep=1)]
        for token in STEPS:
            outputs.append(model(token[None, None], cache=outputs[-1].past_key_values))
    return torch.cat([x.logits[0] for x in outputs]), switch.stats.sparsity, switch.stats.visible


@contextmanager
def noting_error(results, name):
    try:
        yield
    except (RuntimeError, ValueError) as error:
        results[name] = type(error).__name__, str(error)


def main(folder):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    models = {
        split: load(folder / "llama"),
        whole: load(folder / "llama", distributed_config=DistributedConfig(tp_size=2)),
    }
    results = {
        run.__name__: {
            "exact": run(model, method="dense"),
            "sparse": run(model),
            "profile": run(model, profile=folder / "profile.json"),
        }
        for run, model in models.items()
    }
    results["sinks"] = split(load(folder / "sinks"), method="dense")
    with noting_error(results, "other tokens"), dynattn.hf.split_prompt(models[split]) as prompt:
        prompt.prefill(PROMPT + rank)
    mixing = load(folder / "llama")
    mixing.model.layers[0].register_forward_hook(lambda _, __, x: x + x.cumsum(1))
    with noting_error(results, "recurrent"):
        split(mixing)
    torch.save(results, folder / f"results-{rank}")

    def die_in_a_long_pass(_, arguments):
        if rank == 1 and arguments[0].shape[1] > 100:
            os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it must end by itself, not by torchrun's hand
    models[split].model.layers[1].register_forward_pre_hook(die_in_a_long_pass)
    for run, model in models.items():
        with noting_error(results[run.__name__], "survivor"):
            run(model)
    torch.save(results, folder / f"results-{rank}")


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
