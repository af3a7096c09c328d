"""Checks the registers that `setmaxnreg` assumes. Needs nvcc, but no GPU.

A block's warpgroups trade registers within what the block started with. That number is the
compiler's choice, and a warpgroup that asks for more than the others gave up waits forever.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WARPGROUP = 128


def judge(ptx, report):
    """Yields (whether it is right, a line) for each kernel that trades registers.

    `report` is what `ptxas -v` printed. One warpgroup of a block shrinks, and the others grow.
    """
    if re.search("setmaxnreg.* ignored", report):
        yield False, "ptxas ignored setmaxnreg"
    used = dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.DOTALL))
    for entry in ptx.split(".entry ")[1:]:
        counts = {way: int(n) for way, n in re.findall(r"setmaxnreg\.(dec|inc)\S* (\d+)", entry)}
        if not counts:
            continue
        name = re.match(r"\w+", entry)[0]
        groups = int(re.search(r"\.maxntid (\d+)", entry)[1]) // WARPGROUP
        start = -(-int(used[name]) // 8) * 8  # the hardware deals them out in eights
        low, high = counts.get("dec", start), counts.get("inc", start)
        right = low <= start <= high and low + (groups - 1) * high <= groups * start
        yield right, f"starts with {groups} x {start}, needs {low} + {groups - 1} x {high}: {name}"


def compile_for_hopper(source):
    includes = [f"-I{ROOT / x}" for x in ("hosts/cuda", "hosts/cuda/device", "include", "src")]
    flags = ["-std=c++17", "-gencode=arch=compute_90a,code=sm_90a", "-Xptxas=-v", "-cubin"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", *flags, "--keep", *includes, source]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return next(Path(folder).glob("*.ptx")).read_text(), done.stderr


def main():
    sources = [x for x in ROOT.glob("hosts/cuda/kernels/*.cu") if "grow_registers" in x.read_text()]
    verdicts = [verdict for source in sources for verdict in judge(*compile_for_hopper(source))]
    for right, line in verdicts:
        print("right" if right else "WRONG", line)
    if not verdicts:
        sys.exit("found no kernel that uses setmaxnreg")
    sys.exit(not all(right for right, _ in verdicts))


if __name__ == "__main__":
    main()
