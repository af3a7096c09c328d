"""One binary loads into every host, or says why not and leaves the host running."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_gguf import NEEDLE, words

from dynattn import llama
from dynattn._tool.gguf.host import Host
from dynattn._tool.gguf.server import Server

SERVING = "is serving attention on the CPU"


@pytest.fixture
def bench(tools, model):
    def bench(*before, **variables):
        command = [tools / "llama-bench", "-m", model("llama"), "-t", "1", "-r", "1", "--no-warmup"]
        command = [*before, *command, "-p", "600", "-n", "0", "-fa", "1"]
        env = dict(os.environ) if before else llama.environment()
        done = subprocess.run(command, env=env | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return bench


def test_it_links_to_no_ggml_and_no_openmp_and_exports_only_its_ways_in():
    names = subprocess.check_output(["nm", "-DP", "--defined-only", llama.library()], text=True)
    ways = ["ggml_backend_cpu_init", "ggml_backend_dev_init", "ggml_backend_init"]
    assert re.findall(r"^\w+", names, re.MULTILINE) == ways
    headers = subprocess.check_output(["objdump", "-p", llama.library()], text=True)
    assert set(re.findall(r"NEEDED\s+lib(\w+)", headers)) <= {"c", "m", "dl", "pthread"}


def test_every_host_gives_its_own_answers(any_host, model, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_FLASH_ATTN", "1")  # older hosts have it off
    monkeypatch.setenv("DYNATTN_LOG", "1")
    prompt = [*words(300, 0), NEEDLE, *words(800, 1)]

    def answer(host):
        with Server(host, model("llama"), "-t", 2, "-c", 2048) as server:
            steps = server.complete(prompt, 4, n_probs=1, logit_bias=[[prompt[0], 100]])
        tops = [step.get("top_logprobs") for step in steps["completion_probabilities"]]
        return np.array([top[0]["logprob"] for top in tops]), server.log

    stock, log = answer(Host(any_host))
    assert "dynattn:" not in log
    for tolerance, limit in ((0, 0.05), (0.05, 0.3)):
        ours, log = answer(Host(any_host, sparse=True, tolerance=tolerance))
        assert log.count(SERVING) == 1
        assert 0 < abs(ours - stock).max() < limit


def test_run_starts_a_tool_with_our_options(bench):
    run = [sys.executable, "-m", "dynattn", "run"]
    assert re.findall("dynattn: .*?(is serving|calls took)", bench(*run)) == ["is serving"]
    assert "skipped 0.0%" in bench(*run, "--log", "--tolerance", "0")


def test_run_from_a_folder_with_a_space(bench, tmp_path):
    folder = shutil.copytree(llama.library().parent, tmp_path / "my packages")
    assert SERVING in bench(sys.executable, "-m", "dynattn", "run", DYNATTN_LIBRARY_DIR=str(folder))


def test_the_hosts_own_loader_is_enough(bench):
    """That option matches no tensor, but makes any host call its loader."""
    variables = {"GGML_BACKEND_PATH": str(llama.library()), "LD_PRELOAD": ""}
    assert SERVING in bench(LLAMA_ARG_OVERRIDE_TENSOR="^$=CPU", **variables)


def test_min_keys_moves_the_break_even(bench):
    assert "dynattn: 4 calls" in bench(DYNATTN_LOG="1")
    assert "dynattn: 2 calls" in bench(DYNATTN_LOG="1", DYNATTN_MIN_KEYS="600")


@pytest.mark.parametrize(
    "setting",
    [
        *(f"DYNATTN_TOLERANCE={text}" for text in ["-0.1", "nan", "0,05"]),
        "DYNATTN_MIN_KEYS=1.5",
        "DYNATTN_LOG=yes",
    ],
)
def test_a_bad_setting_is_refused_by_name(bench, setting):
    name, text = setting.split("=")
    log = bench(**{name: text})
    assert log.count(f'dynattn: not loaded: {name} is "{text}", but must be') == 1
    assert SERVING not in log


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("", "the host has no CPU back end yet"),  # so it passed every check
        ("-DSOURCES=16 -DBEFORE_SOURCES=void*gradient;", "the host has no CPU back end yet"),
        ("-DBEFORE_SIZES=void*added;", "the tensors of ggml 9.9 are laid out"),
        ("-DBEFORE_SOURCES=void*added[2];", "the tensors of ggml 9.9 are laid out"),
        ("-DBEFORE_NAME=void*added;", "the tensors of ggml 9.9 are laid out"),
        ("-DQ8_0_BYTES=36", "the types of ggml 9.9 are laid out"),
        ("-Dggml_graph_node=renamed", "this program does not export ggml_graph_node"),
    ],
)
def test_a_host_is_refused_only_for_a_real_difference(tmp_path, change, message):
    source, mock = Path(__file__).with_name("mock_ggml.c"), tmp_path / "mock.so"
    subprocess.run(["cc", "-shared", "-fPIC", *change.split(), source, "-o", mock], check=True)
    code = f"import ctypes; print(ctypes.CDLL({str(mock)!r}).load({bytes(llama.library())!r}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "0\n"
    assert f"dynattn: not loaded: {message}" in done.stderr


@pytest.mark.parametrize("variants", [["-DVARIANT=2"], ["-DVARIANT=1", "-DVARIANT=2 -DREGISTERED"]])
def test_preloading_finds_a_cpu_back_end_that_was_loaded_at_run_time(tmp_path, variants):
    """The host may have loaded other variants, for other CPUs, before the one that it chose."""
    source, code = Path(__file__).with_name("mock_cpu.c"), "import ctypes\n"
    for number, flags in enumerate(variants):
        mock = tmp_path / f"{number}.so"
        command = ["cc", "-O2", "-shared", "-fPIC", *flags.split(), source, "-o", mock]
        subprocess.run(command, check=True)
        code += f"chosen = ctypes.CDLL({str(mock)!r}).open_device\n"
    code += "chosen.restype = ctypes.POINTER(ctypes.c_int32); print(chosen()[0])"
    assert subprocess.check_output([sys.executable, "-c", code], env=llama.environment()) == b"2\n"


def test_enable_for_llama_cpp_python(tools, tmp_path):
    """Its package is a thin layer over the same libraries, which it opens without RTLD_GLOBAL."""
    library = next(tools.parent.glob("[bl]i[nb]/libllama.so"))
    (tmp_path / "llama_cpp.py").write_text(
        "import ctypes, sys\n"
        f"llama_cpp, _lib = sys.modules[__name__], ctypes.CDLL({str(library)!r})\n"
        "class Llama:\n"
        "    def __init__(self, *, flash_attn=False): print(flash_attn)\n"
    )
    code = (
        "import ctypes, dynattn.llama, llama_cpp\n"
        "dynattn.llama.enable(tolerance=0.1); dynattn.llama.enable(); llama_cpp.Llama()\n"
        "dynattn.llama.enable(tolerance=0.2)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "True\n", done.stderr
    assert "its tolerance can no longer change" in done.stderr
