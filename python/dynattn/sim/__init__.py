"""Cycle-level simulation of sparse attention accelerators. See docs/simulator.md."""

from .design import Design, presets, sweep
from .energy import EnergyTable
from .layers import Activations, Mask
from .run import front, simulate
from .timeline import Timeline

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
