"""Tests dynax_device's two buses with cocotbext-axi, under random stalls and error responses.

Run it as a script, with the tiny size's parameters. It builds the device with Verilator, and cocotb
then imports this file for its tests. The library's models check the bursts; `watch` adds the rule
that an offer stands until it is taken.
"""

import itertools
import logging
import random
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiResp, AxiSlave
from reference import reference
from synthesize import SOURCES, TOP, setting

PRESET, BUS_BYTES, BUFFER_KIB = "dynax-tiny", 8, 2
CONTROL, STATUS, SETTINGS, ADDRESSES, COUNTERS = 0x14, 0x18, 0x20, 0x40, 0x80
START, ABORT, ACKNOWLEDGE = 1, 2, 4
BUSY, DONE = 1, 2
FINE, BAD_SHAPE, BAD_ADDRESS, READ_FAILED, WRITE_FAILED, ABORTED = (x << 4 for x in range(6))
OUTPUT = 4  # the tensors are the scales, Q, K, V and the output
# Each tensor starts just short of a page's end, and above 4 GiB, in a region of its own.
BASE, REGION = 0x12_0000_0000, 0x4000
OFFERS = {
    "m_axi_ar": ("addr", "len"),
    "m_axi_aw": ("addr", "len"),
    "m_axi_w": ("data", "last"),
    "s_axil_r": ("data", "resp"),
    "s_axil_b": ("resp",),
}


class Memory:
    """What the library's slave serves. It answers an exception with SLVERR."""

    def __init__(self) -> None:
        self.bytes, self.failing = np.zeros(5 * REGION, np.uint8), -1

    def beat(self, address: int, length: int) -> Any:
        if address == self.failing or not 0 <= address - BASE < len(self.bytes):
            raise OSError("a bus error")
        return self.bytes[address - BASE :][:length]

    async def read(self, address: int, length: int) -> bytes:
        return bytes(self.beat(address, length))

    async def write(self, address: int, data: bytes) -> None:
        self.beat(address, len(data))[:] = list(data)


