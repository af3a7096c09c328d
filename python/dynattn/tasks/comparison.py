"""One model run with its own attention and with dynattn, in turn, against the clock."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .. import hf, methods
from .._machine import cpu_name
from .._stats import Stats

Result = TypeVar("Result")
Metrics = dict[str, tuple[float | None, float]]  # dense and sparse, by name
Progress = Callable[[float], None]  # told the fraction done


class Comparison:
    """`passes` is how many times `both` will be called."""

    def __init__(
        self, model: Any, options: dict[str, Any], passes: int, progress: Progress
    ) -> None:
        self.model, self.options = model, options
        self.stats = Stats()
        self._baseline = model.config._attn_implementation
        self._attention_seconds: dict[str, float] = defaultdict(float)
        self._model_seconds: dict[str, float] = defaultdict(float)
        self._progress, self._runs, self._runs_done = progress, 2 * passes, 0
        self._layers = getattr(model.config.get_text_config(), "num_hidden_layers", 1)

    @contextmanager
    def _timing_attention(self, side: str) -> Iterator[None]:
        name = self.model.config._attn_implementation
        if name not in ALL_ATTENTION_FUNCTIONS:  # eager attention has no entry to wrap
            yield
            return
        function, calls = ALL_ATTENTION_FUNCTIONS[name], 0

        def timed(*arguments: Any, **keywords: Any) -> Any:
            nonlocal calls
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            self._attention_seconds[side] += time.perf_counter() - start
            calls += 1
            self._progress((self._runs_done + min(calls / self._layers, 1)) / self._runs)
            return result

        ALL_ATTENTION_FUNCTIONS[name] = timed
        try:
            yield
        finally:
            del ALL_ATTENTION_FUNCTIONS[name]

    def _run(self, side: str, run: Callable[[], Result]) -> Result:
        switch = hf.enable(self.model, **self.options) if side == "sparse" else None
        try:
            with torch.inference_mode(), self._timing_attention(side):
                start = time.perf_counter()
                result = run()
                self._model_seconds[side] += time.perf_counter() - start
        finally:
            hf.disable(self.model)
        if switch:
            self.stats.add(switch.stats)
        self._runs_done += 1
        self._progress(self._runs_done / self._runs)
        return result

    def warm_up(self, run: Callable[[], Any]) -> None:
        """Brings the weights into memory, which the first timed side would otherwise pay for."""
        with torch.inference_mode():
            run()

    def both(self, run: Callable[[], Result]) -> tuple[Result, Result]:
        """The dense and the sparse result. The sides take turns to go first."""
        order = ("dense", "sparse") if self._runs_done % 4 == 0 else ("sparse", "dense")
        results = {side: self._run(side, run) for side in order}
        return results["dense"], results["sparse"]

    def report(self, metrics: Metrics) -> dict[str, Any]:
        rows = metrics | {"sparsity": (0.0, self.stats.sparsity)}
        for name, seconds in (
            ("attention", self._attention_seconds),
            ("model", self._model_seconds),
        ):
            rows[f"{name}_seconds"] = (seconds.get("dense"), seconds["sparse"])
        return {
            "method": self.options.get("method", methods()[0]),
            "options": {name: value for name, value in self.options.items() if name != "method"},
            "dense": {name: pair[0] for name, pair in rows.items()},
            "sparse": {name: pair[1] for name, pair in rows.items()},
            "baseline": self._baseline,
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "cpu": cpu_name(),
            "isa": self.stats.isa,
            "threads": torch.get_num_threads(),
        }
