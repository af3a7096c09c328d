"""The studies of the chips run, and the manual and the energy model agree with their results."""

import importlib
import json
import sys

import numpy as np
import pytest

from dynattn import sim


@pytest.fixture
def script(root, monkeypatch):
    """Imports one of the studies, or of the RTL's scripts, and forgets them all afterwards."""
    folders = [root / "hardware/sim/studies", root / "hardware/rtl"]
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
    yield importlib.import_module
    for path in (path for folder in folders for path in folder.glob("*.py")):
        sys.modules.pop(path.stem, None)


def shape(tree):
    return {key: shape(x) for key, x in tree.items()} if isinstance(tree, dict) else None


def head(length, size, causal):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 1, length, size)).astype("f4")
    return [sim.Activations(2 * q, k, v, causal=causal)]


def test_the_manual_shows_the_results(script):
    pages = script("pages")
    for page in pages.PAGES:
        assert page.read_text(encoding="utf-8") == pages.rewritten(page), "run `make papers`"
    text = "".join(page.read_text(encoding="utf-8") for page in pages.PAGES)
    assert all(pages.markdown(table()) in text for table in pages.TABLES.values())


def test_the_studies_write_what_the_manual_reads(script):
    load, decoder, long = script("common").load, script("decoder"), head(200, 128, True)
    bert = script("bert_base").study(head(128, 64, False))
    assert shape(json.loads(json.dumps(bert))) == shape(load("bert"))
    assert shape(decoder.run_chips(long)) == shape(load("decoder")["8192"])


def test_the_training_study_scores_nothing_that_it_trains_on(script, tmp_path):
    study = script("adapted")
    (tmp_path / "a.txt").write_text(
        " = Title = \n \n " + "A well @-@ known cat sat , and slept . " * 12
    )
    prose = study.paragraphs([tmp_path / "a.txt"])
    assert study.sentences(prose[-1]) == ["A well-known cat sat, and slept."] * 12
    (tmp_path / "a.tsv").write_text("sentence\tlabel\n" + "".join(f"s{x}\t1\n" for x in range(203)))
    trained, scored = study.reviews(tmp_path / "a.tsv", prose, validate=False)
    assert (trained.count("\n"), scored.split()[2::2]) == (12, ["s200", "s201", "s202"])
    (tmp_path / "a.json").write_text(json.dumps({"data": list(range(24))}))
    trained, scored = map(json.loads, study.questions(tmp_path / "a.json", prose, validate=False))
    assert (trained["data"][:-1], scored["data"]) == (list(range(17)), [22, 23])
    assert trained["data"][-1]["paragraphs"][0]["context"] == prose[-1]


def test_the_overheads_are_the_rtls(script):
    assert sim.EnergyTable.load().overheads == script("common").load("cells-s")["overheads"]


@pytest.mark.parametrize(("size", "head_size"), [("s", 64), ("l", 128)])
def test_the_simulator_counts_the_parts_that_the_rtl_has(script, size, head_size):
    rtl = script("common").load(f"cells-{size}")["units"]
    layer = sim.Mask.from_array(np.eye(4, 64), head_size)
    units = sim.simulate(sim.Design.load(f"dynax-{size}"), [layer])["hardware"]
    for part in ("gates", "flip_flops"):
        assert sum(x[part] for x in units.values()) == pytest.approx(rtl["All"][part], rel=0.1)
        with_queue = rtl["Execution arrays"][part] + rtl["Block scheduler"][part]
        assert units["execute"][part] == pytest.approx(with_queue, rel=0.1)


def test_a_path_runs_through_a_child_and_back(script):
    child = {"y": {"x": (2.0, ["child"]), "state": (0.5, ["child"])}, "state": {"x": (1.0, [])}}
    edges = [("a", "0.x", 0.25), ("state", "0.x", 1.0), ("0.y", "b", 0.0), ("0.y", "state", 0.5)]
    at = script("timing").solve("parent", ["a"], edges, {"0": child})
    assert at("b") == {"a": (2.25, ["parent", "child"]), "state": (3.0, ["parent", "child"])}
    assert {start: path[0] for start, path in at("state").items()} == {"a": 2.75, "state": 3.5}
