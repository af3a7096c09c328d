"""Every benchmark, study and example script runs, at a tiny size."""

import json
import re
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_models import save_model, words

from dynattn import sim
from dynattn._binding.libraries import library_path
from dynattn._formats.captures import Capture, Layer, write_capture

SCRIPT_TESTS = ("python/test_scripts.py", "python/test_sim_rules.py", "llama/test_commands.py")


@pytest.fixture
def run_script(root, tmp_path, monkeypatch, capsys):
    """Beside a.txt and a capture. Gives what the script prints."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(words(3000))
    q, k, v = 2 * np.random.default_rng(0).standard_normal((3, 1, 1, 64, 64), np.float32)
    write_capture(Capture("tiny", [Layer("first", q, k, v, False, 0.125)]), tmp_path / "capture")

    def run(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        try:
            runpy.run_path(str(root / script), run_name="__main__")
        except SystemExit as stop:
            assert not stop.code
        printed = capsys.readouterr().out
        assert not re.search(r"\b(nan|inf)\b", printed)
        return printed

    return run


def test_no_script_lacks_a_test(root):
    here = "".join((root / "tests" / x).read_text() for x in SCRIPT_TESTS)
    # The studies that write the manual's results are imported there, with what they import.
    modules = re.findall(r'script\("(\w+)"', (root / "tests/python/test_studies.py").read_text())
    studies = [root / "hardware/sim/studies" / f"{name}.py" for name in modules]
    for study in filter(Path.exists, studies):
        modules += re.findall(r"^from (\w+) import", study.read_text(), re.MULTILINE)
    for folder in ("benchmarks", "hardware/sim/studies", "examples"):
        for script in (root / folder).glob("*.py"):
            studied = folder == "hardware/sim/studies" and script.stem in modules
            assert studied or script.name in here or script.name == "c_api.py", script


@pytest.fixture
def peaked(run_script, tmp_path):
    """A capture that is long and peaked enough not to run dense."""
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 1536, 64), np.float32)
    write_capture(Capture("tiny", [Layer("first", 6 * q, k, v, True, 0.125)]), tmp_path / "peaked")


def test_backward(run_script, peaked):
    printed = run_script("benchmarks/backward.py peaked")
    kept, error = re.search(r"keeps ([\d.]+)%, .* from dense by ([\d.]+)%", printed).groups()
    assert float(kept) < 80
    assert 0 < float(error) < 15


@pytest.fixture
def benchmarks(root, monkeypatch):
    """Lets the scripts import each other, and gives a build to stand as the baseline."""
    monkeypatch.syspath_prepend(root / "benchmarks")
    return library_path("dynattn")


def test_prefill(run_script, peaked, benchmarks):
    found = json.loads(
        run_script(f"benchmarks/prefill.py peaked --rounds 1 --isas scalar --baseline {benchmarks}")
    )
    assert (found["dense"]["density"], found["dense"]["error"]) == (1, 0)
    assert found["default"]["density"] == found["baseline"]["density"] < 0.8
    assert 0 < found["default"]["error"] < 0.15
    assert 0 < found["scalar"]["error"] < 0.15


def test_steps(run_script, peaked, benchmarks):
    found = json.loads(
        run_script(f"benchmarks/steps.py peaked --depth 1536 --steps 2 --baseline {benchmarks}")
    )
    assert found["dense"]["density"] == 1 > found["reported"]["density"]
    assert 0 < found["reported"]["error"] < 0.15


def test_fit_steps(run_script, benchmarks):
    save_model("model", "LlamaForCausalLM", initializer_range=0.5)
    sizes = f"--depth 1024 --steps 8 --tolerances 0 --baseline {benchmarks}"
    printed = run_script(f"benchmarks/fit_steps.py model a.txt {sizes}")
    densities = dict(re.findall(r"^(\S+) +KL .* density ([\d.]+)%", printed, re.MULTILINE))
    assert float(densities["0.0"]) == 100 > float(densities["default"])


def test_quality(run_script, benchmarks):
    save_model("model", "LlamaForCausalLM", initializer_range=0.5)
    found = json.loads(run_script("benchmarks/quality.py model a.txt --length 1024 --tolerances 0"))
    assert (found["0.0"]["density"], found["0.0"]["rows_over"]) == (1, 0)
    assert found["default"]["density"] < 0.9
    assert found["default"]["kl"] > 10 * abs(found["0.0"]["kl"])


def test_the_manual_gives_every_fitted_constant_its_value(run_script, benchmarks, root):
    listed = run_script("benchmarks/fit_sampler.py none --list").splitlines()
    table = {}
    page = (root / "docs" / "sampler.md").read_text()
    for names, values in re.findall(r"^\| (`.*?`) \| ([\d.; ]+) \|", page, re.MULTILINE):
        table |= zip(re.findall(r"\w+", names), map(float, values.split(";")), strict=True)
    assert len(listed) >= 10
    assert [f"{name} {table[name]}" for name, _ in map(str.split, listed)] == listed


def test_the_manuals_tables_are_those_of_the_stored_results(root, benchmarks):
    figures, tables, measurements = (
        runpy.run_path(str(root / "benchmarks" / name))
        for name in ("figures.py", "tables.py", "measurements.py")
    )
    results = json.loads(figures["RESULTS"].read_text())
    assert {(group, name) for group in results for name in results[group]} == {
        (group, name) for group, (_, names) in measurements["GROUPS"].items() for name in names
    }
    pages = [page.read_text(encoding="utf-8") for page in figures["PAGES"]]
    assert all(tables["with_tables"](page, results) == page for page in pages)
    assert all(f"<!-- {name} -->" in "".join(pages) for name in tables["TABLES"])


def test_a_table_of_speeds_refuses_a_second_cpu(root, benchmarks):
    tables = runpy.run_path(str(root / "benchmarks/tables.py"))
    results = json.loads((root / "benchmarks/results/figures.json").read_text())
    results["prefill"]["SmolLM2-135M, 1K"]["cpu"] = "another"
    with pytest.raises(SystemExit, match="mixes CPUs"):
        tables["with_tables"]("<!-- prefill -->\n<!-- end -->", results)


def test_figures_names_what_it_lacks(run_script, benchmarks, capsys):
    for arguments, cause in (("prefil1", "the groups are prefill"), ("steps", "--prose must be")):
        with pytest.raises(AssertionError):
            run_script(f"benchmarks/figures.py {arguments}")
        assert cause in capsys.readouterr().err


def test_xattention(run_script, benchmarks):
    """Measuring needs OpenVINO and ik_llama.cpp, so only its imports and arguments are tested."""
    assert "--thresholds" in run_script("benchmarks/xattention.py --help")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scaling(run_script):
    printed = run_script("benchmarks/scaling.py capture 2048")
    assert re.match(r"2048 tokens: K and V 1.0 MiB.*\ntwo threads against one: \d", printed)


def test_balance(run_script, root):
    program = root / "build/release/benchmarks/balance"
    if not program.exists():
        pytest.skip("needs `make c-build`")
    printed = run_script(f"benchmarks/balance.py {program} capture")
    assert re.findall(r"(\d+) rows: \d", printed) == ["64", "64", "64", "1"]


def test_future_leak_finds_none_where_attention_is_dense(run_script):
    save_model("model", "LlamaForCausalLM")
    printed = run_script("benchmarks/future_leak.py a.txt 64 1 model")
    assert re.findall(r": [+-](\S+)%", printed) == ["0.00"] * 3


def test_future_leak_sees_the_draw_change_where_attention_is_sparse(run_script):
    save_model("model", "LlamaForCausalLM", num_hidden_layers=1, initializer_range=0.5)
    printed = run_script("benchmarks/future_leak.py a.txt 1024 1 model")
    assert all(float(x) > 0 for x in re.findall(r"standard error (\S+)%", printed))


def test_dsa_claims(run_script, run_command):
    save_model("model", "BertForMaskedLM")
    run_command(
        "train", "model", "--text", "a.txt", "--length", 40, "--windows", 4, "--output", "p"
    )
    printed = run_script(
        "benchmarks/dsa_claims.py p --text a.txt --model model --length 40 --windows 2"
    )
    assert re.findall(r"sparsity (\d+)", printed) == ["90", "95", "90", "95", "90"]


def test_modules(run_script):
    printed = run_script("benchmarks/modules.py encoder-128 --rounds 1 --seconds 0")
    found = json.loads(printed)["encoder-128"]
    assert (found["density"], found["worst_error"]) == (None, 0)


def test_batching(run_script):
    save_model("model", "LlamaForCausalLM")
    sizes = "--requests 2 --length 40 --tokens 3"
    printed = run_script(f"benchmarks/batching.py --model model --text a.txt {sizes}")
    assert [x["same_tokens"] for x in json.loads(printed)] == [1] * 4


def test_split_context(run_script, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback
    save_model("model", "LlamaForCausalLM")
    printed = run_script("examples/split_context.py model --text a.txt --length 99 --tokens 2")
    assert re.search(r"after 99 tokens and .*: '\S+ \S+'", printed)


def test_the_simulators_speed(run_script):
    printed = run_script("hardware/sim/studies/speed.py capture")
    assert set(re.findall(r"(\S+): 1 heads", printed)) == set(sim.presets()) - {
        "dynax-tiny",
        "dynax-ecp5",
    }


def test_the_masked_model(run_script, root, tmp_path):
    save_model("model", "BertForMaskedLM")
    study = runpy.run_path(str(root / "hardware/sim/studies/masked_model.py"))
    model = study["MaskedModel"]("model")
    windows = model.windows(tmp_path / "a.txt", 1)
    dense, sparse = (model.measure(sim.Design.load(name), windows) for name in ("dense", "dsa"))
    assert (dense.divergence, dense.density) == (0, 1)
    assert sparse.divergence > 0
    assert sparse.density < 0.5


def test_scale_sim(root):
    pytest.importorskip("scalesim")
    cycles = runpy.run_path(str(root / "hardware/sim/studies/scale_sim.py"))["scale_sim_cycles"]
    assert cycles(8, 4, 24, 50, 16) >= 2 * 24 * 50 * 16 / (8 * 4)
