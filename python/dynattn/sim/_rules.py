"""Rules that choose a pattern in place of a design's own: a function, a method or a profile."""

from __future__ import annotations

import ast
import inspect
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._binding import Pattern, select
from .._formats.profiles import read_profile

OPERANDS = ("scores", "q", "k", "v")


@dataclass(frozen=True)
class Head:
    """What a rule sees. q, k and v are float32, `[length, size]`."""

    q: Any
    k: Any
    v: Any
    scale: float
    causal: bool
    layer: str
    number: int  # in its layer

    def visible(self) -> Any:
        rows, keys = len(self.q), len(self.k)
        return np.tri(rows, keys, keys - rows if self.causal else keys, dtype=bool)

    def scores(self) -> Any:
        return np.where(self.visible(), self.q @ self.k.T * np.float32(self.scale), -np.inf)

    def select(self, **options: Any) -> Pattern:
        q, k, v = (x[None, None] for x in (self.q, self.k, self.v))
        return select(
            q, k, v, scale=self.scale, is_causal=self.causal, alignment="bottom_right", **options
        )


@dataclass(frozen=True, eq=False)
class Rule:
    """Chooses the scores that a design executes. Hand it to `Design.with_rule`."""

    name: str
    choose: Callable[[Head], Pattern] = field(repr=False)
    file: Path | None = None  # that it was read from
    model: str | None = None  # that a profile was tuned for

    @staticmethod
    def from_function(function: Callable[..., Any], **settings: Any) -> Rule:
        """`function` is called for each head, and returns `[rows, keys]` booleans: true keeps.

        Its parameters say what it is given: `scores`, which is `[rows, keys]`, scaled, and minus
        infinity where a key is hidden; or any of `q`, `k` and `v`, each `[length, size]`.
        `settings` go to its other parameters. Hidden keys are dropped whatever it returns.
        """
        name = _title(getattr(function, "__name__", "rule"), settings)
        signature = inspect.signature(function)
        wanted = [x for x in OPERANDS if x in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(wanted), **settings)
        except TypeError as error:
            raise ValueError(f"{name} takes {', '.join(OPERANDS)} and settings: {error}") from None

        def choose(head: Head) -> Pattern:
            given = {x: head.scores() if x == "scores" else getattr(head, x).copy() for x in wanted}
            mask, visible = np.asarray(function(**given, **settings)), head.visible()
            if mask.dtype != bool or mask.shape != visible.shape:
                raise ValueError(
                    f"{name} must return booleans of shape {visible.shape}, "
                    f"not {mask.dtype} of shape {mask.shape}"
                )
            return Pattern.from_mask(mask & visible)

        return Rule(name, choose)

    @staticmethod
    def from_method(method: str, **options: Any) -> Rule:
        """One of `dynattn.methods()`, with its options."""
        zeros = np.zeros((1, 1), np.float32)
        try:
            Head(zeros, zeros, zeros, 1.0, False, "", 0).select(method=method, **options)
        except TypeError as error:
            raise ValueError(f"{method}: {error}") from None
        return Rule(_title(method, options), lambda head: head.select(method=method, **options))

    @staticmethod
    def from_profile(path: str | Path) -> Rule:
        """A file from `dynattn tune`. The layers that it meets must have their model's names."""
        profile = read_profile(path := Path(path))

        def choose(head: Head) -> Pattern:
            # A model with a task's head has the same layers under a prefix.
            owners = (x for x in profile.head_factors if f".{head.layer}".endswith(f".{x}"))
            factors = profile.head_factors.get(max(owners, key=len, default=""), [])
            if head.number >= len(factors):
                raise ValueError(
                    f"{path} was made for {profile.model}, and has no head {head.number} in a "
                    f"layer named {head.layer!r}"
                )
            return head.select(**profile.options | {"head_factors": [factors[head.number]]})

        return Rule(path.name, choose, path, profile.model)

    @staticmethod
    def parse(text: str) -> Rule:
        """`FILE.py:FUNCTION`, a method or `PROFILE.json`. The first two may be followed by
        settings, as in `rules.py:top_p p=0.9` or `xm n=16 thresholds=1.5,0.2`."""
        words, settings = text.split(" "), dict[str, Any]()
        while len(words) > 1 and ("=" in words[-1] or not words[-1]):
            key, _, value = words.pop().partition("=")
            if key in settings:
                raise ValueError(f"the rule {text!r} gives {key} twice")
            settings = ({key: _literal(value)} if key else {}) | settings
        source = " ".join(words)
        file, _, name = source.rpartition(":")
        if file.endswith(".py"):
            rule = Rule.from_function(_function_in(Path(file), name), **settings)
            return Rule(rule.name, rule.choose, Path(file))
        if source.endswith(".py"):
            raise ValueError(f"name the function too, as in {source}:top_p")
        if not source.endswith(".json"):
            return Rule.from_method(source, **settings)
        if settings:
            raise ValueError(f"the profile {source} fixes every setting")
        return Rule.from_profile(source)


def _title(name: str, settings: Mapping[str, Any]) -> str:
    return " ".join([name, *(f"{key}={value}".replace(" ", "") for key, value in settings.items())])


def _literal(text: str) -> Any:
    """A Python value, or else the word itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _function_in(path: Path, name: str) -> Any:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    function = runpy.run_path(str(path)).get(name)
    if not callable(function):
        raise ValueError(f"{path} has no function {name!r}")
    return function
