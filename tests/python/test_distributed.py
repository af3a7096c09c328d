"""A whole model in two processes under torchrun, against one. All sockets are on the loopback."""

import os
import socket
import subprocess
import sys

import pytest
import torch
import two_processes
from tiny_models import make_model, save_model

import dynattn.hf
from dynattn._formats.profiles import write_profile

SIZES = {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 66, "max_position_embeddings": 2048}
LOOPBACK = socket.if_indextoname(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("processes")


@pytest.fixture(scope="module")
def results(folder):
    """Gives each process's results. The second is killed at the end."""
    save_model(folder / "llama", "LlamaForCausalLM", **SIZES)
    save_model(folder / "sinks", "GptOssForCausalLM", **SIZES, num_local_experts=4)
    factors = {f"model.layers.{layer}.self_attn": [0, 0, 9, 9] for layer in range(2)}
    profile = dynattn.hf.make_profile(two_processes.load(folder / "llama"), factors, tolerance=0.05)
    write_profile(profile, folder / "profile.json")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={folder}/agents", two_processes.__file__, folder]
    settings = {"GLOO_SOCKET_IFNAME": LOOPBACK, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    settings |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=600)
    assert ended.returncode
    assert (folder / "results-0").exists(), ended.stderr.decode()
    return [torch.load(folder / f"results-{rank}") for rank in range(2)]


@torch.no_grad()
def alone(folder):
    return two_processes.load(folder)(two_processes.IDS, logits_to_keep=5).logits[0]


@pytest.mark.parametrize("mode", ["split", "whole"], ids=["split prompt", "tensor parallel"])
def test_two_processes_equal_one_and_the_survivor_of_a_kill_raises(results, folder, mode):
    expected = alone(folder / "llama")
    for own in results:
        torch.testing.assert_close(own[mode]["exact"][0], expected, atol=1e-3, rtol=0)
        logits, sparsity, _ = own[mode]["sparse"]
        assert sparsity > 0
        assert (logits - expected).norm() < 0.15 * expected.norm()
        assert torch.equal(logits, results[0][mode]["sparse"][0])
    assert results[0][mode]["survivor"][0] == "RuntimeError"


def test_tensor_parallel_processes_take_their_own_heads_and_factors(results):
    first, second = (own["whole"] for own in results)
    assert first["exact"][2] == 2 * 2 * 1205 * 1206 // 2  # the scores of two layers of two heads
    assert first["profile"][1] < first["sparse"][1]
    assert second["profile"][1] > second["sparse"][1]


def test_a_split_prompt_serves_windows_and_sinks_and_counts_its_bytes(results, folder):
    for own in results:
        torch.testing.assert_close(own["sinks"][0], alone(folder / "sinks"), atol=1e-3, rtol=0)
        assert "different tokens" in own["other tokens"][1]
        assert "meet outside attention" in own["recurrent"][1]
    layers, tokens, numbers = 2, 602, 2 * 2 * 8
    assert results[1]["split"]["exact"][2] == 16 + layers * tokens * numbers * 4


def test_what_cannot_be_split_is_named(monkeypatch):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = make_model("LlamaForCausalLM", rope_parameters=rope)
    with pytest.raises(ValueError, match="init_process_group"), dynattn.hf.split_prompt(model):
        pass
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for other, words in ((model, "rotary frequencies"), (make_model("BertModel"), "not a causal")):
        with pytest.raises(NotImplementedError, match=words), dynattn.hf.split_prompt(other):
            pass
