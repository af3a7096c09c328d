"""The designs and rules that `sim`, `show` and `eval` are given."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ...sim import SELECTION_KEYS, Design, Rule, sweep, unknown_key

Values = dict[str, list[float]]

DEFAULT_DESIGN = "dynax-s"
DESIGN_HELP = (
    "An accelerator: dynax-s, dynax-l, dynax-ecp5, dynax-tiny, nm, sanger, salo2, dsa, "
    "dsa-coupled, dense, or a TOML file."
)
RULE_HELP = (
    "A rule for the accelerator to execute: FILE.py:FUNCTION, a method, or a profile's .json. "
    'Settings may follow, as in "rules.py:top_p p=0.9".'
)
Designs = Annotated[
    list[str] | None, typer.Option("--design", help=f"{DESIGN_HELP} Repeat it to compare.")
]
Rules = Annotated[
    list[str] | None,
    typer.Option("--rule", help=f"{RULE_HELP} Each adds a result, on the first design."),
]


def parse_values(flag: str, settings: list[str]) -> Values:
    words = {"true": "1", "false": "0"}
    values: Values = {}
    for setting in settings:
        key, _, text = (part.strip() for part in setting.partition("="))
        if key in values:
            raise ValueError(f"{flag} gives {key} twice")
        try:
            values[key] = [float(words.get(item.lower(), item)) for item in text.split(",")]
        except ValueError:
            raise ValueError(
                f"{flag} {setting} must be a key and numbers, as in arrays=8"
            ) from None
        if flag == "--set" and len(values[key]) > 1:
            raise ValueError(f"--set {setting} has several values; --sweep takes those")
    return values


def choose_designs(names: list[str], fixed: Values, swept: Values, has_mask: bool) -> list[Design]:
    """Each key goes to every design that has it."""
    bases = [Design.load(name) for name in names or [DEFAULT_DESIGN]]
    for key in [*fixed, *swept]:
        if not any(key in base.parameters for base in bases):
            raise ValueError(unknown_key(key, bases))
        if key in fixed and key in swept:
            raise ValueError(f"{key} is in both --set and --sweep")
        if has_mask and key in SELECTION_KEYS:
            raise ValueError(f"{key} chooses a pattern, so it would do nothing to --mask")
    return [
        design
        for base in bases
        for design in sweep(
            base,
            {key: values for key, values in swept.items() if key in base.parameters},
            **{key: value for key, (value,) in fixed.items() if key in base.parameters},
        )
    ]


def rule_of(options: dict[str, Any]) -> Rule | None:
    """The rule that --method, --profile and their companions describe, if any was given."""
    others = {name: value for name, value in options.items() if name != "profile"}
    if "profile" in options and others:
        raise ValueError(f"{min(others)} cannot be set beside a profile, which fixes it")
    if "profile" in options:
        return Rule.from_profile(options["profile"])
    if "predictors" in options:
        raise ValueError("no simulated design runs trained predictors")
    return Rule.from_method(others.pop("method", "tile"), **others) if others else None


def check_profiles(rules: Iterable[Rule], model: str) -> None:
    """A capture holds no weights to compare, so the models' names must agree."""
    for rule in rules:
        if rule.model and Path(rule.model).name.lower() != Path(model).name.lower():
            raise ValueError(f"{rule.file} was made for {rule.model}, not for {model}")


def files_of(names: Iterable[str | None], rules: Sequence[Rule]) -> list[Path]:
    """Those that designs, energy tables and rules were read from."""
    named = [Path(name) for name in names if name and Path(name).is_file()]
    return named + [rule.file for rule in rules if rule.file]


def designs_to_score(
    names: list[str], texts: list[str], options: dict[str, Any], model: str, resumes: bool
) -> list[Design]:
    """For `eval`: none without --design or --rule, and else the designs and then the rules."""
    if not (names or texts):
        return []
    if resumes:
        raise ValueError("--resume cannot be combined with --design or --rule")
    rules = [rule for rule in [*map(Rule.parse, texts), rule_of(options)] if rule]
    check_profiles(rules, model)
    designs = choose_designs(names, {}, {}, False)
    return designs + [designs[0].with_rule(rule) for rule in rules]
