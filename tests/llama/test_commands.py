"""`dynattn run`, `forecast` and `eval` with a GGUF file, and the benchmarks, at a tiny size."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dynattn._formats.captures import Capture, Layer, write_capture

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import dynattn._tool.cli as c; c.main()"


def python(*words):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)


def dynattn(*words):
    return python("-c", WITHOUT_TORCH, *words)


@pytest.fixture
def text(tmp_path):
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), 3000)
    (tmp_path / "a.txt").write_text("".join(letters), "utf-8-sig")
    return tmp_path / "a.txt"


def test_forecast_times_each_depth_and_draws_it(tools, model, text, tmp_path):
    options = ["--host", tools, "--host-args", "-t 1", "--text", text, "--length", 2200]
    done = dynattn("forecast", model("llama"), *options, "--json", "--plot", tmp_path / "a.png")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    expected = [(name, depth) for depth in (0, 1024, 1536) for name in ("stock", "dynattn")]
    assert [(x["name"], x["depth"]) for x in results] == expected
    assert all(x["prefill"] > 0 and x["decoding"] > 0 for x in results)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_eval_finds_a_divergence_that_grows_with_the_tolerance(tools, model, text):
    options = ["--host", tools, "--host-args", "-t 1", "--text", text, "--length", 1024, "--json"]
    runs = [dynattn("eval", model("llama"), *options, "--tolerance", x) for x in (0, 0.9)]
    exact, loose = (json.loads(done.stdout)["kl_divergence"] for done in runs)
    assert abs(exact) < 1e-3
    assert loose > 2 * abs(exact)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forecast MODEL --dtype bf16", "--dtype does not apply to a .gguf model"),
        ("eval MODEL --method xm", "--method does not apply to a .gguf model"),
        ("forecast some/model --plot a.png", "--plot applies only to a .gguf model"),
        ("forecast MODEL --host /nowhere", "llama-server is not in /nowhere"),
        ("forecast MODEL --host HOST --host-args=-fa\\ off", "because flash attention is off"),
        ("forecast MODEL --host HOST --host-args=--nonsense", "llama-server failed: .*--nonsense"),
        ("forecast MODEL --host HOST --text TEXT", r"the text has \d+ tokens, but this needs"),
        ("run no-such-program", "no-such-program is not a program on the PATH"),
        ("run --tolerance 2 true", "must be from 0 to 1"),
    ],
)
def test_bad_input_is_named(tools, model, text, words, message):
    names = {"MODEL": model("llama"), "HOST": tools, "TEXT": text}
    done = dynattn(*(names.get(x, x.replace("\\", "")) for x in re.split(r"(?<!\\) ", words)))
    assert done.returncode == 1
    assert re.search(f"^dynattn: .*{message}", done.stderr, re.MULTILINE), done.stderr


def test_run_passes_on_arguments_and_status_and_refuses_a_static_host(tmp_path):
    done = dynattn("run", "sh", "-c", 'echo "$@"; exit 3', "sh", "--help", "a  b", "--log")
    assert (done.returncode, done.stdout, done.stderr) == (3, "--help a  b --log\n", "")
    (tmp_path / "static").write_bytes(b"\0DUP\0FLASH_ATTN_EXT\0")
    (tmp_path / "static").chmod(0o700)
    assert "has ggml linked in" in dynattn("run", tmp_path / "static").stderr


def test_the_depth_benchmark(tools, model, text, tmp_path):
    options = ["--host", f"llama.cpp={tools}", "--text", text, "--threads", 1, "--depths", 0, 512]
    options += ["--caches", tmp_path, "--plot", tmp_path / "a.svg"]
    done = python(BENCHMARKS / "depth.py", model("llama"), *options)
    assert done.returncode == 0, done.stderr
    names = set(re.findall(r"^ +512 +512 (.*?) +[\d.]+ +[\d.]+$", done.stdout, re.MULTILINE))
    assert names == {"llama.cpp", "llama.cpp, -fa off", "llama.cpp with dynattn"}
    assert (tmp_path / "a.svg").exists()


def test_the_attention_benchmark(tools, tmp_path):
    q, k, v = 2 * np.random.default_rng(0).standard_normal((3, 1, 1, 1024, 64), np.float32)
    write_capture(Capture("tiny", [Layer("first", q, k, v, True, 0.125)]), tmp_path / "capture")
    library = next(tools.parent.glob("[bl]i[nb]/libggml-cpu.so"))
    options = ["--depths", 1, "--rounds", 1, "--cache", "f16", "--evict", 1, "--tolerance", 0.05]
    done = python(BENCHMARKS / "ggml_attention.py", library, tmp_path / "capture", *options)
    errors = [float(error) for error in re.findall(r"([\d.]+)%", done.stdout)]
    assert len(errors) == 4, done.stderr
    assert 0 < max(errors) < 5
