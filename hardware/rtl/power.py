"""Runs a real head through the gates of dynax_core, and checks what comes out."""

import sys
from collections.abc import Iterator

import numpy as np
from reference import Words
from switching import Circuit


def _rows_in_order(head: Words, window_rows: int) -> Iterator[int]:
    """As the core asks for a head that fits its buffer."""
    for part in (head.scales, head.q[:window_rows], head.k, head.v, head.q[window_rows:]):
        yield from (int.from_bytes(row.tobytes(), "little") for row in part)


def _command(head: Words, causal: bool) -> int:
    """A dynax_pkg::command_t."""
    fields = [(x, 16) for x in (len(head.q), len(head.k), head.q.shape[1], 1, 1)]
    packed = 0
    for value, bits in [*fields, (causal, 1), (head.shares[0], 25), (head.shares[1], 25)]:
        packed = packed << bits | value
    return packed


def run_head(core: Circuit, head: Words, causal: bool, window_rows: int, cycles: int) -> None:
    """Leaves the head's switching counted in `core`. It must take the simulator's `cycles`."""
    rows = _rows_in_order(head, window_rows)
    expected = (int.from_bytes(row.tobytes(), "little") for row in head.output)
    core.set("command_i", _command(head, causal))
    core.set("row_i", next(rows))
    for _ in range(2):
        core.settle()
        core.tick()
    for port in ("rst_ni", "valid_i", "out_ready_i"):  # a row is taken only while it is wanted
        core.set(port, 1)
    core.forget()
    for cycle in range(cycles):
        if cycle % 1000 == 0:
            print(
                f"Simulating {len(core.gates):,} gates: cycle {cycle:,} of {cycles:,}",
                file=sys.stderr,
            )
        core.settle()
        taken, leaving = core.get("wanted_o"), core.get("out_valid_o")
        if leaving and core.get("out_o") != next(expected, None):
            raise ValueError(f"the gates' output differs from the simulator's in cycle {cycle}")
        core.tick()
        if taken:
            core.set("row_i", next(rows, 0))
    if not leaving or next(expected, None) is not None:
        raise ValueError("the gates do not finish in the simulator's last cycle")


def multiplexer_picojoules(pick: Circuit, width: int, count: int) -> float:
    """Of dynax_pick, for each bit that passes a 2:1 choice, while its index stands still."""
    random, cycles = np.random.default_rng(0), 200
    for _ in range(cycles):
        pick.set("words_i", int.from_bytes(random.bytes(width * count // 8), "little"))
        pick.settle()
    return pick.picojoules(lambda _: 0)[""]["data"] / (cycles * width * (count - 1))
