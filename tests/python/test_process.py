"""What only a new process shows."""

import subprocess
import sys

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
        "from dynattn.cli import main; main()"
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
