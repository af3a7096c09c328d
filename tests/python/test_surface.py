"""Pins the Python names that the manual shows, their parameters, and the commands' flags.

After documenting one, append the lines that the failure prints to surface.txt. A line that is there
must never change.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import types

import typer

import dynattn
from dynattn._binding.native import KEYWORDS
from dynattn._tool.cli import app


def parameters(name, function):
    yield name
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        hidden = p.name == "self" or p.name.startswith("_")
        if not hidden and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
            where = "" if p.kind == p.KEYWORD_ONLY else f" at {place}"
            yield f"{name}: {p.name}{where}{', required' * (p.default is p.empty)}"


def members(name, thing):
    is_alias = isinstance(thing, types.GenericAlias)
    yield from parameters(name, thing) if callable(thing) and not is_alias else [name]
    if is_alias or not inspect.isclass(thing):
        return
    fields = [f.name for f in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    for member in {*vars(thing), *fields}:
        if not member.startswith("_"):
            value = getattr(thing, member, None)
            label = f"{name}.{member}"
            yield from parameters(label, value) if inspect.isroutine(value) else [label]


def surface():
    parts = {m.name for m in pkgutil.iter_modules(dynattn.__path__) if m.name[0] != "_"} - {"lib"}
    for module in [dynattn, *(importlib.import_module(f"dynattn.{part}") for part in parts)]:
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"keyword {name}" for name in KEYWORDS)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"dynattn {name} {flag}" for p in command.params for flag in p.opts)


def code_in(pages):
    """The code blocks and spans of the manual."""
    text = "\n".join(page.read_text() for page in pages)
    return "\n".join(re.findall(r"```python\n.*?```|(?<!`)`[^`\n]+`", text, re.DOTALL))


def is_shown(line, code):
    def has(pattern):
        return re.search(pattern, code) is not None

    if line.startswith("dynattn "):  # --help shows every flag
        return True
    if line.startswith("keyword "):
        return has(rf"\b{line.split()[1]}\b")
    path, _, parameter = line.partition(": ")
    name = path.rpartition(".")[2]
    if not parameter:
        return has(rf"[.`]{name}\b|import .*\b{name}\b")
    is_called = has(rf"\b{name}\(") or (name.islower() and has(rf"`{name}`"))
    word = re.match(r"\w+", parameter)[0]
    return is_called and (parameter.endswith("required") or has(rf"\b{word}=|`{word}`"))


def test_what_the_manual_shows_is_pinned_and_unchanged(root):
    lines, code = set(surface()), code_in([root / "README.md", *root.glob("docs/*.md")])
    pinned = set((root / "tests" / "formats" / "surface.txt").read_text().splitlines())
    assert not pinned - lines, "released names changed"
    missing = sorted(line for line in lines - pinned if is_shown(line, code))
    assert not missing, "\n".join(["not pinned yet:", *missing])
