"""`dynattn sim`, as a user runs it."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from dynattn import sim
from dynattn._formats.captures import Capture, Layer, write_capture

MASK = np.random.default_rng(0).random((2, 3, 50, 70)) < 0.1


@pytest.fixture
def run(tmp_path, monkeypatch, run_command):
    """Runs in a folder that holds mask.npy. Gives what was printed, or raises SystemExit."""
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", MASK)
    return lambda arguments: run_command("sim", *arguments.split())


def test_a_mask_and_a_capture_need_no_torch(run):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 2, 40, 32)).astype("f2")
    write_capture(Capture("toy", [Layer("0", q, k, v, True, 0.5)]), Path("toy.safetensors"))
    script = "import sys; sys.modules['torch'] = None; from dynattn._tool.cli import main; main()"
    for source, visible in [
        ("--mask=mask.npy", MASK.size),
        ("--activations=toy.safetensors", 1640),
    ]:
        command = [sys.executable, "-c", script, "sim", source, "--design", "dynax-l", "--json"]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert result["visible"] == visible
        assert result["busy"] + sum(result["stalls"].values()) == 4 * result["cycles"]
        assert result["config"]["array_rows"] == 64


def test_a_layer_and_a_head_are_picked_and_stated(run):
    random, design = np.random.default_rng(0), sim.Design.load("dynax-s")
    q = 3 * random.normal(size=(2, 1, 4, 90, 32)).astype("f4")
    k, v = random.normal(size=(2, 2, 1, 2, 90, 32)).astype("f4")
    layers = [Layer(f"block.{7 * i}", q[i], k[i], v[i], True, 0.5) for i in range(2)]
    write_capture(Capture("toy", layers), Path("toy.safetensors"))
    flags = "--activations toy.safetensors --layer 1 --head 2"
    printed = run(f"{flags} --output out.json --plot bars.svg")
    alone = sim.Activations(q[1][:, 2:3], k[1][:, 1:], v[1][:, 1:], 0.5, True)
    result = json.loads(Path("out.json").read_text())
    assert result == sim.simulate(design, [alone]) | {"input": result["input"]}
    work = "1 layer, 1 head of size 32, 90 queries by 90 keys, causal"
    for text in (printed, Path("bars.svg").read_text()):
        assert all(x in text for x in ("toy, block.7, head 2", work, "45 nm", "512", "1,024"))
    with pytest.raises(SystemExit, match="--layer must be from 0 to 1, not 2"):
        run(f"{flags} --layer 2")
    heads = json.loads(run("--mask mask.npy --head 2 --head 0 --json"))
    assert heads["kept"] == MASK[:, ::2].sum()


def test_every_spelling_of_a_mask_gives_one_result(run):
    np.save("floats.npy", np.asfortranarray(MASK.astype(">f4")))
    save_file({"a": MASK.astype("u1")}, "one.safetensors")
    save_file({"a": ~MASK, "b": MASK.reshape(6, 50, 70)}, "two.safetensors")
    sources = ["mask.npy", "floats.npy", "one.safetensors", "two.safetensors --tensor b"]
    results = [json.loads(run(f"--json --mask {source}")) | {"input": None} for source in sources]
    assert results[0]["kept"] == MASK.sum()
    assert all(result == results[0] for result in results)


def test_flags_reach_the_simulator(run):
    np.save("causal.npy", np.tri(50, 70, 20))
    result = json.loads(
        run(
            "--mask causal.npy --causal --head-size 128 --energy 7nm --json "
            "--set dram_gb_per_s=inf --set block_scheduling=false"
        )
    )
    assert (result["density"], result["products"]) == (1, 256 * result["kept"])
    assert (result["config"]["dram_gb_per_s"], result["config"]["block_scheduling"]) == ("inf", 0)
    assert "7 nm" in result["energy_table"]
    assert "has no leakage" in run("--mask mask.npy --energy 7nm")


def test_a_design_file_may_come_from_windows(run):
    text = 'version = 1\nname = "=[b]$x$"\npreset = "sanger"\n\narray_rows = 32\n'
    Path("half.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    printed = run("--mask mask.npy --design half.toml --output out.csv --plot bars.svg")
    assert "=[b]$x$" in printed and "=[b]$x$" in Path("bars.svg").read_text().replace("\\", "")
    with Path("out.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["design"], row["multipliers.execute"]) == ("'=[b]$x$", "512")


def test_an_echoed_configuration_runs_again(run):
    first = json.loads(run("--mask mask.npy --set arrays=3 --set dram_gb_per_s=inf --json"))
    lines = (f"{key} = {json.dumps(value)}" for key, value in first["config"].items())
    Path("dynax-s.toml").write_text("\n".join(lines))
    assert json.loads(run("--mask mask.npy --design dynax-s.toml --json")) == first


def test_a_sweep_tries_each_design_on_its_own_keys(run):
    printed = run(
        "--mask mask.npy --design dynax-s --design dense --sweep arrays=1,2 "
        "--sweep clock_mhz=250,500 --output out.json --plot front.png --timeline trace.json"
    )
    results = json.loads(Path("out.json").read_text())
    points = [(r["config"].get("arrays"), r["config"]["clock_mhz"]) for r in results]
    assert points == [(1, 250), (1, 500), (2, 250), (2, 500), (None, 250), (None, 500)]
    assert printed.count("dynax-s *") == 1
    assert Path("front.png").read_bytes().startswith(b"\x89PNG")
    assert len({e["pid"] for e in json.loads(Path("trace.json").read_text())["traceEvents"]}) == 6


def test_the_help_names_every_preset(run):
    assert set(sim.presets()) <= set(run("--help").replace(",", " ").split())


def test_a_model_and_a_text(run):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    transformers.BertTokenizer(vocab={w: i for i, w in enumerate(words)}).save_pretrained("toy")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained("toy")
    Path("text.txt").write_text("a b b " * 50)
    result = json.loads(run("toy --text text.txt --length 64 --design nm --accuracy --json"))
    assert (result["heads"], result["kept"]) == (4, 4 * 64 * 16)
    assert result["output_error"]["against_same_pattern"] < 0.01


ENERGY = (Path(sim.__file__).parent / "tables" / "45nm.toml").read_text()


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        ("--design dynax-m", "", "dynax-m.*dynax-s"),
        ("--design bad.toml", 'preset = "dynax-s"\naray_rows = 8', "bad.toml.*'array_rows'"),
        ("--design bad.toml", 'preset = "dynax-s"\nn = 64', r"n \(64\).* m \(32\)"),
        ("--design bad.toml", 'preset = "dynax-s"\nn = "many"', "n must be a number"),
        ("--design bad.toml", 'preset = "dynax-s"\n[n]', "n must be a number"),
        ("--design bad.toml", "n = 4", "preset must be"),
        ("--design bad.toml", 'preset = "dyn', "not TOML"),
        ("--design bad.toml", "version = 2", "version 2"),
        ("--energy 3nm", "", "3nm.*45nm"),
        ("--energy bad.toml", ENERGY.replace("1300", "-1"), "dram must be a positive"),
        ("--energy bad.toml", ENERGY.replace("[add]", "[adder]"), "unknown key 'adder'"),
        ("--energy bad.toml", ENERGY.split("[sram]")[0], "'sram' is missing"),
        ("--energy bad.toml", ENERGY.replace("8192", "0032768"), r"\[sram\]"),
        ("--energy bad.toml", ENERGY.replace("gate_nw", "gate"), "must hold exactly.*gate_nw"),
        (
            "--energy bad.toml",
            ENERGY.replace("gate_nw = ", "gate_nw = -"),
            "overheads.gate_nw must be",
        ),
        ("--design dense --set n=4", "", "unknown key 'n'"),
        ("--set arrays=0", "", "arrays must be"),
        ("--set arrays", "", "--set arrays must be"),
        ("--set arrays=1,2", "", "--sweep"),
        ("--set arrays=1 --sweep arrays=2", "", "both"),
        ("--sweep threshold_high=1,2", "", "threshold_high.*--mask"),
        ("--sweep buffer_kib=64,1", "", "buffer_kib"),
        ("--causal", "", "not causal"),
        ("--accuracy", "", "--accuracy goes with"),
        ("--rule xm", "", "--rule goes with"),
        ("--equalize", "", "a second --design"),
        ("--length 64", "", "--length goes with"),
        ("--layer 0", "", "--layer goes with"),
        ("--head 3", "", "--head must be from 0 to 2, not 3"),
        ("--head 1 --head 1", "", "1 twice"),
        ("--tensor a", "", "--tensor"),
        ("gpt2", "", "exactly one"),
        ("--head-size 5000", "", "head_size"),
        ("--plot bars.doc", "", "must end in"),
        ("--output trace.json", "", "would overwrite"),
        ("--output nowhere/out.csv", "", "cannot write"),
    ],
)
def test_an_error_names_its_cause_and_leaves_no_file(run, arguments, content, cause):
    Path("bad.toml").write_text(content)
    with pytest.raises(SystemExit, match=cause):
        run(f"--mask mask.npy --timeline trace.json {arguments}")
    assert sorted(path.name for path in Path().iterdir()) == ["bad.toml", "mask.npy"]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.where(MASK, 0, -np.inf), "holds -inf"),
        (np.ones(5, bool), r"\[5\]"),
        (np.ones((2, 0, 5), bool), "no size zero"),
        (np.array([["a"]]), "booleans or numbers"),
        (np.array([[None]]), "not a usable mask"),
    ],
)
def test_a_bad_mask_is_refused(run, mask, cause):
    np.save("mask.npy", mask)
    with pytest.raises(SystemExit, match=cause):
        run("--mask mask.npy")


@pytest.mark.parametrize("name", ["mask.npy", "mask.safetensors"])
@pytest.mark.parametrize("length", [0, 20, 1000])
def test_a_truncated_mask_is_refused(run, name, length):
    save_file({"a": MASK}, "mask.safetensors")
    Path(name).write_bytes(Path(name).read_bytes()[:length])
    with pytest.raises(SystemExit, match=f"{name} is not a usable mask"):
        run(f"--mask {name}")
