"""`--resume` refuses another model, and opens the files of release 0.1.0.

That release wrote both samples with the commands below, which were stopped halfway.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import make_model, make_tokenizer, words

from dynattn._tool.adapting.student import Student

DATA = (
    "model",
    "--text",
    "a.txt",
    "--length",
    32,
    "--json",
    "--method",
    "topk",
    "--set",
    "top_k=4",
)
EVAL = ("eval", *DATA, "--windows", 4)
ADAPT = ("adapt", *DATA, "--steps", 4, "--tokens", 64, "--rate", 0.05)


def save_fixed_model(change=lambda model: None):
    """Its weights come from whole numbers, and so are the same on every machine."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = make_model("LlamaForCausalLM", num_hidden_layers=1, **sizes)
    with torch.no_grad():
        for number, weights in enumerate(model.parameters()):
            places = torch.arange(weights.numel()).view_as(weights)
            weights.copy_(((places + number) ** 2 % 61 - 30) / 32)
        change(model)
    model.save_pretrained("model")
    make_tokenizer().save_pretrained("model")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(words(600))
    save_fixed_model()


@pytest.mark.parametrize("command", [EVAL, ADAPT])
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda model: model.model.embed_tokens.weight[-1, -1].add_(1), "model"),
        (lambda model: model.config.rope_parameters.update(rope_theta=50.0), "configuration"),
    ],
)
def test_one_changed_weight_or_setting_is_refused(run_command, command, change, name):
    run_command(*command, "--resume", "kept")
    shutil.rmtree("adapted", ignore_errors=True)
    save_fixed_model(change)
    with pytest.raises(SystemExit, match=rf"other settings \({name}: "):
        run_command(*command, "--resume", "kept")


def test_a_moved_model_is_the_same_model(run_command):
    expected = json.loads(run_command(*EVAL, "--resume", "kept"))
    Path("model").rename("moved")
    found = json.loads(run_command("eval", "moved", *EVAL[2:], "--resume", "kept"))
    assert found["sparse"] == expected["sparse"]


def test_a_checkpoint_of_version_1_resumes(run_command, root, monkeypatch):
    run_command(*ADAPT, "--output", "whole")
    shutil.copy(root / "tests/formats/checkpoint-1.safetensors", "kept")
    learn, steps = Student.learn, []
    monkeypatch.setattr(Student, "learn", lambda *given: steps.append(learn(*given)))
    run_command(*ADAPT, "--resume", "kept")
    assert len(steps) == 2
    found, expected = (load_file(f"{x}/model.safetensors") for x in ("adapted", "whole"))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_progress_of_version_1_gives_its_results_so_far(run_command, root, capsys):
    expected = json.loads(run_command("eval", *DATA, "--windows", 2))
    sample = root / "tests/formats/progress-1.json"
    shutil.copy(sample, "kept")
    with pytest.raises(SystemExit, match=r"results that dynattn 0\.1\.0 left in kept"):
        run_command(*EVAL, "--resume", "kept")
    found = json.loads(capsys.readouterr().out)
    assert found["windows"] == 2
    for name in ("perplexity", "kl_divergence", "sparsity"):
        assert found["sparse"][name] == pytest.approx(expected["sparse"][name], rel=1e-3)
    assert Path("kept").read_bytes() == sample.read_bytes()
