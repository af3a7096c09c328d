"""Makes designs comparable: the same multipliers, clock and buffers, and the same error."""

import math
from collections.abc import Callable, Sequence

from ._design import Design
from ._layers import Layer
from ._run import output_errors

SALO_MULTIPLIERS = 768  # less its global row; its array is a whole tile, and cannot shrink
ERROR_TOLERANCE = 0.02
_SHARED_KEYS = ("clock_mhz", "dram_gb_per_s", "dram_latency", "divide_lanes")
# The key that sets how much a kind of design prunes, and its range from gentle to harsh.
_KNOBS = {
    "dynax": ("threshold_high", 1e-3, 1e3),
    "sanger": ("threshold", 1e-7, 0.5),
    "dsa": ("density", 1.0, 1e-3),
}


def _execution_multipliers(design: Design) -> float:
    sizes = design.parameters
    return sizes.get("arrays", 1) * sizes["array_rows"] * sizes["array_columns"]


def _whole(count: float) -> int:
    return max(1, round(count))


def _resized(design: Design, execute: float, predict: float, window_rows: int) -> dict[str, float]:
    sizes, growth = design.parameters, execute / _execution_multipliers(design)
    changes: dict[str, float] = {}
    if design.kind in ("sanger", "dense"):  # one tall array
        changes["array_rows"] = _whole(sizes["array_rows"] * growth)
    else:
        changes["arrays"] = _whole(sizes["arrays"] * growth)
    if "pairs_per_cycle" in sizes:  # the scheduler must keep up with more arrays
        changes["pairs_per_cycle"] = math.ceil(sizes["pairs_per_cycle"] * max(growth, 1))
    if "query_pruning" in sizes:  # its columns are the head's pruned elements
        changes["predict_rows"] = _whole(predict / sizes["predict_columns"])
    elif "predict_rows" in sizes and not sizes.get("coupled"):
        changes["predict_columns"] = _whole(predict / sizes["predict_rows"])
    band = changes.get("predict_rows", sizes.get("predict_rows", 1))
    return changes | {"window_rows": band * _whole(window_rows / band)}


def equalize_hardware(designs: Sequence[Design]) -> list[Design]:
    """Gives every design the first one's multipliers, clock, window, buffer and DRAM, as nearly as
    its arrays allow. SALO2's array cannot shrink, so beside it all grow to a multiple of its size.
    """
    first = designs[0]
    execute = own = _execution_multipliers(first)
    if any(design.kind == "salo" for design in designs):
        execute = SALO_MULTIPLIERS * math.ceil(own / SALO_MULTIPLIERS)
    predictor = next((x.parameters for x in designs if "predict_rows" in x.parameters), {})
    predict = predictor.get("predict_rows", 0) * predictor.get("predict_columns", 0) * execute / own
    window_rows = _whole(first.parameters["window_rows"] * execute / own)
    shared = {key: first.parameters[key] for key in _SHARED_KEYS}
    equal = []
    for design in designs:
        # The presets' buffers differ by their narrow keys, and hold as many keys as each other.
        buffer_kib = max(x.parameters["buffer_kib"] for x in (first, design))
        changes = shared | _resized(design, execute, predict, window_rows)
        equal.append(design._changed(design.name, changes | {"buffer_kib": buffer_kib}))
    return equal


def _turned(design: Design, setting: float) -> Design:
    key, sizes = _KNOBS[design.kind][0], design.parameters
    changes = {key: setting}
    if design.kind == "dynax":
        ratio = sizes["threshold_low"] / sizes[key] if sizes[key] else 0.1
        changes["threshold_low"] = float(f"{setting * ratio:.4g}")
    return design._changed(design.name, changes)


def _match(design: Design, error_of: Callable[[Design], float], target: float) -> Design:
    """Steps from the design's own setting along secants on logarithmic axes, within a bracket."""
    key, *ends = _KNOBS[design.kind]
    gentle, harsh = map(math.log, ends)
    slope = math.copysign(1, harsh - gentle)
    place = math.log(min(max(design.parameters[key], min(ends)), max(ends)))
    tried: list[tuple[float, float]] = []
    for _ in range(16):
        candidate = _turned(design, float(f"{math.exp(place):.4g}"))
        miss = math.log(max(error_of(candidate), 1e-12) / target)
        if abs(miss) <= ERROR_TOLERANCE:
            return candidate
        gentle, harsh = (gentle, place) if miss > 0 else (place, harsh)
        if tried and (miss - tried[-1][1]) * (place - tried[-1][0]) * slope > 0:
            slope = (miss - tried[-1][1]) / (place - tried[-1][0])
        tried.append((place, miss))
        place -= miss / slope
        if not min(gentle, harsh) < place < max(gentle, harsh):
            place = (gentle + harsh) / 2
    place, miss = min(tried, key=lambda trial: abs(trial[1]))
    if any(miss * other < 0 for _, other in tried):  # the target lies between two of its steps
        return _turned(design, float(f"{math.exp(place):.4g}"))
    raise ValueError(
        f"no {key} gives {design.name} an error of {target:.2%}; "
        f"the nearest is {target * math.exp(miss):.2%}"
    )


def equalize_error(designs: Sequence[Design], layers: Sequence[Layer]) -> list[Design]:
    """Sets each design's threshold so that its output error on `layers` is the same.

    They agree within 2%, or as nearly as whole numbers of keys allow.
    The error to match is that of the first sparse design that has no threshold to turn, such as
    SALO2 or a design with a rule, and otherwise the first design's. Any others that have none are
    left as they are.
    """

    def error_of(design: Design) -> float:
        return output_errors(design, layers)["against_dense"]

    sparse = [design for design in designs if design.kind != "dense" or design.rule]
    turnable = [design for design in sparse if design.kind in _KNOBS and not design.rule]
    anchor = next((design for design in sparse if design not in turnable), None)
    anchor = anchor or next(iter(turnable), None)
    if anchor is None or turnable in ([], [anchor]):
        return list(designs)
    target = max(error_of(anchor), 1e-12)
    return [_match(x, error_of, target) if x in turnable and x != anchor else x for x in designs]
