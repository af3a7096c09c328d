"""A rule for the simulator: `dynattn sim MODEL --rule "examples/top_p.py:top_p p=0.9"`."""

from typing import Any

import numpy as np


def top_p(scores: Any, p: float = 0.9) -> Any:
    """Keeps each row's fewest keys that hold a share p of its softmax weight."""
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    ranked = -np.sort(-weights)
    needed = ranked.cumsum(-1) - ranked < p * ranked.sum(-1, keepdims=True)
    return weights >= np.where(needed, ranked, np.inf).min(-1, keepdims=True)
