"""No command loses a user's data."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from tiny_models import save_model, words

from dynattn._formats.captures import Capture, Layer, read_capture, write_capture
from dynattn._formats.files import replacing, write_text

DATA = ("--text", "a.txt", "--length", 64)
X = np.ones((1, 1, 64, 64), np.float32)
CAPTURE = Capture("tiny", [Layer("first", X, X, X, False, 1.0)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    save_model("model", "LlamaForCausalLM")
    Path("a.txt").write_text(words(400))


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(run_command, *arguments):
    before = contents()
    with pytest.raises(SystemExit, match="would overwrite"):
        run_command(*arguments)
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("victim", ["model/model.safetensors", "model/tokenizer.json", "a.txt"])
@pytest.mark.parametrize(
    "command",
    [
        "capture --output out.safetensors",
        "train --output out.safetensors",
        "tune --output out.json",
        "compare --output out.png",
        "show --output out.png",
        "sim --output out.json",
        "sim --plot out.png",
        "sim --timeline out.json",
    ],
)
def test_an_input_is_refused_under_any_name(run_command, model, command, victim, link):
    name, flag, output = command.split()
    link(victim, output)
    assert_refused(run_command, name, "model", *DATA, flag, output)


def test_the_models_folder_takes_results_but_keeps_its_own_files(run_command, model):
    assert_refused(run_command, "tune", "model", *DATA, "--output", "model/../model/config.json")
    for length in (64, 32):
        run_command("capture", "model", *DATA, "--length", length, "--output", "model/c")
    assert read_capture(Path("model/c")).layers[0].q.shape[2] == 32
    Path("model/model.safetensors").rename("model/model-00001-of-00001.safetensors")
    assert_refused(run_command, "capture", "model", *DATA, "--output", "model/model.safetensors")


def test_a_hub_snapshot_and_its_blobs_are_refused(run_command, model, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--tiny--llama"
    snapshot = repository / "snapshots" / ("a" * 40)
    shutil.copytree("model", repository / "blobs")
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    for blob in (repository / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(blob)
    for output in (snapshot / "model.safetensors", repository / "blobs" / "tokenizer.json"):
        assert_refused(run_command, "capture", "tiny/llama", *DATA, "--output", output)


def test_a_data_folder_and_files_named_in_options_are_inputs_too(run_command):
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/a.png").write_text("the only copy")
    output = ("--output", "photos/cat/a.png")
    assert_refused(run_command, "show", "model", "--data", "photos", *output)
    Path("linked").mkdir()
    Path("linked/cat").symlink_to("../photos/cat")
    assert_refused(run_command, "show", "model", "--data", "linked", *output)
    assert_refused(run_command, "compare", "--run", "dsa predictors=photos/cat/a.png", *output)


def test_an_interrupted_write_leaves_the_old_file_alone():
    write_text(Path("a"), "old")
    with pytest.raises(KeyboardInterrupt), replacing(Path("a")) as partial:
        partial.write_text("ha")
        partial.with_name(".tmpXYZ").write_text("a writer's own temporary file")
        raise KeyboardInterrupt
    assert ([*Path().iterdir()], Path("a").read_text()) == ([Path("a")], "old")


def test_the_next_write_removes_a_killed_writers_folder_and_no_running_ones():
    program = """if True:
        import pathlib, sys
        from dynattn._formats.files import replacing
        with replacing(pathlib.Path("a")) as partial:
            partial.write_text("half")
            print(partial, flush=True)
            sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    Path(".dynattn-settings.d").mkdir()
    os.utime(".dynattn-settings.d", (0, 0))
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        partial = Path(writer.stdout.readline().strip())
        write_text(Path("b"), "")
        assert partial.read_text() == "half"
        writer.kill()
    write_text(Path("b"), "")
    assert sorted(x.name for x in Path().iterdir()) == [".dynattn-settings.d", "b"]


def test_a_writer_that_makes_nothing_replaces_nothing():
    write_text(Path("a"), "old")
    with pytest.raises(OSError, match="cannot write a"), replacing(Path("a")):
        pass
    assert Path("a").read_text() == "old"


def test_a_failed_write_gets_one_line_and_leaves_the_old_file_alone(run_command, model):
    write_text(Path("out"), "old")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"^dynattn: cannot write out: .*too large"):
            run_command("capture", "model", *DATA, "--output", "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


@pytest.mark.parametrize("write", [write_capture, lambda _, path: write_text(path, "")])
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(write):
    path, umask = Path("a"), os.umask(0o027)
    try:
        write(CAPTURE, path)
    finally:
        os.umask(umask)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o604)
    write(CAPTURE, path)
    assert path.stat().st_mode & 0o777 == 0o604


@pytest.mark.parametrize("exists", [True, False])
def test_a_symbolic_link_is_written_through(run_command, exists):
    write_capture(CAPTURE, Path("capture"))
    Path("far").mkdir()
    Path("out.csv").symlink_to("far/target")
    if exists:
        Path("far/target").write_text("old")
    run_command("sim", "--activations", "capture", "--output", "out.csv")
    assert Path("out.csv").is_symlink()
    assert Path("far/target").read_text().startswith("version,design,")
