"""Results as tables for a terminal."""

from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.table import Table

from ...sim import Result, front, multipliers

Row = tuple[str, Callable[[Result], str]]


def _share_of_time(result: Result, cycles: int) -> str:
    return f"{cycles / (result['busy'] + sum(result['stalls'].values())):.1%}"


def _kib(count: float) -> str:
    return f"{count / 1024:,.1f}"


_HEADLINE: list[Row] = [
    ("cycles", lambda r: f"{r['cycles']:,}"),
    ("latency, us", lambda r: f"{r['latency_us']:,.1f}"),
    ("energy, uJ", lambda r: f"{r['energy_uj']:,.2f}"),
    ("density", lambda r: f"{r['density']:.1%}"),
    ("utilisation", lambda r: f"{r['utilization']:.1%}"),
]
_MULTIPLIERS: list[Row] = [
    ("execute multipliers", lambda r: f"{r['multipliers']['execute']:,}"),
    ("predict multipliers", lambda r: f"{r['multipliers']['predict']:,}"),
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
    yield [*_MULTIPLIERS, ("clock, MHz", lambda r: f"{r['config']['clock_mhz']:,}")]
    yield _HEADLINE + _BLOCKS + _ERRORS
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


def sweep_table(results: Sequence[Result], keys: Sequence[str]) -> Table:
    """A row a design, with the swept `keys`, starred if on the front."""
    figures = _HEADLINE[1:] + (_ERRORS[:1] if "output_error" in results[0] else [])
    figures.insert(0, ("multipliers execute +predict", multipliers))
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    table.caption = "* no other design has both less latency and less energy"
    table.add_column("design", overflow="fold")
    for label in [*keys, *(label for label, _ in figures)]:
        table.add_column(label.replace("_", " ").replace(" ", "\n"), justify="right")
    best = {(result["latency_us"], result["energy_uj"]) for result in front(results)}
    for result in results:
        values = {key: result["config"][key] for key in keys if key in result["config"]}
        name = result["design"].rsplit(" ", len(values))[0]
        star = " *" if (result["latency_us"], result["energy_uj"]) in best else ""
        settings = (str(values.get(key, "")) for key in keys)
        table.add_row(name + star, *settings, *(show(result) for _, show in figures))
    return table
