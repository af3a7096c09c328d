"""What only a new process shows."""

import signal
import subprocess
import sys
import time

import pytest


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_importing_needs_numpy_alone():
    result = run(
        "import sys, numpy; before = set(sys.modules); import dynattn\n"
        "x = numpy.ones((2, 2), 'float32'); assert (dynattn.attention(x, x, x) == 1).all()\n"
        "new = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*new - sys.stdlib_module_names - {'numpy'})"
    )
    assert result.stdout.split() == ["dynattn"], result.stderr


def test_a_command_without_the_extra_says_how_to_install_it():
    result = run(
        "import sys; sys.modules['torch'] = None; sys.argv = ['dynattn', 'eval']\n"
        "from dynattn._tool.cli import main; main()"
    )
    assert (
        result.stderr
        == "dynattn: this needs torch; install it with: pip install 'dynattn[torch]'\n"
    )


@pytest.mark.parametrize("order", ["dynattn, torch", "torch, dynattn"])
def test_one_openmp_runtime_is_mapped(order):
    result = run(
        f"import {order}, re\n"
        "x = torch.randn(1, 4, 400, 16); dynattn.attention(x, x, x); x @ x.mT\n"
        r"print(len(set(re.findall(r'\S*/lib[gi]?omp\S*', open('/proc/self/maps').read()))))"
    )
    assert result.stdout == "1\n", result.stderr


def test_ctrl_c_ends_a_command_inside_a_long_call_and_leaves_no_file(tmp_path):
    script = """
import numpy, pathlib, signal, dynattn
from dynattn._tool.cli import app, main
from dynattn._formats.files import replacing

@app.command()
def hours():
    x = numpy.broadcast_to(numpy.ones((1, 64), "f4"), (1 << 24, 64))
    with replacing(pathlib.Path("result.json")) as partial:
        partial.write_text("half")
        partial.with_name(".tmpXYZ").write_text("a writer's own temporary file")
        print("writing", flush=True)
        dynattn.attention(x, x, x[:, :1], method="dense", threads=1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
main()
"""
    command = [sys.executable, "-c", script, "hours"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"writing\n"
            time.sleep(0.3)  # so that the signal finds it in C
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


def test_importing_the_adapter_alters_no_class():
    result = run(
        "from transformers import cache_utils\n"
        "from transformers.models.bloom import modeling_bloom\n"
        "kinds = [x for m in (cache_utils, modeling_bloom) for x in vars(m).values()]\n"
        "def members(): return [dict(vars(x)) for x in kinds if isinstance(x, type)]\n"
        "before = members(); import dynattn.hf, dynattn.dsa; print(before == members())"
    )
    assert result.stdout == "True\n", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("threads", [3, 8, 64])
def test_calls_run_on_pytorchs_whole_team_and_create_no_thread(threads):
    result = run(
        "import os, dynattn, torch\n"
        f"torch.set_num_threads({threads}); x = torch.randn(1, 2, 700, 16)\n"
        "def team(): torch.ones(1 << 22).exp_(); return set(os.listdir('/proc/self/task'))\n"
        "before = team()\n"
        "for rows in (1, 9, 700): dynattn.attention(x[:, :, :rows], x, x)\n"
        "print(team() == before)"
    )
    assert result.stdout == "True\n", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_without_pytorch_no_openmp_runtime_is_needed():
    result = run(
        "import numpy, dynattn\n"
        "x = numpy.ones((4, 400, 16), 'float32'); dynattn.attention(x, x, x)\n"
        "print('libgomp' in open('/proc/self/maps').read())"
    )
    assert result.stdout == "False\n", result.stderr
