"""The simulator's Python interface. tests/sim checks its cycles and arithmetic."""

import dataclasses
import io
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import dynattn
from dynattn import sim


def activations(heads=4, kv_heads=2, rows=70, keys=100, causal=False):
    random = np.random.default_rng(0)
    q = random.normal(size=(2, heads, rows, 64)).astype("f4")
    k, v = random.normal(size=(2, 2, kv_heads, keys, 64)).astype("f4")
    return sim.Activations(2 * q, k, v, causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("preset", sim.presets())
def test_every_preset_runs_on_its_own_pattern(preset, causal):
    design, layer = sim.Design.load(preset), activations(causal=causal)
    result = sim.simulate(design, [layer], accuracy=True)
    visible = np.tri(70, 100, 30 if causal else 100, dtype=bool)
    assert result["kept"] == (layer.pattern_for(design).to_mask() & visible).sum() > 0
    assert result["visible"] == 8 * visible.sum()
    assert result["cycles"] >= max(result["bounds"].values())
    assert 0 < result["utilization"] < 1
    assert result["energy_uj"] == pytest.approx(sum(result["energy_by_unit_uj"].values()))
    assert result["energy_uj"] == pytest.approx(sum(result["energy_by_cause_uj"].values()))
    errors = result["output_error"]
    assert (errors["against_dense"] < 1e-5) == (preset == "dense")
    if design.kind in ("dynax", "nm"):
        assert 0 < errors["against_same_pattern"] < 5e-3


@pytest.mark.parametrize("name", ["bidirectional", "causal"])
@pytest.mark.parametrize("preset", ["dynax-s", "dynax-l"])
def test_the_chip_agrees_with_the_library_on_real_heads(shared, name, preset):
    tensors, design = load_file(shared / "golden" / f"{name}.safetensors"), sim.Design.load(preset)
    rule = {key: design.parameters[key] for key in ("m", "n", "query_pruning")}
    rule |= {"bits": design.parameters["predict_bits"], "thresholds": (1.0, 0.1)}
    for head in range(3):
        q, k, v = (tensors[part][:, head : head + 1] for part in "qkv")
        layer = sim.Activations(q, k, v, causal=name == "causal")
        chip = layer.pattern_for(design).to_mask()
        library = dynattn.select(
            q, k, is_causal=layer.causal, method="xm", predictor="quantized", **rule
        ).to_mask()
        # A key exactly halfway between two levels goes up on the chip, and to even in the library.
        assert (chip != library).sum() < 0.02 * library.sum()
        result = sim.simulate(design, [layer], accuracy=True)
        assert result["output_error"]["against_same_pattern"] < 1e-2


def test_layers_add_up_but_hardware_does_not():
    design, layer = sim.Design.load("dynax-s"), activations()
    one, two = sim.simulate(design, [layer]), sim.simulate(design, [layer, layer])
    assert (two["cycles"], two["energy_uj"]) == pytest.approx(
        (2 * one["cycles"], 2 * one["energy_uj"])
    )
    for key in ("multipliers", "predictor_bits", "hardware", "utilization", "density"):
        assert two[key] == one[key]


def test_a_changed_rule_selects_again():
    design, layer = sim.Design.load("dynax-s"), activations()
    kept = [
        sim.simulate(point, [layer])["kept"]
        for point in sim.sweep(design, {"threshold_high": [0.5, 2], "arrays": [1, 2]})
    ]
    assert kept[0] == kept[1] > kept[2] == kept[3]


def reads_by_the_rule(rows, reorder):
    """Each round, every row takes one key: the lowest or, reordered, the lowest most wanted."""
    wanted, reads = rows.copy(), 0
    while wanted.any():
        unserved = np.ones((len(wanted), 1), bool)
        while (takers := wanted & unserved).any():
            key = (takers.sum(0) if reorder else takers.any(0)).argmax()
            wanted[:, key] &= ~takers[:, key]
            unserved[takers[:, key]] = False
            reads += 1
    return reads


@pytest.mark.parametrize("reorder", [0, 1])
@pytest.mark.parametrize("together", [1, 4, 7, 64])
def test_dsa_reads_keys_by_its_rule(together, reorder):
    random = np.random.default_rng(together)
    mask = random.random((64, 150)) < random.random(150) * random.random((64, 1))
    design = sim.Design.load("dsa").replace(array_rows=together, reorder=reorder)
    teams = (mask[first : first + together] for first in range(0, 64, together))
    reads = sim.simulate(design, [sim.Mask.from_array(mask)])["traffic"]["key_reads"]
    assert reads == sum(reads_by_the_rule(team, reorder) for team in teams)


def test_energy_is_events_times_the_table():
    table = sim.EnergyTable.load()
    assert table.picojoules("multiply", 64) == pytest.approx(0.2)
    assert table.picojoules("multiply", 256) == pytest.approx((0.2 * 3.1) ** 0.5)
    assert table.picojoules("sram", 2048) * 64 == pytest.approx(5)
    assert table.picojoules("sram", 2**20) * 64 == pytest.approx(100)
    flat = sim.EnergyTable("test", 64, {"multiply": {1: 1}, "add": {1: 10}, "sram": {1: 1}})
    layer = sim.Mask.from_array(np.eye(4, 8), head_size=8)
    picojoules = sim.simulate(sim.Design.load("dynax-tiny"), [layer], energy=flat)
    assert picojoules["energy_by_unit_uj"]["dram"] * 1e6 == pytest.approx(25 * 8 * 16)
    assert picojoules["energy_by_unit_uj"]["execute"] * 1e6 == pytest.approx(4 * (16 + 1) * 11)


def test_overheads_follow_time_cycles_and_work():
    design = sim.Design.load("dynax-tiny").replace(dram_gb_per_s=float("inf"))
    costs = {"clock": 1, "register": 2, "multiplexer": 3}
    costs |= {"gate_nw": 4, "flip_flop_nw": 5, "memory_bit_nw": 6}
    table = dataclasses.replace(sim.EnergyTable.load(), overheads=costs)
    layer = sim.Mask.from_array(np.eye(4, 8), head_size=8)
    result = sim.simulate(design, [layer], energy=table)
    # One block of 25 cycles: 8 PEs each pick one of 8 keys and, for half of it, 4 rows one of 8
    # queries.
    assert result["switched"]["execute"]["multiplexer_bits"] == 25 * (8 + 4 / 2) * 7 * 12

    def total(group, part):
        return sum(unit[part] for unit in result[group].values())

    gates, flip_flops, bits = (total("hardware", x) for x in ("gates", "flip_flops", "memory_bits"))
    expected = {
        "leakage": (4 * gates + 5 * flip_flops + 6 * bits) * 1e-9 * result["latency_us"],
        "clock": 1e-6 * total("switched", "register_bits"),
        "register": 2e-6 * total("switched", "register_bits"),
        "multiplexer": 3e-6 * total("switched", "multiplexer_bits"),
    }
    causes = result["energy_by_cause_uj"]
    assert {cause: causes[cause] for cause in expected} == pytest.approx(expected)
    slow = sim.simulate(design.replace(clock_mhz=250), [layer], energy=table)
    assert slow["energy_by_cause_uj"] == pytest.approx(causes | {"leakage": 2 * causes["leakage"]})


def test_the_front_keeps_what_nothing_beats():
    points = [(3, 1), (1, 5), (2, 5), (2, 2), (4, 1), (1, 6)]
    best = sim.front({"latency_us": x, "energy_uj": y} for x, y in points)
    assert [(r["latency_us"], r["energy_uj"]) for r in best] == [(1, 5), (2, 2), (3, 1)]


def test_the_front_counts_error_where_it_was_measured():
    points = [(1, 1, 0.3), (2, 2, 0.1), (2, 3, 0.1), (3, 3, 0.2), (9, 9, 0.05)]
    results = [
        {"latency_us": x, "energy_uj": y, "output_error": {"against_dense": error}}
        for x, y, error in points
    ]
    assert sim.front(results) == [results[0], results[1], results[4]]


def test_grouped_heads_share_their_keys():
    design = sim.Design.load("dynax-s")
    grouped, alone = (sim.simulate(design, [activations(kv_heads=x)])["traffic"] for x in (2, 4))
    assert alone["dram_read_bytes"] - grouped["dram_read_bytes"] == 2 * 2 * (2 * 100) * 128


def test_a_timeline_holds_every_block_without_overlap():
    file = io.StringIO()
    design = sim.Design.load("dynax-s").replace(clock_mhz=700)
    with sim.Timeline(file) as timeline:
        result = sim.simulate(design, [activations()] * 2, timeline=timeline)
    events = json.loads(file.getvalue())["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    free_at, blocks = dict.fromkeys(threads, 0), []
    for event in (event for event in events if event["ph"] == "X"):
        assert round(event["ts"] * 1000) >= free_at[event["tid"]]
        free_at[event["tid"]] = round(event["ts"] * 1000) + round(event["dur"] * 1000)
        blocks += [event["args"]["cycles"]] if threads[event["tid"]].startswith("array") else []
    assert (len(blocks), sum(blocks)) == (result["blocks"], result["busy"])
    assert 0.9 < max(free_at.values()) / 1000 / result["latency_us"] <= 1


def test_a_failed_timeline_fails_the_run():
    class Full(io.StringIO):
        def write(self, text):
            if '"X"' in text:
                raise OSError("disk full")
            return super().write(text)

    with pytest.raises(OSError, match="disk full"), sim.Timeline(Full()) as timeline:
        sim.simulate(sim.Design.load("dynax-s"), [activations()], timeline=timeline)


def test_bad_activations_are_refused():
    with pytest.raises(ValueError, match="Hkv dividing H"):
        activations(heads=3)
    good = activations()
    with pytest.raises(ValueError, match="finite"):
        sim.Activations(good.q, good.k, good.v * np.nan)


def test_version_1_files_open(root):
    design = sim.Design.load(root / "tests" / "formats" / "design-1.toml")
    changes = {"arrays": 8, "block_scheduling": 0, "dram_gb_per_s": float("inf")}
    assert design == sim.Design.load("dynax-s").replace("wide", **changes)
    table = sim.EnergyTable.load(root / "tests" / "formats" / "energy-1.toml")
    events = [("dram", 0), ("multiply", 128), ("add", 8), ("sram", 8192)]
    assert [table.picojoules(*event) for event in events] == pytest.approx([10, 2, 0.5, 0.5])
    result = sim.simulate(design, [sim.Mask.from_array(np.eye(40, 70))], energy=table)
    assert result["energy_by_cause_uj"].keys() == {"add", "dram", "multiply", "sram"}
    assert result["energy_by_unit_uj"]["dram"] == pytest.approx((1 + 80 + 140) * 1024 * 10e-6)


def test_a_version_1_design_may_still_size_its_staging(tmp_path):
    (tmp_path / "a.toml").write_text(
        'version = 1\npreset = "sanger"\nstaging_strips = 6\narrays = 2'
    )
    assert sim.Design.load(tmp_path / "a.toml") == sim.Design.load("sanger").replace("a", arrays=2)
