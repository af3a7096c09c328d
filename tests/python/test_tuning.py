"""`dynattn tune` and its profiles."""

import itertools
import json

import numpy as np
import pytest
import torch
from tiny_models import make_model, save_model, words

import dynattn
from dynattn._tool.cli.tune import parse_loss
from dynattn._tool.tasks.evaluate import load_task
from dynattn._tool.tasks.task import Source
from dynattn._tool.tuning import curves, search
from dynattn._tool.tuning.allocation import Allocator
from dynattn._tool.tuning.curves import FACTORS, CurveRecorder, LayerCurves
from dynattn._tool.tuning.sensitivity import measure_sensitivity
from dynattn.hf import AttentionCall


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Saved in ./model. The first head of its first layer reaches nothing."""
    monkeypatch.chdir(tmp_path)
    made = save_model("model", "LlamaForCausalLM", num_key_value_heads=2)
    made.model.layers[0].self_attn.o_proj.weight.data[:, :8] = 0
    made.save_pretrained("model")
    (tmp_path / "a.txt").write_text(words(2000))
    return made


def data(length=200):
    return "model", "--text", "a.txt", "--length", length, "--windows", 2


@pytest.mark.parametrize(("method", "length"), [("xm", 200), ("sanger", 200), ("tile", 600)])
def test_a_profile_stays_within_the_loss_and_eval_repeats_it(run_command, model, method, length):
    arguments = ("--method", method, "--max-loss", "3%", "--json")
    tuned = json.loads(run_command("tune", *data(length), *arguments))
    report = json.loads(run_command("eval", *data(length), "--profile", "profile.json", "--json"))
    assert report["method"] == method
    assert report["sparse"]["sparsity"] == tuned["sparsity"] > 0.2
    assert report["loss"] == pytest.approx(tuned["measured_loss"], abs=1e-4)
    assert 0.01 < max(report["loss"], np.expm1(report["sparse"]["kl_divergence"])) <= 0.03
    switch = dynattn.enable(model, profile="profile.json", threads=1)
    model(torch.arange(length)[None] % 60)
    idle, *others = switch.layers["model.layers.0.self_attn"].head_kept
    assert idle < min(others)


@pytest.mark.parametrize(
    "name", ["BertForMaskedLM", "BertForSequenceClassification", "BertForQuestionAnswering"]
)
def test_other_tasks_tune(run_command, tmp_path, name):
    save_model(tmp_path, name)
    texts, questions = [words(60, seed) for seed in range(8)], [{"question": "w1", "answers": []}]
    paragraphs = [{"context": text, "qas": questions} for text in texts]
    squad = json.dumps({"data": [{"paragraphs": paragraphs}]})
    (tmp_path / "data").write_text(squad if "Question" in name else "\n".join(["text", *texts]))
    common = (tmp_path, "--data", tmp_path / "data", "--length", 100, "--method", "xm")
    arguments = ("--max-loss", "10%", "--output", tmp_path / "p.json", "--json")
    tuned = json.loads(run_command("tune", *common, *arguments))
    assert tuned["sparsity"] > 0.3
    assert max(tuned["measured_loss"], tuned["expected_loss"]) <= 0.1


def test_sensitivity_predicts_the_divergence_that_noise_causes(model, tmp_path):
    task, _ = load_task("model", None, Source(tmp_path / "a.txt", 100, 16))
    layer, ids = "model.layers.1.self_attn", task.windows
    fisher = measure_sensitivity(model, task, lambda _: None)[layer]
    assert all(parameter.requires_grad for parameter in model.parameters())
    with torch.no_grad():
        before = model(ids).logits.log_softmax(-1)
        model.get_submodule(layer).o_proj.register_forward_pre_hook(
            lambda _, inputs: inputs[0] + 0.05 * torch.randn_like(inputs[0])
        )
        after = model(ids).logits.log_softmax(-1)
    divergence = (before.exp() * (before - after)).sum(-1).mean()
    predicted = 0.05**2 * torch.einsum("hii->", fisher) / 2
    assert float(predicted) == pytest.approx(float(divergence), rel=0.2)


@pytest.mark.parametrize("causal", [False, True])
def test_sampled_rows_give_the_curves_of_all_rows(monkeypatch, causal):
    q, k, v = torch.randn(3, 1, 2, 1024, 16, generator=torch.Generator().manual_seed(0))
    found = []
    for rows in (256, 1024):
        monkeypatch.setattr(curves, "_SAMPLED_ROWS", rows)
        recorder = CurveRecorder({"method": "sanger"}, {"x": torch.eye(16).expand(2, -1, -1)})
        problem = {"is_causal": causal}
        recorder(AttentionCall(layer="x", query=2 * q, key=k, value=v, problem=problem, options={}))
        found.append(recorder.layers["x"])
    np.testing.assert_allclose(found[0].kept, found[1].kept, rtol=0.1)
    np.testing.assert_allclose(found[0].error[2:], found[1].error[2:], rtol=0.25)


def test_the_allocation_is_no_denser_than_the_best_on_the_measured_grid():
    error, kept = np.outer(FACTORS, [1, 30, 0.1]), np.outer(FACTORS**-0.5, [5, 1, 2])
    allocation = Allocator({"x": LayerCurves(error, kept, 1, 100)}).within(10)
    grid = [(list(c), [0, 1, 2]) for c in itertools.product(range(len(FACTORS)), repeat=3)]
    assert allocation.error <= 10
    assert allocation.density <= min(kept[c].sum() / 100 for c in grid if error[c].sum() <= 10)
    middling, sensitive, robust = allocation.factors["x"]
    assert sensitive < middling < robust


def test_running_out_of_time_keeps_the_best_trial_so_far(run_command, model, monkeypatch):
    clock, attempt = [0.0], search._Search.attempt

    def attempt_then_wait(*arguments):
        attempt(*arguments)
        clock[0] += 601

    monkeypatch.setattr(search.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(search._Search, "attempt", attempt_then_wait)
    monkeypatch.setattr(search, "_AIM", 0.1)
    tuned = json.loads(run_command("tune", *data(), "--method", "xm", "--max-loss", 0.1, "--json"))
    assert len(tuned["trials"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-loss", "1"], "as in 1% or 0.01"),
        (["--max-loss", "nan"], "as in 1% or 0.01"),
        (["--method", "nm"], "no threshold to tune"),
        (["--method", "xm", "--set", "n=1", "--trials", 1], "none of 1 trials"),
        (["--minutes", 1e-9], "ran out before the first trial"),
        (["--task", "passkey"], "too coarse"),
        (["--output", "a.txt"], "would overwrite"),
    ],
)
def test_a_failed_search_writes_nothing(run_command, model, tmp_path, arguments, message):
    with pytest.raises(SystemExit) as stop:
        run_command("tune", *data(), *arguments)
    assert message in stop.value.code
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "model"]


def test_a_loss_is_a_percentage_or_a_fraction():
    assert parse_loss("0.5 %") == parse_loss("0.005") == 0.005


@pytest.fixture
def stored(root):
    return root / "tests" / "formats" / "profile-1.json"


def model_of_the_stored_profile(name="LlamaForCausalLM", **config):
    model = make_model(name, **config)
    for layer in model.base_model.layers:
        layer.self_attn.q_proj.weight.data[0] = torch.arange(1, 33) / 10
    return model


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "LlamaModel"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_version_1_profile_loads_under_any_head_and_type(stored, name, dtype):
    model = model_of_the_stored_profile(name).to(dtype)
    switch = dynattn.enable(model, profile=stored)
    model(torch.arange(10)[None])
    assert [stats.head_kept for stats in switch.layers.values()] == [[55, 10, 55, 55], [10] * 4]


def test_a_profile_for_another_model_is_refused_by_name(stored):
    with pytest.raises(ValueError, match=r"made for tiny/llama, and .* has other weights"):
        dynattn.enable(make_model("LlamaForCausalLM"), profile=stored)
    with pytest.raises(ValueError, match=r"made for tiny/llama, and BertModel has no layer"):
        dynattn.enable(make_model("BertModel"), profile=stored)
    with pytest.raises(ValueError, match="threshold cannot be set beside a profile"):
        dynattn.enable(model_of_the_stored_profile(), profile=stored, threshold=0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]\n}", "", "cut short"),
        ("dynattn-profile", "other", "did not write it"),
        ('"version": 1', '"version": 2', "version 2"),
        ('"weights"', '"other"', 'no list "weights"'),
        ("1000", "-1", "factors of 0 or more"),
        ("1000", '"x"', "factors of 0 or more"),
        ('"method"', '"colour"', "colour is not an option"),
    ],
)
def test_a_damaged_profile_is_explained(stored, tmp_path, old, new, message):
    (tmp_path / "p.json").write_text(stored.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        dynattn.enable(model_of_the_stored_profile(), profile=tmp_path / "p.json")


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({}, {"threshold": 0.1}),
        ({"method": "tile", "tile_rows": 16}, {"threshold": 0.1}),
        ({"method": "tile", "tolerance": 0.05}, {}),
        ({"method": "tile", "threshold": 0.3}, {}),
        ({"method": "xm"}, {}),
    ],
)
def test_a_stored_profile_of_factors_alone_keeps_its_threshold(stored, tmp_path, options, added):
    from dynattn._formats.profiles import read_profile

    path = tmp_path / "profile.json"
    path.write_text(json.dumps(json.loads(stored.read_text()) | {"options": options}))
    assert read_profile(path).options == options | added
