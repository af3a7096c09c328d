"""Cycle-level simulation of sparse attention accelerators. See docs/simulator.md."""

from ._design import Design, presets, sweep
from ._energy import EnergyTable
from ._layers import Activations, Mask
from ._run import front, simulate
from ._timeline import Timeline

__all__ = [
    "Activations",
    "Design",
    "EnergyTable",
    "Mask",
    "Timeline",
    "front",
    "presets",
    "simulate",
    "sweep",
]
