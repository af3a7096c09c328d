"""Cycle-level simulation of sparse attention accelerators. See docs/simulator.md."""

from ._design import SELECTION_KEYS, Design, presets, sweep, unknown_key
from ._energy import EnergyTable
from ._equalize import equalize_error, equalize_hardware
from ._layers import Activations, Layer, Mask
from ._results import Result, conditions, front, front_measures, multipliers
from ._rules import Rule
from ._run import Run, simulate
from ._timeline import Timeline

__all__ = [
    "SELECTION_KEYS",
    "Activations",
    "Design",
    "EnergyTable",
    "Layer",
    "Mask",
    "Result",
    "Rule",
    "Run",
    "Timeline",
    "conditions",
    "equalize_error",
    "equalize_hardware",
    "front",
    "front_measures",
    "multipliers",
    "presets",
    "simulate",
    "sweep",
    "unknown_key",
]
