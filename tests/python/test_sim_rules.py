"""A researcher's own rule through `sim`, `show` and `eval`, and designs made comparable."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from tiny_models import save_model, words

import dynattn
from dynattn import hf, sim
from dynattn._formats.profiles import write_profile
from dynattn._tool.pictures import head

DATA = ("model", "--text", "a.txt", "--length", 200)
DYNAX = sim.Design.load("dynax-s")
TOP_P = "top_p.py:top_p p=0.5"


@pytest.fixture
def folder(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(words(500))
    shutil.copy(root / "examples" / "top_p.py", tmp_path)


@pytest.fixture
def model(folder):
    return save_model("model", "LlamaForCausalLM", num_key_value_heads=2, initializer_range=0.2)


def layer(causal=True, length=256):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 2, length, 64)).astype("f4")
    return sim.Activations(3 * q, k, v, causal=causal)


def test_a_function_chooses_the_pattern_and_the_chip_executes_it():
    given = layer()

    def best(scores, v, count):
        assert v.shape == (256, 64)
        return scores >= np.sort(scores)[:, -count, None]

    design = DYNAX.with_rule(sim.Rule.from_function(best, count=5))
    problem = {"is_causal": True, "method": "topk", "top_k": 5, "predictor": "exact"}
    expected = dynattn.select(given.q, given.k, **problem).to_mask()
    np.testing.assert_array_equal(given.pattern_for(design).to_mask(), expected)
    result = sim.simulate(design.replace(arrays=2), [given], accuracy=True)
    assert (result["design"], result["kept"]) == ("best count=5 on dynax-s", expected.sum())
    assert 0 < result["output_error"]["against_same_pattern"] < 0.01


def test_sampled_keys_keep_their_weights():
    given, design = layer(length=1024), DYNAX.with_rule(sim.Rule.parse("tile tolerance=0.3"))
    pattern = given.pattern_for(design)
    assert pattern.multipliers.max() > 1
    expected = dynattn.execute(given.q, given.k, given.v, pattern, is_causal=True)
    np.testing.assert_array_equal(given.output_for(design), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("top_p.py", "name the function too"),
        ("top_p.py:top_k", "has no function 'top_k'"),
        ("nowhere.py:top_p", "no file nowhere.py"),
        ("top_p.py:top_p width=2", "width"),
        ("top_p.py:top_p p=1 p=2", "p twice"),
        ("bad.py:weights", r"booleans of shape \(256, 256\), not float"),
        ("bad.py:stranger", "takes scores, q, k, v and settings.*'x'"),
        ("quick", "quick"),
        ("nm top_k=3", "top_k does not apply"),
        ("none.json", "not a usable profile"),
    ],
)
def test_a_bad_rule_is_named(folder, text, cause):
    Path("bad.py").write_text("def weights(scores): return scores\ndef stranger(x): return x")
    with pytest.raises(ValueError, match=cause):
        layer().pattern_for(DYNAX.with_rule(sim.Rule.parse(text)))


def test_a_function_a_method_and_a_profile_stand_beside_the_design(run_command, model):
    model = type(model).from_pretrained("model")
    factors = {f"model.layers.{i}.self_attn": [1, 1, 1e3, 1] for i in range(2)}
    write_profile(hf.make_profile(model, factors, method="xm", m=32, n=8), Path("tuned.json"))
    rules = ("--rule", TOP_P, "--method", "xm m=32 n=8", "--profile", "tuned.json")

    def kept(number):
        results = json.loads(run_command("sim", *DATA, *rules, "--head", number, "--json"))
        assert all(x["area_mm2"] > 0 < x["output_error"]["against_dense"] for x in results)
        return {result["design"].removesuffix(" on dynax-s"): result["kept"] for result in results}

    plain, harsh = kept(1), kept(2)
    assert list(plain) == ["dynax-s", "top_p p=0.5", "xm m=32 n=8", "tuned.json"]
    assert plain["tuned.json"] == plain["xm m=32 n=8"]
    assert harsh["tuned.json"] < harsh["xm m=32 n=8"]
    table = run_command("sim", *DATA, "--rule", TOP_P)
    assert all(label in table for label in ("cycles", "energy", "area", "output error", "top_p"))
    shutil.copytree("model", "other")
    with pytest.raises(SystemExit, match=r"made for .*model, not for other"):
        run_command("sim", "other", *DATA[1:], "--profile", "tuned.json")


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "BertForMaskedLM"])
@pytest.mark.parametrize(
    "flags", [("--design", "dynax-s"), ("--design", "sanger"), ("--rule", TOP_P)]
)
def test_show_draws_the_pattern_that_sim_runs(run_command, folder, monkeypatch, kind, flags):
    save_model("model", kind, initializer_range=0.2)
    drawn, where = [], ("--layer", 1, "--head", 3, *flags)
    monkeypatch.setattr(head, "draw_head", lambda view, *_: drawn.append(view) or Figure())
    run_command("show", *DATA, *where)
    result = json.loads(run_command("sim", *DATA, *where, "--json"))
    result = result[-1] if isinstance(result, list) else result
    assert (drawn[0].kept.sum(), drawn[0].densities[1, 3]) == (result["kept"], result["density"])
    assert result["density"] < 0.9


def test_eval_scores_each_design_and_rule(run_command, model):
    flags = ("--design", "dynax-s", "--design", "dense", "--rule", TOP_P)
    chip, dense, own = json.loads(run_command("eval", *DATA, *flags, "--json"))["chips"]
    assert dense["sparse"]["perplexity"] == pytest.approx(dense["dense"]["perplexity"], rel=1e-4)
    assert min(x["sparse"]["kl_divergence"] for x in (chip, own)) > 1e-4
    assert (own["design"], own["heads"]) == ("top_p p=0.5 on dynax-s", 8)
    table = run_command("eval", *DATA, "--rule", TOP_P)
    assert all(label in table for label in ("perplexity", "cycles", "energy", "area", "error"))
    with pytest.raises(SystemExit, match="--resume cannot"):
        run_command("eval", *DATA, *flags, "--resume", "a.json")


def test_equal_designs_have_the_same_multipliers_and_error():
    names = ["dynax-s", "sanger", "salo2", "dsa", "dense"]
    layers = [layer(causal=False)]
    designs = sim.equalize_error(sim.equalize_hardware([*map(sim.Design.load, names)]), layers)
    *sparse, dense = (sim.simulate(x, layers, accuracy=True) for x in designs)
    assert [x["multipliers"]["execute"] for x in (*sparse, dense)] == [768, 768, 776, 768, 768]
    assert {(x["multipliers"]["predict"], x["config"]["clock_mhz"]) for x in sparse} == {
        (1536, 500)
    }
    errors = [x["output_error"]["against_dense"] for x in sparse]
    assert errors == pytest.approx([errors[2]] * 4, rel=0.03)


def test_an_error_that_a_design_cannot_reach_is_refused():
    every = DYNAX.with_rule(sim.Rule.from_function(lambda scores: scores > -np.inf))
    with pytest.raises(ValueError, match=r"no threshold_high gives dynax-s .* the nearest is"):
        sim.equalize_error([DYNAX, every], [layer(length=64)])


def test_equalize_and_a_sweeps_front_on_the_command_line(run_command, model):
    flags = ("--design", "dynax-s", "--design", "sanger", "--equalize", "--json")
    first, second = json.loads(run_command("sim", *DATA, *flags))
    assert first["multipliers"] == second["multipliers"]
    errors = (x["output_error"]["against_dense"] for x in (first, second))
    assert next(errors) == pytest.approx(next(errors), rel=0.021)
    sweep = ("--sweep", "threshold_high=0.5,4")
    assert run_command("sim", *DATA, *sweep).count("dynax-s *") == 1
    assert (
        run_command("sim", *DATA, *sweep, "--accuracy", "--plot", "a.png").count("dynax-s *") == 2
    )
