"""Shows what each fitted constant of the prefill's sampler buys, by building it at other values.

Give it captures of validation text. For each `#define` under a "Fitted" comment, it builds the
library with that constant lower and higher, and prints the density, the rows' errors and the time.
A constant is kept unless another value is better in density or time at the same error, with under
1% of rows over the tolerance. quality.py fits the default tolerances, which need a whole model.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import c_api
import numpy as np

from dynattn._formats.captures import read_capture

ROOT = Path(__file__).resolve().parents[1]
FILES = ("core/sampler.h", "select/selector.h", "select/budget.c", "select/tile.c")
FITTED = re.compile(r"/\* Fitted:(?:(?!\*/).)*\*/\n((?:#define [^\n]*\n)+)", re.DOTALL)
ROWS, DEPTHS = 128, 4


def fitted_constants(source: Path) -> Iterator[tuple[Path, str, float]]:
    for path in (source / "src" / name for name in FILES):
        for group in FITTED.findall(path.read_text()):
            for name, value in re.findall(r"#define (\w+) ([\d.]+)F", group):
                if not name.endswith("_TOLERANCE"):
                    yield path, name, float(value)


def build(source: Path, label: str) -> c_api.Library:
    """Each build gets a name of its own, or the loader would return the first."""
    quietly = {"check": True, "stdout": subprocess.DEVNULL}
    subprocess.run(["cmake", "--build", source / "build", "--target", "dynattn"], **quietly)
    built = next((source / "build" / "lib").glob("libdynattn.*"))
    return c_api.Library(shutil.copy(built, source / f"{label}.so"))


def load_cases(path: Path) -> list[tuple[list[np.ndarray], float, bool]]:
    cases = []
    for layer in read_capture(path).layers:
        length = layer.q.shape[2]
        for end in range(length, 0, -length // DEPTHS):
            k, v = (x[0, :, : end if layer.causal else length] for x in (layer.k, layer.v))
            q = layer.q[0, :, max(end - ROWS, 0) : end]
            cases.append(([q, k, v], layer.scale, layer.causal))
    return cases


def describe(library: c_api.Library, cases: list, exact: list, tolerance: float) -> str:
    options = c_api.options(threads=1, tolerance=tolerance)
    start = time.process_time()
    results = [c_api.attend(library, x, scale, options, causal) for x, scale, causal in cases]
    seconds = time.process_time() - start
    visible = sum(stats.visible for _, stats in results)
    errors = np.concatenate(
        [c_api.row_errors(output, x) for (output, _), x in zip(results, exact, strict=True)]
    )
    return (
        f"density {sum(stats.kept for _, stats in results) / visible:.3f}, "
        f"error {np.sqrt(np.mean(errors**2)):.4f}, {np.mean(errors > tolerance):.2%} over, "
        f"worst {errors.max() / tolerance:.1f}, {1e9 * seconds / visible:.2f} ns a score"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("captures", type=Path, nargs="+")
    add("--constants", nargs="+", help="by default, all of them")
    add("--factors", type=float, nargs="+", default=[0.67, 1.5])
    add("--tolerance", type=float, default=0.15)
    add("--list", action="store_true", help="only print the constants")
    a = parser.parse_args()
    known = {name: value for _, name, value in fitted_constants(ROOT)}
    if unknown := set(a.constants or ()) - set(known):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(known)}")
    if a.list:
        print("\n".join(f"{name} {value}" for name, value in known.items()))
        return
    cases = {path.stem: load_cases(path) for path in a.captures}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build"))
        configure = ["cmake", "-S", source, "-B", source / "build", "-G", "Ninja"]
        subprocess.run(configure, check=True, stdout=subprocess.DEVNULL)
        present, dense = build(source, "present"), c_api.options(method=b"dense")
        exact = {
            name: [c_api.attend(present, x, scale, dense, causal)[0] for x, scale, causal in some]
            for name, some in cases.items()
        }

        def report(label: str, library: c_api.Library) -> None:
            for name, some in cases.items():
                line = describe(library, some, exact[name], a.tolerance)
                print(f"{label:30} {name}: {line}", flush=True)

        report("as it is", present)
        for path, name, value in list(fitted_constants(source)):
            text = path.read_text()
            for factor in a.factors if name in (a.constants or known) else ():
                tried = f"{name} {value * factor:.4f}"
                path.write_text(re.sub(rf"#define {name} \S+", f"#define {tried}F", text))
                report(tried, build(source, tried))
                path.write_text(text)


if __name__ == "__main__":
    main()
