"""eval, capture and bench, on the default model."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file
from tiny_models import make_model, make_tokenizer, words

from dynattn._formats.captures import Capture, Layer, read_capture, write_capture
from dynattn._tool.cli.common import DEFAULT_MODEL
from dynattn._tool.tasks.text import load_text


def test_eval_reports_the_models_own_perplexity_and_a_small_loss(run_command):
    report = json.loads(run_command("eval", "--length", 1024, "--json"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype="float32")
    ids = tokenizer(load_text(None)[:20_000], return_tensors="pt").input_ids[:, :1024]
    with torch.no_grad():
        expected = float(model(ids, labels=ids).loss.exp())
    assert report["dense"]["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert report["sparse"]["perplexity"] == pytest.approx(expected, rel=0.02)
    assert 0 < report["sparse"]["kl_divergence"] < 0.01
    assert report["sparse"]["sparsity"] > 0.35
    assert 0 < report["sparse"]["estimated_error"] < 0.05


def test_eval_finds_a_pass_key(run_command):
    arguments = ("--task", "passkey", "--length", 700, "--windows", 1, "--json")
    report = json.loads(run_command("eval", *arguments))
    assert report["dense"]["accuracy"] == report["sparse"]["accuracy"] == 1
    assert report["sparse"]["sparsity"] > 0.3


def test_a_windows_text_file_reads_like_a_clean_one(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffcafé\r\nau lait\r\n".encode())
    assert load_text(tmp_path / "a.txt") == "café\nau lait\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["eval", "--text", "short.txt", "--length", 64], "has 3 tokens, but --length 64"),
        (["eval", "--text", "latin.txt"], "not UTF-8"),
        (["eval", "--text", "absent.txt"], "absent.txt"),
        (["eval", "--length", 8193], "past the model's limit of 8192"),
        (["eval", "./no/such/folder"], "cannot load model ./no/such/folder"),
        (["eval", "--method", "quick"], "not one of tile"),
        (["eval", "--method", "xm", "--threshold", 1], "threshold does not apply"),
        (["eval", "--set", "colour=3"], "colour is not an option"),
        (["eval", "--set", "tile_rows"], "NAME=VALUE"),
        (["eval", "--set", "never_dense='no'"], "never_dense cannot be 'no'"),
        (["eval", "--set", "threads=1"], "OMP_NUM_THREADS"),
        (["bench", "."], "no such file"),
        (["capture", "--output", "absent/a.safetensors"], "cannot write"),
        (["capture", "--text", "short.txt", "--output", "./short.txt"], "would overwrite"),
        (["bench", "newer.safetensors", "--output", "newer.safetensors"], "would overwrite"),
        (["bench", "short.txt"], "not a usable capture"),
        (["bench", "foreign.safetensors"], "did not write it"),
        (["bench", "newer.safetensors"], "needs a newer dynattn"),
        (["bench", "newer.safetensors", "--plot", "a.doc"], "must end in .png"),
    ],
)
def test_mistakes_get_one_line(run_command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text("three short words")
    (tmp_path / "latin.txt").write_bytes("café".encode("latin-1"))
    save_file({"x": np.zeros(1)}, "foreign.safetensors")
    save_file({}, "newer.safetensors", {"format": "dynattn-capture", "version": "2"})
    with pytest.raises(SystemExit) as stop:
        run_command(*arguments)
    assert words in stop.value.code
    assert "\n" not in stop.value.code


def test_capture_then_bench(run_command, tmp_path):
    capture, plot = tmp_path / "capture.safetensors", tmp_path / "plot.png"
    run_command("capture", "--length", 768, "--every", 15, "--output", capture)
    assert [layer.k.shape for layer in read_capture(capture).layers] == [(1, 3, 768, 64)] * 2
    common = ("bench", capture, "--dtype", "f32", "--threads", 1, "--no-flex", "--json")
    report = json.loads(run_command(*common, "--length", 768, "--length", 896, "--plot", plot))
    real, built = report["cases"]
    assert (real["inputs"], built["inputs"]) == ("real inputs", "built from real inputs (repeated)")
    assert real["contenders"]["sdpa"]["speedup"] == 1
    assert real["contenders"]["dynattn dense"]["error"] < 1e-5
    assert 1e-5 < real["contenders"]["dynattn tile"]["error"] < 0.1
    assert plot.read_bytes().startswith(b"\x89PNG")
    (step,) = json.loads(run_command(*common, "--length", 1100, "--decode"))["cases"]
    assert step["contenders"]["dynattn tile"]["density"] < 0.8


def test_a_version_1_capture_opens(root):
    capture = read_capture(root / "tests" / "formats" / "capture-1.safetensors")
    (layer,) = capture.layers
    assert (capture.model, layer.name, layer.causal, layer.scale) == ("tiny", "first", True, 0.5)
    assert layer.q.ravel().tolist() == list(range(24))
    assert layer.v.ravel().tolist() == list(range(0, -12, -1))


def test_a_truncated_capture_is_named(tmp_path):
    x = np.ones((1, 1, 4, 4), np.float32)
    path = tmp_path / "cut.safetensors"
    write_capture(Capture("tiny", [Layer("first", x, x, x, False, 1.0)]), path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=r"cut\.safetensors is not a usable capture: it is cut"):
        read_capture(path)


def test_capture_can_stop_after_the_first_layers(run_command, tmp_path):
    model = make_model("LlamaForCausalLM", num_hidden_layers=5).bfloat16()
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    (tmp_path / "a.txt").write_text(words(50))
    command = ("capture", tmp_path, "--text", tmp_path / "a.txt", "--length", 40, "--every", 2)
    run_command(*command, "--output", tmp_path / "all")
    run_command(*command, "--output", tmp_path / "first", "--layers", 3)
    whole, (first,) = (read_capture(tmp_path / name).layers for name in ("all", "first"))
    assert [x.name for x in (*whole, first)] == [f"layers.{i}.self_attn" for i in (1, 3, 1)]
    assert np.array_equal(first.q, whole[0].q)
    with pytest.raises(SystemExit, match="--layers 6 is more than the 5"):
        run_command(*command, "--output", tmp_path / "first", "--layers", 6)
