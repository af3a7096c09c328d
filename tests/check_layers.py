"""Fails when a dependency in src/ points the wrong way: `check_layers.py BUILD_FOLDER`."""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
OBJECTS = Path("src/CMakeFiles/dynattn_objects.dir")  # within a build folder

# Lowest first. A folder may use itself and the lines above, but not its neighbours.
LAYERS = [
    ["core"],
    ["kernels"],
    ["tensor"],
    ["head"],
    ["pack"],
    ["predict", "schedule", "execute"],
    ["select", "consume"],
    ["decode"],
    ["run"],
    ["api"],
]
LEVEL = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
APART = {("select", "execute"), ("consume", "predict")}
STORAGE = re.compile(r"(\.|->)(dtype|row_stride|column_stride|stride\[)|kernels/floats\.h")
COMPARED = re.compile(r"[=!]= &dyn_\w+|&dyn_\w+ [=!]=")


def may_use(user: str, used: str) -> bool:
    return user == used or (LEVEL[used] < LEVEL[user] and (user, used) not in APART)


def faults_in_text() -> Iterator[str]:
    for path in sorted(SOURCE.rglob("*.[ch]")):
        name, text = path.relative_to(SOURCE), path.read_text()
        folder = name.parts[0]
        for used in re.findall(r'#include "(\w+)/', text):
            if not may_use(folder, used):
                yield f"{name} includes {used}/"
        if folder not in ("tensor", "kernels") and STORAGE.search(text):
            yield f"{name} reads a dtype or a stride, which is tensor/'s job"
        if COMPARED.search(text):
            yield f"{name} compares an address; give the thing a property instead"


def faults_in_objects(build: Path) -> Iterator[str]:
    objects = build / OBJECTS
    owners: dict[str, str] = {}
    needs: dict[str, list[str]] = {}
    for source in SOURCE.rglob("*.c"):
        name = str(source.relative_to(SOURCE))
        if not (objects / f"{name}.o").exists():  # for another kind of processor
            continue
        listing = subprocess.check_output(["nm", "-gP", objects / f"{name}.o"], text=True)
        symbols = [line.split()[:2] for line in listing.splitlines()]
        owners |= {symbol: name for symbol, kind in symbols if kind != "U"}
        needs[name] = [symbol for symbol, kind in symbols if kind == "U"]
    if not needs:
        yield f"{objects} holds no objects"
    uses = {name: {owners[s] for s in symbols if s in owners} for name, symbols in needs.items()}
    for name, others in uses.items():
        for other in others:
            if not may_use(name.split("/")[0], other.split("/")[0]):
                yield f"{name} calls {other}"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"a circle: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    faults = [*faults_in_text(), *faults_in_objects(Path(sys.argv[1]))]
    sys.exit("\n".join(faults) or None)
