"""`dynattn adapt`, on small random models."""

import filecmp
import itertools
import json
import re
import resource
import tempfile
from pathlib import Path

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file
from tiny_models import save_model, words

import dynattn
from dynattn._tool.adapting import course, saving
from dynattn._tool.adapting.lessons import count_tokens, lessons
from dynattn._tool.adapting.student import Student

TEXT = ("--text", "a.txt", "--length", 48)
XM = ("--method", "xm", "--set", "m=16", "--set", "n=4")


@pytest.fixture
def adapt(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(words(3000))
    rows = "".join(f"{words(20 + seed % 3, seed)},{seed % 2}\n" for seed in range(64))
    Path("a.csv").write_text(f"text,label\n{rows}")
    qas = [{"question": "w1 w2", "answers": [{"text": "w3"}]}]
    paragraphs = [{"context": words(40, seed), "qas": qas} for seed in range(48)]
    Path("a.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    save_model("model", "LlamaForCausalLM")
    usual = ("adapt", "model", "--steps", 6, "--tokens", 96, "--json")
    return lambda *arguments: json.loads(run_command(*usual, *arguments))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LlamaForCausalLM", TEXT),
        ("LlamaForCausalLM", (*TEXT, *XM, "--bf16")),
        ("BertForMaskedLM", (*TEXT, "--random", "--ratio", 0.5)),
        ("BertForSequenceClassification", ("--data", "a.csv", *XM)),
        ("BertForQuestionAnswering", ("--data", "a.json")),
    ],
)
def test_training_brings_the_sparse_model_nearer_to_the_dense_one(adapt, name, arguments):
    save_model("model", name, initializer_range=0.1)
    report = adapt(*arguments, "--steps", 30, "--tokens", 256, "--rate", 0.03)
    assert report["after"]["kl_divergence"] < 0.9 * report["before"]["kl_divergence"]
    assert report["after"]["sparsity"] > 0.7


def test_the_result_loads_and_scores_as_reported(adapt, run_command):
    Path("b.txt").write_text(words(46, seed=1))
    report = adapt(*TEXT, "--held-out", "b.txt", "--set", "density=0.25", "--rate", 0.05)
    model = transformers.AutoModelForCausalLM.from_pretrained("adapted")
    switch = dynattn.enable(model, **report["load"])
    tokenizer = transformers.AutoTokenizer.from_pretrained("adapted")
    ids = tokenizer(words(46, seed=1), return_tensors="pt").input_ids
    with torch.no_grad():
        perplexity = float(model(ids, labels=ids).loss.exp())
    assert perplexity == pytest.approx(report["after"]["perplexity"], rel=1e-4)
    assert switch.stats.sparsity == report["after"]["sparsity"] == pytest.approx(0.75, abs=0.02)
    flags = [f"--{name}={path}" for name, path in report["load"].items()]
    checked = run_command("eval", "adapted", "--text", "b.txt", "--length", 48, *flags, "--json")
    assert json.loads(checked)["sparse"]["perplexity"] == pytest.approx(perplexity, rel=1e-4)
    with pytest.raises(ValueError, match="goes with predictors"):
        dynattn.enable(model, profile="adapted/profile.json")


