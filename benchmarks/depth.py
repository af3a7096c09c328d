"""Tokens a second against depth, stock and with dynattn, in llama.cpp and in ik_llama.cpp.

It times as `dynattn forecast` does, and adds each host's other fast way to run: `-fa off` in
llama.cpp, and a q8_0 cache in ik_llama.cpp. All the servers take turns at each depth. The saved
caches are kept, so a later run need not fill them again.
"""

import argparse
import itertools
import re
import statistics
import struct
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dynattn._measure import cpu_name
from dynattn._tool.gguf.depth import BATCH, ROOM, Timer, timers
from dynattn._tool.gguf.host import Host, load_text
from dynattn._tool.pictures import save
from dynattn._tool.pictures.depth import draw_depth

PLAIN, BYTES, OURS = ", -fa off", ", q8_0 cache", " with dynattn"


def ways_to_run(name: str, folder: Path, threads: int) -> dict[str, Host]:
    def host(*arguments: str, sparse: bool = False) -> Host:
        return Host(folder, ("-t", str(threads), *arguments), sparse)

    ways = {name: host("-fa", "on"), name + OURS: host("-fa", "on", sparse=True)}
    if name.startswith("ik_"):
        return ways | {name + BYTES: host("-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0")}
    return ways | {name + PLAIN: host("-fa", "off")}


def transpose_values(source: Path, target: Path, cells: int) -> None:
    """Copies a saved slot, with its f16 values laid out as `-fa off` keeps them.

    That spares a slow server from filling a cache of its own. The host checks the result.
    """
    data = bytearray(source.read_bytes())
    found = re.search(rb"\0{4}(.\0{3})(?:\0{8})?\x01\0{3}(..\0{6})", data, re.DOTALL)
    if not found:
        raise SystemExit(f"this host's saved slots are in an unknown format; pass --skip '{PLAIN}'")
    layers, row = (int.from_bytes(field, "little") for field in found.groups())
    size = 12 + cells * row  # of one layer's keys or values, with a type and a row size before
    first = found.end() - 12 + layers * size
    struct.pack_into("<I", data, found.start(), 1)
    for start in range(first, first + layers * size, size):
        values = np.frombuffer(bytes(data[start + 12 : start + size]), np.uint16)
        header = struct.pack("<iII", 1, 2, row // 2)
        data[start : start + size] = header + values.reshape(cells, -1).T.tobytes()
    target.write_bytes(data)


def fill(hosts: dict[str, Host], options: argparse.Namespace, text: str, length: int) -> None:
    """Each kind of cache is filled by a server with dynattn, which is the fastest way."""
    flash = {name: host for name, host in hosts.items() if not name.endswith(PLAIN)}
    kinds = {(host.folder, host.arguments): replace(host, sparse=True) for host in flash.values()}
    for host in kinds.values():
        with timers({"": host}, options.model, text, length, options.caches) as running:
            for start, depth in zip([0, *options.depths], options.depths, strict=False):
                if seconds := running[""].fill(depth, start):
                    print(f"with dynattn, tokens {start} to {depth}: {seconds:.1f} s", flush=True)


def time_one(running: dict[str, Timer], name: str, depth: int, batch: int) -> dict[str, float]:
    timer = running[name]
    if depth and name.endswith(PLAIN) and not (timer.folder / timer.cache_name(depth)).exists():
        flash = running[name.removesuffix(PLAIN) + OURS].cache_name(depth)
        transpose_values(timer.folder / flash, timer.folder / timer.cache_name(depth), depth)
    return asdict(timer.time(depth, batch))


def take_turns(
    running: dict[str, Timer], depth: int, batch: int, options: argparse.Namespace
) -> list[dict[str, Any]]:
    """The median of the rounds, which alternate in order."""
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in running}
    for number in range(options.rounds):
        for name in sorted(running, reverse=number % 2 == 1):
            is_slow = name.endswith(PLAIN) and depth > options.plain_prefill_until
            rounds[name].append(time_one(running, name, depth, 1 if is_slow else batch))
            rounds[name][-1]["prefill"] *= not is_slow
    results = []
    for name, speeds in rounds.items():
        x = {key: round(statistics.median(s[key] for s in speeds), 3) for key in speeds[0]}
        print(f"{depth:6} {batch:6} {name:28} {x['prefill']:8.1f} {x['decoding']:8.1f}", flush=True)
        place = {"model": options.model.stem, "name": name, "depth": depth, "batch": batch}
        results.append(place | x)
    return results


def measure(options: argparse.Namespace) -> list[dict[str, Any]]:
    options.caches.mkdir(parents=True, exist_ok=True)
    hosts: dict[str, Host] = {}
    for name, _, folder in (given.partition("=") for given in options.host):
        hosts |= ways_to_run(name, Path(folder), options.threads)
    hosts = {name: host for name, host in hosts.items() if not name.endswith(tuple(options.skip))}
    text, length = load_text(options.text), options.depths[-1] + max(options.batch) + ROOM
    if options.depths[-1]:
        fill(hosts, options, text, length)
    print(f"{'depth':>6} {'batch':>6} {'tokens a second':28} {'prefill':>8} {'decoding':>8}")
    with timers(hosts, options.model, text, length, options.caches) as running:
        places = itertools.product(options.depths, options.batch)
        return [x for depth, batch in places for x in take_turns(running, depth, batch, options)]


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--host", action="append", required=True, help="llama.cpp=FOLDER or ik_llama.cpp=FOLDER")
    add("--text", type=Path, help="by default, Python's documentation")
    add("--depths", type=int, nargs="+", required=True, help="tokens already in the context")
    add("--batch", type=int, nargs="+", default=[BATCH], help="tokens to read at each depth")
    add("--caches", type=Path, required=True, help="a folder for the saved KV caches")
    add("--plot", type=Path, help="a picture of the results")
    add("--skip", nargs="+", default=[], help="ways to leave out, by the ends of their names")
    add("--plain-prefill-until", type=int, default=2048, help="deeper, -fa off only decodes")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=1)
    options = parser.parse_args(arguments)
    if options.plot and len(options.batch) > 1:
        parser.error("--plot draws one size of --batch")
    options.depths.sort()
    return options


if __name__ == "__main__":
    given = parse()
    measured = measure(given)
    if given.plot:
        save(draw_depth(measured, f"{cpu_name()}, {given.threads} threads"), given.plot)
