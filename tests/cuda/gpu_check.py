"""Checks and times the CUDA back end on a GPU, in steps that each run alone.

A step writes STEP.log as it goes, and a line of summary.txt when it ends. A failure does not stop
the steps after it. Those after `build` use what it last built. Nothing here uses the network.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build" / "gpu"
PYTHON = sys.executable
UNITTEST = [PYTHON, "-m", "unittest", "--verbose"]
DESCRIBE = (
    "import torch; print(torch.__version__, torch.version.cuda, torch.backends.cudnn.version());"
    "print(torch.cuda.get_device_properties(0))"
)
# It runs none of our kernels, so a sanitizer that fails on it cannot work on this machine.
PROBE = [PYTHON, "-c", "import torch; torch.ones(8, device='cuda').sum().item()"]


class Stop(Exception):
    """Ends a step, and holds its outcome."""


class Step:
    def __init__(self, log, seconds, benchmark_arguments=()):
        self.log, self.deadline = log, time.monotonic() + seconds
        self.benchmark_arguments = benchmark_arguments

    def status_of(self, command, **environment):
        environment |= {
            "PYTHONPATH": f"{BUILD / 'python'}{os.pathsep}{HERE}",
            "PYTHONUNBUFFERED": "1",
            "DYNATTN_LIBRARY_DIR": str(BUILD / "lib"),
            "DYNATTN_TEST_DEVICE": "cuda",
        }
        print("$", shlex.join(map(str, command)), file=self.log, flush=True)
        child = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdout=self.log,
            stderr=self.log,
            start_new_session=True,
        )
        try:
            return child.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise Stop("FAILED: ran out of time") from None
        finally:  # a hung kernel would hold the GPU through the later steps
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def run(self, *command, **environment):
        if status := self.status_of(command, **environment):
            raise Stop(f"FAILED with status {status}")


def build(step):
    # So that no later step tests an old library after a failure here.
    (BUILD / "lib" / "libdynattn_cuda.so").unlink(missing_ok=True)
    shutil.rmtree(BUILD / "python", ignore_errors=True)
    shutil.copytree(ROOT / "python" / "dynattn", BUILD / "python" / "dynattn")
    options = ["-DDYNATTN_CUDA=ON", "-DDYNATTN_SIM=OFF", "-DDYNATTN_PYTHON=ON"]
    step.run("cmake", "-S", ROOT, "-B", BUILD, *options, f"-DPython_EXECUTABLE={PYTHON}")
    step.run("cmake", "--build", BUILD, "-j", str(len(os.sched_getaffinity(0))))


def benchmark(part):
    command = [PYTHON, "-m", "dynattn.cuda.benchmark", "--parts", part]
    return lambda step: step.run(*command, *step.benchmark_arguments)


def sanitize(tool, *tests):
    def run(step):
        if not shutil.which("compute-sanitizer"):
            raise Stop("SKIPPED: compute-sanitizer is not installed")
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        sanitizer += ["--report-api-errors", "no"]
        if step.status_of([*sanitizer, *PROBE]):
            step.run(*PROBE)
            raise Stop("SKIPPED: compute-sanitizer refuses this machine")
        ours = ["--kernel-name", "kns=dynattn"]
        step.run(*sanitizer, *ours, *UNITTEST, *tests, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    return run


STEPS = {
    "machine": lambda step: step.run(PYTHON, "-c", DESCRIBE),
    "registers": lambda step: step.run(PYTHON, HERE / "registers.py"),
    "build": build,
    "shapes": lambda step: step.run(*UNITTEST, "test_device.Shapes"),
    "streams": lambda step: step.run(*UNITTEST, "test_device.Streams"),
    "tests": lambda step: step.run(
        *UNITTEST, "test_tile", "test_sampling", "test_papers", "test_wiring"
    ),
    "attention": benchmark("attention"),
    "break-even": benchmark("break-even"),
    "vectors": benchmark("vectors"),
    "memcheck": sanitize("memcheck", "test_tile", "test_sampling", "test_papers"),
    "racecheck": sanitize("racecheck", "-k", "test_every_kernel", "test_tile", "test_papers"),
}


def outcome_of(name, step):
    try:
        STEPS[name](step)
    except Stop as stop:
        return str(stop)
    except OSError as error:
        return f"FAILED: {error}"
    return "passed"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"all by default: {' '.join(STEPS)}")
    parser.add_argument("--results", type=Path, default=BUILD / "results")
    parser.add_argument("--seconds", type=float, default=540, help="the limit for each step")
    parser.add_argument("--benchmark", default="", help="arguments for dynattn.cuda.benchmark")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.steps if name not in STEPS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(STEPS)}")
    given.results.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in given.steps or STEPS:
        began, path = time.monotonic(), given.results / f"{name}.log"
        with path.open("w") as log:
            outcome = outcome_of(name, Step(log, given.seconds, shlex.split(given.benchmark)))
        line = f"{name:11}{time.monotonic() - began:5.0f} s  {outcome}"
        with (given.results / "summary.txt").open("a") as summary:
            print(line, file=summary)
        print(f"{line} ({path})", flush=True)
        failed |= outcome.startswith("FAILED")
    return int(failed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which ends the step's processes too
    sys.exit(main())
