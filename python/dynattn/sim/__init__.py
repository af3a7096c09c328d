"""Cycle-level simulation of sparse attention accelerators. See docs/simulator.md."""

from ._design import Design, presets, sweep, unknown_key
from ._energy import EnergyTable
from ._layers import SELECTION_KEYS, Activations, Layer, Mask, library_rule
from ._run import Result, conditions, front, multipliers, simulate
from ._timeline import Timeline

__all__ = [
    "SELECTION_KEYS",
    "Activations",
    "Design",
    "EnergyTable",
    "Layer",
    "Mask",
    "Result",
    "Timeline",
    "conditions",
    "front",
    "library_rule",
    "multipliers",
    "presets",
    "simulate",
    "sweep",
    "unknown_key",
]