class Job:
    """A random layer in memory, with noise wherever the device should not look."""

    def __init__(self, memory: Memory, rows: int, keys: int, size: int, heads: tuple[int, int]):
        (key_heads, group), causal = heads, random.random() < 0.5
        numbers = np.random.default_rng(random.getrandbits(32))
        q = 2 * numbers.normal(size=(key_heads * group, rows, size))
        k, v = numbers.normal(size=(2, key_heads, keys, size))
        found = [
            reference(
                PRESET, x, k[i // group], v[i // group], size**-0.5, causal, buffer_kib=BUFFER_KIB
            )
            for i, x in enumerate(q)
        ]
        self.kept = sum(x.kept for x in found)
        self.pitch = max(BUS_BYTES, 1 << (2 * size - 1).bit_length())
        self.addresses = [BASE + i * REGION + 0x1000 - 2 * self.pitch for i in range(5)]
        self.settings = [rows, keys, size, key_heads, group, causal | 2, *found[0].shares]
        memory.bytes[:] = numbers.integers(256, size=len(memory.bytes))
        parts = [(found, "scales"), (found, "q"), (found[::group], "k"), (found[::group], "v")]
        for tensor, (owners, name) in enumerate(parts):
            self.place(memory.bytes, tensor, np.concatenate([getattr(x, name) for x in owners]))
        self.before, self.after = memory.bytes.copy(), memory.bytes.copy()
        output = np.concatenate([x.output for x in found])
        output = np.pad(output, [(0, 0), (0, -size % (BUS_BYTES // 2))])
        self.place(self.after, OUTPUT, output)
        self.written_beats = output.nbytes // BUS_BYTES

    def place(self, memory: Any, tensor: int, rows: Any) -> None:
        words = memory[self.addresses[tensor] - BASE :][: len(rows) * self.pitch].view(np.int16)
        words.reshape(len(rows), -1)[:, : rows.shape[1]] = rows


class Ports:
    """The device's ports by name. The library lists a module's signals to find a bus, and a listing
    gives Verilator's inner copies of the ports, which ignore writes."""

    def __init__(self, dut: Any) -> None:
        self.dut = dut

    def __dir__(self) -> list[str]:
        return re.findall(r"\b[sm]_axil?_\w+", SOURCES[TOP].read_text())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dut, name)


class Bench:
    def __init__(self, dut: Any) -> None:
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        self.dut, self.memory, self.taken = dut, Memory(), Counter[str]()
        wires = {"clock": dut.clk_i, "reset": dut.rst_ni, "reset_active_level": False}
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(Ports(dut), "s_axil"), **wires)
        self.slave = AxiSlave(AxiBus.from_prefix(Ports(dut), "m_axi"), target=self.memory, **wires)

    async def start(self) -> "Bench":
        cocotb.start_soon(Clock(self.dut.clk_i, 2, "step").start())
        self.dut.rst_ni.value = 0
        await ClockCycles(self.dut.clk_i, 3)
        self.dut.rst_ni.value = 1
        cocotb.start_soon(self.watch())
        return self

    async def watch(self) -> None:
        waiting: dict[str, list[int]] = {}
        while True:
            await RisingEdge(self.dut.clk_i)
            for channel, fields in OFFERS.items():
                if not getattr(self.dut, f"{channel}valid").value:
                    assert channel not in waiting, f"{channel} withdrew an offer"
                    continue
                offer = [int(getattr(self.dut, channel + field).value) for field in fields]
                assert waiting.pop(channel, offer) == offer, f"{channel} changed an offer"
                if getattr(self.dut, f"{channel}ready").value:
                    self.taken[channel] += 1
                else:
                    waiting[channel] = offer
            self.taken["responses"] += int(self.dut.m_axi_bvalid.value)
            self.taken["rows"] += int(self.dut.m_axi_rvalid.value and self.dut.m_axi_rlast.value)

    def stall_at_random(self) -> None:
        for side in (self.host, self.slave):
            channels = [getattr(side.write_if, f"{x}_channel") for x in ("aw", "w", "b")]
            for channel in [*channels, side.read_if.ar_channel, side.read_if.r_channel]:
                rate = random.choice([0, 0.3, 0.7])
                pauses = [random.random() < rate for _ in range(97)]
                channel.set_pause_generator(itertools.cycle(pauses) if rate else None)
                channel.pause = False

    def job(self, rows: int = 12, keys: int = 20, size: int = 8, heads: Any = (1, 2)) -> Job:
        self.stall_at_random()
        return Job(self.memory, rows, keys, size, heads)

    async def launch(self, job: Job) -> None:
        await self.host.write_dwords(SETTINGS, job.settings)
        await self.host.write_qwords(ADDRESSES, job.addresses)
        await self.host.write_dword(CONTROL, START)

    async def finish(self) -> int:
        """Waits for the interrupt, and gives the status less DONE."""
        while not self.dut.interrupt_o.value:
            await RisingEdge(self.dut.clk_i)
        taken = self.taken
        assert (taken["m_axi_ar"], taken["m_axi_aw"]) == (taken["rows"], taken["responses"])
        status = await self.host.read_dword(STATUS)
        await self.host.write_dword(CONTROL, ACKNOWLEDGE)
        assert status & (BUSY | DONE) == DONE and not self.dut.interrupt_o.value
        return int(status ^ DONE)

    async def check(self, job: Job) -> None:
        await self.launch(job)
        assert await self.finish() == FINE
        assert np.array_equal(self.memory.bytes, job.after)
        cycles, loading, kept, blocks, rounds, _, written = await self.host.read_qwords(COUNTERS, 7)
        assert (kept, written) == (job.kept, job.written_beats)
        assert cycles > loading > 0 and rounds <= blocks <= min(kept, 2 * rounds)


test = cocotb.test(timeout_time=20_000, timeout_unit="step")


@test
async def layers_match_the_simulator(dut: Any) -> None:
    bench = await Bench(dut).start()
    for rows, keys, heads in [(1, 1, (1, 1)), (9, 17, (2, 2)), (20, 9, (1, 1)), (3, 70, (1, 1))]:
        await bench.check(bench.job(rows, keys, random.randint(1, 8), heads))


@test
async def an_error_response_ends_the_command_and_names_its_tensor(dut: Any) -> None:
    bench = await Bench(dut).start()
    for tensor in range(5):
        job = bench.job()
        row = random.randrange(12 if tensor else 2)
        bench.memory.failing = job.addresses[tensor] + row * job.pitch + random.choice([0, 8])
        await bench.launch(job)
        expected = WRITE_FAILED if tensor == OUTPUT else READ_FAILED | tensor << 8
        assert await bench.finish() == expected
        right = (bench.memory.bytes == job.before) | (bench.memory.bytes == job.after)
        assert right.all(), "nothing wrong was written"
    bench.memory.failing = -1
    await bench.check(bench.job())


@test
async def an_abort_leaves_the_device_usable(dut: Any) -> None:
    bench = await Bench(dut).start()
    for signal in (dut.m_axi_rvalid, dut.m_axi_wvalid):
        await bench.launch(bench.job())
        await RisingEdge(signal)
        assert (await bench.host.write(SETTINGS, bytes(4))).resp == AxiResp.SLVERR
        await bench.host.write_dword(CONTROL, ABORT)
        assert await bench.finish() == ABORTED
    await bench.check(bench.job())


@test
async def a_bad_command_touches_no_memory(dut: Any) -> None:
    bench = await Bench(dut).start()
    for word, value in [
        (0, 0),
        (0, 32769),
        (1, 1 << 16 | 1),
        (2, 9),
        (3, 0),
        (4, 257),
        (7, 1 << 25),
    ]:
        job = bench.job()
        job.settings[word] = value
        await bench.launch(job)
        assert await bench.finish() == BAD_SHAPE
    for tensor, offset in [(1, 8), (OUTPUT, 1 << 40)]:
        job = bench.job()
        job.addresses[tensor] += offset
        await bench.launch(job)
        assert await bench.finish() == BAD_ADDRESS
    assert bench.taken["m_axi_ar"] == bench.taken["m_axi_aw"] == 0


@test
async def registers_take_bytes_and_refuse_strangers(dut: Any) -> None:
    bench = await Bench(dut).start()
    bench.stall_at_random()
    assert (await bench.host.read(0, 4)).data == b"DYNX"
    await bench.host.write_dword(ADDRESSES, 0x11223344)
    await bench.host.write(ADDRESSES + 1, b"\xaa")
    assert await bench.host.read_dword(ADDRESSES) == 0x1122AA44
    for offset in (0, STATUS, 0x68, COUNTERS):
        assert (await bench.host.write(offset, bytes(4))).resp == AxiResp.SLVERR
    for offset in (0x1C, 0x68, 0xB8):
        assert (await bench.host.read(offset, 4)).resp == AxiResp.SLVERR


def main() -> None:
    from cocotb.runner import get_results, get_runner

    runner, folder = get_runner("verilator"), Path("build/rtl/bus").resolve()
    sources = sorted(SOURCES.values(), key=lambda path: path.stem != "dynax_pkg")
    runner.build(
        verilog_sources=sources,
        hdl_toplevel=TOP,
        parameters=dict(map(setting, sys.argv[1:])),
        build_args=["--output-split", "0", "-CFLAGS", "-O0"],
        build_dir=folder,
    )
    tests, failures = get_results(runner.test(Path(__file__).stem, TOP, seed=1))
    sys.exit(f"{failures} of {tests} tests failed" if failures or not tests else None)


if __name__ == "__main__":
    main()