def test_an_interrupted_run_resumes_to_the_same_bits(adapt, monkeypatch):
    whole = adapt(*TEXT, "--output", "whole")
    learn, calls = Student.learn, itertools.count()

    def learn_or_stop(*arguments):
        if next(calls) == 4:
            raise OSError("the power failed")
        learn(*arguments)

    monkeypatch.setattr(Student, "learn", learn_or_stop)
    monkeypatch.setattr(course, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(SystemExit, match="the power failed"):
        adapt(*TEXT, "--resume", "kept")
    assert not Path("adapted").exists()
    with safe_open("kept", "numpy") as file:
        assert file.metadata()["done"] == "4"
    with pytest.raises(SystemExit, match=r"other settings \(rate: "):
        adapt(*TEXT, "--resume", "kept", "--rate", 0.5)
    resumed = adapt(*TEXT, "--resume", "kept")
    assert next(calls) == 7
    assert (resumed["before"], resumed["after"]) == (whole["before"], whole["after"])
    weights = [Path(x, "model.safetensors").read_bytes() for x in ("adapted", "whole", "model")]
    assert weights[0] == weights[1] != weights[2]


def test_a_last_write_that_fails_loses_no_training(adapt, monkeypatch, tmp_path_factory):
    def fail_here(*arguments):
        if any(isinstance(x, Path) and Path.cwd() in x.resolve().parents for x in arguments):
            raise OSError("the disk is full")
        write_profile(*arguments)

    adapt(*TEXT, *XM, "--output", "whole")
    write_profile, before = saving.write_profile, set(Path().iterdir())
    monkeypatch.setattr(saving, "write_profile", fail_here)
    monkeypatch.setattr(course, "write_checkpoint", fail_here)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("elsewhere")))
    with pytest.raises(SystemExit, match="cannot write adapted: the disk is full") as stop:
        adapt(*TEXT, *XM, "--resume", "kept")
    assert set(Path().iterdir()) == before
    rescued = re.search("is in (.*) instead", stop.value.code)[1]
    assert filecmp.cmp(f"{rescued}/model.safetensors", "whole/model.safetensors", shallow=False)


def test_an_output_that_cannot_fit_fails_before_training(adapt, monkeypatch):
    monkeypatch.setattr(Student, "learn", lambda *_: pytest.fail("it trained"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"^dynattn: cannot write adapted: .*too large"):
            adapt(*TEXT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_bf16_model_is_saved_and_scored_in_bf16(adapt, run_command):
    save_model("model", "LlamaForCausalLM").bfloat16().save_pretrained("model")
    Path("b.txt").write_text(words(46, seed=1))
    report = adapt(*TEXT, "--held-out", "b.txt", "--rate", 0.05)
    assert {x.dtype for x in load_file("adapted/model.safetensors").values()} == {torch.bfloat16}
    assert transformers.AutoConfig.from_pretrained("adapted").dtype == torch.bfloat16
    flags = [f"--{name}={path}" for name, path in report["load"].items()]
    checked = run_command("eval", "adapted", "--text", "b.txt", "--length", 48, *flags, "--json")
    expected = report["after"]["perplexity"]
    assert json.loads(checked)["sparse"]["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_a_pass_over_the_data_teaches_each_input_once():
    inputs = [{"input_ids": torch.full((1, 5 + x % 7), x)} for x in range(500)]
    taught = []
    for lesson in lessons(inputs, 40):
        assert 40 <= sum(map(count_tokens, lesson)) < 100
        taught += [int(x["input_ids"][0, 0]) for x in lesson]
        if len(taught) >= 500:
            break
    assert sorted(taught) == list(range(500))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--output", "model"), "exists; name a new folder"),
        (("--output", "no/folder"), "cannot write"),
        (("--resume", "a.txt"), "would overwrite"),
        (("--resume", "adapted"), "would overwrite"),
        (("--resume", "a.json"), "not a usable checkpoint"),
        (("--rate", "nan"), "--rate is nan"),
        (("--ratio", 0), "--ratio is 0"),
        ((*XM, "--random"), "apply only to DSA's"),
        (("--set", "predictors=a"), "fits its own"),
        (("--set", "m=8"), "m does not apply"),
        (("--task", "decoding"), "adapt takes the tasks"),
        (("--length", 1024, "--text", "a.csv"), "too few windows"),
    ],
)
def test_mistakes_get_one_line(adapt, arguments, message):
    Path("a.csv").write_text(words(1100))
    with pytest.raises(SystemExit, match=message):
        adapt(*TEXT, *arguments)
    assert not Path("adapted").exists()
