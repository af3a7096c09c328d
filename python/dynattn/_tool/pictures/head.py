"""One head through the four stages, and a map of density over the model."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from ... import Pattern, schedule
from ...sim import Design

Floats = NDArray[np.floating[Any]]
Slots = NDArray[np.int64]  # of one block: each a tile, its first index and its count

_PIXELS = 384
_MOSAIC = 200  # cells along each side of the picture of blocks
_FAINTEST = 1e-5
_IDLE = -1.0
_IDLE_GREY = "0.8"
_DROPPED, _KEPT = colormaps["Blues"]([0.13, 1.0])


@dataclass(frozen=True)
class HeadView:
    """Probabilities are `[rows, keys]`, and NaN where a key is hidden."""

    layer: int
    head: int
    exact: Floats
    estimate: Floats | None  # a method may predict nothing
    pattern: Pattern  # of this head alone
    densities: Floats  # [layer, head]

    @property
    def kept(self) -> NDArray[np.bool_]:
        kept: NDArray[np.bool_] = self.pattern.to_mask()[0, 0] & ~np.isnan(self.exact)
        return kept


def _pool(matrix: Floats, combine: Any) -> Floats:
    for axis, size in enumerate(matrix.shape):
        matrix = combine.reduceat(matrix, np.arange(0, size, -(-size // _PIXELS)), axis=axis)
    return matrix


def _draw_matrix(axes: Any, image: Floats, shape: tuple[int, ...], title: str, **style: Any) -> Any:
    axes.set(title=title, xlabel="key", ylabel="query")
    extent = 0, shape[1], shape[0], 0
    return axes.imshow(image, extent=extent, interpolation="nearest", aspect="auto", **style)


def _probability_style() -> dict[str, Any]:
    colors = colormaps["magma"].with_extremes(bad="white")
    return {"cmap": colors, "norm": LogNorm(_FAINTEST, 1)}


def _draw_probabilities(axes: Any, matrix: Floats, title: str) -> Any:
    """A pixel shows the largest probability that it covers."""
    image = np.maximum(_pool(matrix, np.fmax), _FAINTEST)
    return _draw_matrix(axes, image, matrix.shape, title, **_probability_style())


def _draw_pattern(axes: Any, view: HeadView) -> None:
    visible, kept = ~np.isnan(view.exact), view.kept
    with np.errstate(invalid="ignore"):
        image = _pool(kept.astype(np.float32), np.add) / _pool(visible.astype(np.float32), np.add)
    mass = view.exact[kept].sum() / np.nansum(view.exact)
    title = f"pattern: {kept.sum() / visible.sum():.1%} kept, {mass:.1%} of the weight"
    colors = LinearSegmentedColormap.from_list("kept", [_DROPPED, _KEPT]).with_extremes(bad="white")
    _draw_matrix(axes, image, visible.shape, title, cmap=colors, vmin=0, vmax=1)


def block_shape(tile_rows: int) -> dict[str, int]:
    """DynaX-L's array for single rows, and about 32 x 32 for tiles."""
    if tile_rows == 1:
        return {"slots": 64, "width": 8, "strip": 64}
    return {"slots": max(32 // tile_rows, 1), "width": 32}


def block_cells(view: HeadView, slots: Slots, height: int, width: int) -> Floats:
    """The true probabilities that one block computes, and _IDLE where it computes none."""
    cells, rows = np.full((height, width), _IDLE), view.pattern.tile_rows
    for place, (tile, first, count) in enumerate(slots):
        run = view.exact[tile * rows : (tile + 1) * rows, view.pattern.indices[first:][:count]]
        cells[place * rows :][: len(run), :count] = np.where(np.isnan(run), _IDLE, run)
    return cells


def design_blocks(view: HeadView, design: Design) -> tuple[HeadView, list[Slots]]:
    """The view row by row, and the blocks that the simulator issues for it."""
    sizes = {key: int(value) for key, value in design.parameters.items() if math.isfinite(value)}
    shape = {"slots": sizes["array_rows"], "width": sizes["array_columns"]}
    shape |= {"strip": sizes.get("m") or sizes["strip_keys"], "span": sizes.get("block_span", 1)}
    kept, blocks = view.kept, []
    rows = Pattern.from_mask(kept)
    for first in range(0, len(kept), sizes["window_rows"]):
        window = Pattern.from_mask(kept[first : first + sizes["window_rows"]])
        start = np.array([first, rows.offsets[first], 0])
        blocks += [slots + start for slots in _packed(window, shape)]
    return replace(view, pattern=rows), blocks


def _packed(pattern: Pattern, shape: dict[str, int]) -> list[Slots]:
    blocks = schedule(pattern, **shape)
    return [blocks.slots[begin:end] for begin, end in pairwise(blocks.offsets)]


def _draw_blocks(axes: Any, view: HeadView, design: Design | None) -> None:
    if design:
        view, blocks = design_blocks(view, design)
        height, width = (int(design.parameters[f"array_{side}"]) for side in ("rows", "columns"))
    else:
        shape = block_shape(view.pattern.tile_rows)
        blocks = _packed(view.pattern, shape)
        height, width = shape["slots"] * view.pattern.tile_rows, shape["width"]
    down, across = (math.ceil(_MOSAIC / (side + 2)) for side in (height, width))
    mosaic = np.full((down, height + 2, across, width + 2), np.nan)
    shown = np.linspace(0, len(blocks) - 1, min(len(blocks), down * across)).astype(int)
    for place, block in enumerate(shown):
        cells = block_cells(view, blocks[block], height, width)
        mosaic[place // across, :height, place % across, :width] = cells
    image = mosaic.reshape(down * (height + 2), -1)
    style = {"interpolation": "nearest", "aspect": "auto"}
    axes.imshow(np.maximum(image, _FAINTEST), **style, **_probability_style())
    axes.imshow(np.where(image == _IDLE, 0, np.nan), cmap=ListedColormap([_IDLE_GREY]), **style)
    full = view.kept.sum() / max(len(blocks) * height * width, 1)
    title = f"{len(blocks)} blocks of {height} x {width}, {full:.0%} full"
    axes.set_title(f"{design.name}: {title}" if design else title, parse_math=False)
    label = f"{len(shown)} of them, each a load of {height * width:,} multipliers"
    axes.set(xticks=[], yticks=[], xlabel=label, frame_on=False)


def _draw_densities(axes: Any, view: HeadView) -> Any:
    axes.set(title="density of every head", xlabel="head", ylabel="layer")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    axes.plot(view.head, view.layer, "o", color="white", markeredgecolor="red", label="this head")
    return axes.imshow(view.densities, vmin=0, aspect="auto", interpolation="nearest")


def _draw_legend(figure: Figure, marker: Any) -> None:
    colors = {
        "hidden by the mask": "white",
        "kept": _KEPT,
        "dropped": _DROPPED,
        "idle multiplier": _IDLE_GREY,
    }
    patches = [Patch(facecolor=x, edgecolor="0.4", label=label) for label, x in colors.items()]
    figure.legend(handles=[*patches, marker], loc="outside lower center", ncols=5, frameon=False)


def draw_head(view: HeadView, title: str, design: Design | None = None) -> Figure:
    figure = Figure(figsize=(12, 8), layout="constrained")
    axes = figure.subplot_mosaic(
        [["exact", "estimate", "map"], ["pattern", "blocks", "map"]], width_ratios=(3, 3, 2)
    )
    scale = _draw_probabilities(axes["exact"], view.exact, "true attention")
    if view.estimate is None:
        axes["estimate"].set_axis_off()
        axes["estimate"].text(0.5, 0.5, "no estimate to draw", ha="center")
    else:
        _draw_probabilities(axes["estimate"], view.estimate, "estimate")
    _draw_pattern(axes["pattern"], view)
    _draw_blocks(axes["blocks"], view, design)
    figure.colorbar(scale, ax=[axes["estimate"], axes["blocks"]], label="probability", aspect=40)
    densities = _draw_densities(axes["map"], view)
    figure.colorbar(densities, format=PercentFormatter(1), label="scores kept", aspect=40)
    _draw_legend(figure, axes["map"].lines[0])
    figure.suptitle(title, parse_math=False)
    return figure
