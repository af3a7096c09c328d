"""Times each preset on a capture, and shows that a longer run needs no more memory.

Usage: python hardware/sim/studies/speed.py CAPTURE
"""

import resource
import sys
import time
from pathlib import Path

from dynattn import sim
from dynattn._formats.captures import read_capture


def main(path: Path) -> None:
    layers = [sim.Activations(x.q, x.k, x.v, x.scale, x.causal) for x in read_capture(path).layers]
    for gb_per_s in (128, 8, 0.125):
        design = sim.Design.load("dynax-s").replace(dram_gb_per_s=gb_per_s)
        cycles = sim.simulate(design, layers[:1])["cycles"]
        print(f"{cycles:,} cycles: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:,} KiB")
    for name in sim.presets():
        if name not in ("dynax-tiny", "dynax-ecp5"):
            fresh = [sim.Activations(x.q, x.k, x.v, x.scale, x.causal) for x in layers]
            start = time.perf_counter()
            result = sim.simulate(sim.Design.load(name), fresh)
            print(f"{name}: {result['heads']} heads in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
