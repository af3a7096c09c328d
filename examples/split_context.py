"""Continues one long prompt with a whole model, in several processes.

    torchrun --standalone --nproc-per-node 2 examples/split_context.py --text book.txt

Each process runs its own part of the prompt, and keeps only that part's keys and values. With
--tensor-parallel, each instead holds a part of every layer, through Transformers. Without torchrun,
it runs in one process.
"""

import argparse
import os
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

import dynattn.hf


def continue_split(model: torch.nn.Module, ids: torch.Tensor, count: int) -> list[int]:
    with dynattn.hf.split_prompt(model) as split:
        tokens = [int(split.prefill(ids).argmax())]
        while len(tokens) < count:
            tokens.append(int(split.step(tokens[-1]).argmax()))
    print(f"process {dist.get_rank()} sent {split.bytes_sent / 1e6:.1f} MB; {split.stats}")
    return tokens


def continue_tensor_parallel(model: torch.nn.Module, ids: torch.Tensor, count: int) -> list[int]:
    switch = dynattn.enable(model)
    tokens = model.generate(ids, max_new_tokens=count, do_sample=False)[0, ids.shape[1] :]
    print(f"process {dist.get_rank()}: {switch.stats}")
    return tokens.tolist()


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--text", type=Path, help="by default, Python's documentation")
    parser.add_argument("--length", type=int, default=4096, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=16, help="tokens to generate")
    parser.add_argument("--tensor-parallel", action="store_true")
    given = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

    text = given.text.read_text("utf-8-sig") if given.text else "\n".join(topics.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    ids = tokenizer(text, truncation=True, max_length=given.length, return_tensors="pt").input_ids
    sharding = {}
    if given.tensor_parallel:
        sharding["distributed_config"] = DistributedConfig(tp_size=dist.get_world_size())
    model = transformers.AutoModelForCausalLM.from_pretrained(
        given.model, dtype="float32", **sharding
    )
    start = time.perf_counter()
    run = continue_tensor_parallel if given.tensor_parallel else continue_split
    tokens = run(model, ids, given.tokens)
    if dist.get_rank() == 0:
        seconds = time.perf_counter() - start
        print(f"after {ids.shape[1]} tokens and {seconds:.1f} s: {tokenizer.decode(tokens)!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
