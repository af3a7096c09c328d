"""Results as tables for a terminal."""

from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.table import Table

from ...sim import Result, front, front_measures, multipliers

Row = tuple[str, Callable[[Result], str]]


def _share_of_time(result: Result, cycles: int) -> str:
    return f"{cycles / (result['busy'] + sum(result['stalls'].values())):.1%}"


def _kib(count: float) -> str:
    return f"{count / 1024:,.1f}"


def _own_setting(result: Result, key: str) -> str:
    """Blank where a mask or a rule chose the pattern."""
    chosen_elsewhere = "rule" in result or "mask" in result.get("input", {})
    return "" if chosen_elsewhere else f"{result['config'][key]:g}"


_HEADLINE: list[Row] = [
    ("cycles", lambda r: f"{r['cycles']:,}"),
    ("latency, us", lambda r: f"{r['latency_us']:,.1f}"),
    ("energy, uJ", lambda r: f"{r['energy_uj']:,.2f}"),
    ("area, mm2", lambda r: f"{r['area_mm2']:,.2f}"),
    ("density", lambda r: f"{r['density']:.1%}"),
    ("utilisation", lambda r: f"{r['utilization']:.1%}"),
]
_MULTIPLIERS: list[Row] = [
    ("execute multipliers", lambda r: f"{r['multipliers']['execute']:,}"),
    ("predict multipliers", lambda r: f"{r['multipliers']['predict']:,}"),
]
_THRESHOLDS: list[Row] = [
    ("threshold high", lambda r: _own_setting(r, "threshold_high")),
    ("threshold", lambda r: _own_setting(r, "threshold")),
]
_ERRORS: list[Row] = [
    ("output error", lambda r: f"{r['output_error']['against_dense']:.2%}"),
    ("  from arithmetic", lambda r: f"{r['output_error']['against_same_pattern']:.3%}"),
]
_BLOCKS: list[Row] = [
    ("block fill", lambda r: f"{r['block_fill']:.1%}"),
    ("  upper bound", lambda r: f"{r['block_fill_bound']:.1%}"),
]
_TRAFFIC: list[Row] = [
    ("DRAM read, KiB", lambda r: _kib(r["traffic"]["dram_read_bytes"])),
    ("DRAM written, KiB", lambda r: _kib(r["traffic"]["dram_write_bytes"])),
    ("keys read on chip", lambda r: f"{r['traffic']['key_reads']:,}"),
    ("predictor, KiB", lambda r: _kib(r["predictor_bits"]["two_step"] / 8)),
    ("  in one step", lambda r: _kib(r["predictor_bits"]["one_step"] / 8)),
]


def _stall_row(cause: str) -> Row:
    return f"stall: {cause}", lambda r: _share_of_time(r, r["stalls"][cause])


def _energy_row(key: str, name: str, label: str) -> Row:
    return f"{label}{name}, uJ", lambda r: f"{r[key][name]:,.2f}"


def _sections(results: Sequence[Result]) -> Iterator[list[Row]]:
    yield [*_MULTIPLIERS, ("clock, MHz", lambda r: f"{r['config']['clock_mhz']:,}"), *_THRESHOLDS]
    yield _HEADLINE + _ERRORS + _BLOCKS
    busy: Row = "arrays busy", lambda r: _share_of_time(r, r["busy"])
    yield [busy, *map(_stall_row, results[0]["stalls"])]
    yield _TRAFFIC
    for key, label in (("energy_by_unit_uj", ""), ("energy_by_cause_uj", "by cause: ")):
        yield [_energy_row(key, x, label) for x in sorted({x for r in results for x in r[key]})]


def _cell(show: Callable[[Result], str], result: Result) -> str:
    """Blank for a figure that this design does not have."""
    try:
        return show(result)
    except KeyError:
        return ""


def detail_table(results: Sequence[Result]) -> Table:
    """A column a design."""
    table = Table("", box=box.HORIZONTALS, show_edge=False)
    for result in results:
        table.add_column(result["design"], justify="right", overflow="fold")
    for section in _sections(results):
        for label, show in section:
            if any(cells := [_cell(show, result) for result in results]):
                table.add_row(label, *cells)
        table.add_section()
    return table


def scores_table(results: Sequence[Result], scores: Sequence[tuple[str, str, list[str]]]) -> Table:
    """A column a design. Each of `scores` is a label, dense attention's cell and the designs'."""
    table = Table("", box=box.HORIZONTALS, show_edge=False)
    for name in ("dense", *(result["design"] for result in results)):
        table.add_column(name, justify="right", overflow="fold")
    for label, dense, cells in scores:
        table.add_row(label, dense, *cells)
    table.add_section()
    for label, show in _HEADLINE + _ERRORS:
        if any(cells := [_cell(show, result) for result in results]):
            table.add_row(label, "", *cells)
    return table


def sweep_table(results: Sequence[Result], keys: Sequence[str]) -> Table:
    """A row a design, with the swept `keys`, starred if on the front."""
    figures = _HEADLINE[1:] + (_ERRORS[:1] if "output_error" in results[0] else [])
    figures.insert(0, ("multipliers execute +predict", multipliers))
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    table.caption = f"* no other design is as good in {front_measures(results)}"
    table.add_column("design", overflow="fold")
    for label in [*keys, *(label for label, _ in figures)]:
        table.add_column(label.replace("_", " ").replace(" ", "\n"), justify="right")
    best = front(results)
    for result in results:
        values = {key: result["config"][key] for key in keys if key in result["config"]}
        name = result["design"].rsplit(" ", len(values))[0]
        star = " *" if any(result is x for x in best) else ""
        settings = (str(values.get(key, "")) for key in keys)
        table.add_row(name + star, *settings, *(show(result) for _, show in figures))
    return table
