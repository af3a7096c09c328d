"""The one benchmark loop, and the machine that it ran on."""

import itertools
import platform
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ._binding.libraries import peak


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    least_seconds: float = 0.0,
    within: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> dict[str, list[float]]:
    """Each contender's seconds in each round. A different one goes first in each.

    Extra rounds run until `least_seconds` have passed. A turn runs inside `within(name)`, which is
    entered off the clock. Warming up is the caller's job.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    names, began = list(contenders), time.perf_counter()
    for done in itertools.count():
        if done >= rounds and time.perf_counter() - began >= least_seconds:
            break
        for name in names[done % len(names) :] + names[: done % len(names)]:
            with within(name):
                start = time.perf_counter()
                contenders[name]()
                seconds[name].append(time.perf_counter() - start)
    return seconds


def measure_peak(threads: int) -> float:
    """f32 operations a second, with this many threads doing nothing but multiply and add."""
    spin = peak().spin
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            operations = sum(pool.map(lambda _: spin(), range(threads)))
            rates.append(operations / (time.perf_counter() - start))
    return float(max(rates))


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
