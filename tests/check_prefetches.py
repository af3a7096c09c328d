"""Fails when the compiler has dropped a file's prefetches: `check_prefetches.py BUILD_FOLDER`.

No result would show that, since a prefetch changes only the speed.
"""

import re
import subprocess
import sys
from pathlib import Path

from check_layers import OBJECTS, SOURCE

ASKS = re.compile(r"\b(dyn_prefetch|dyn_prefetch_row|__builtin_prefetch)\(")


def faults(build: Path) -> list[str]:
    objects = build / OBJECTS
    asking = [x.relative_to(SOURCE) for x in SOURCE.rglob("*.c") if ASKS.search(x.read_text())]
    found = []
    for name in asking:
        if name.parts[0] == "kernels" and not (objects / f"{name}.o").exists():
            continue  # for another kind of processor
        listing = subprocess.check_output(["objdump", "-d", objects / f"{name}.o"], text=True)
        if not re.search(r"\t(prefetch|prfm)", listing):
            found.append(f"{name} asks for prefetches, and its object has none")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
