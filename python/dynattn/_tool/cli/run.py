"""`dynattn run`."""

import mmap
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ... import llama

# Everything from the first word that is not one of our options belongs to the command.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def _has_ggml_linked_in(program: str) -> bool:
    """Only ggml's own code holds its table of operators' names."""
    with (
        suppress(OSError, ValueError),
        Path(program).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return contents.find(b"\0FLASH_ATTN_EXT\0") >= 0
    return False


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="A host's program, and its own arguments."),
    ],
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="The relative error allowed in each row of attention's output. Higher is faster, "
            "and 0 is exact.",
            show_default="the library's",
        ),
    ] = None,
    log: Annotated[
        bool, typer.Option("--log", help="Report what was skipped when the host closes a model.")
    ] = False,
) -> None:
    """Run a program of llama.cpp, ik_llama.cpp or Ollama with dynattn's attention.

    For example: dynattn run llama-server -m model.gguf

    One line on standard error says when dynattn starts to serve, or why it cannot.
    """
    program = shutil.which(words[0])
    if program is None:
        raise ValueError(
            f"{words[0]} is not a program on the PATH. Give its path, or install llama.cpp, for "
            "example with: conda install -c conda-forge llama.cpp"
        )
    variables = llama.environment(tolerance=tolerance) | ({"DYNATTN_LOG": "1"} if log else {})
    if Path(program).stem == "ollama":
        variables.setdefault("OLLAMA_FLASH_ATTENTION", "1")
    elif _has_ggml_linked_in(program):
        raise ValueError(
            f"{words[0]} has ggml linked in, where dynattn cannot reach it. Use a build with "
            "shared libraries (cmake -DBUILD_SHARED_LIBS=ON)"
        )
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # the host gets Ctrl-C too, and decides
        signal.set_wakeup_fd(-1)
        raise typer.Exit(subprocess.call([program, *words[1:]], env=variables))
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by what it becomes
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(program, words, variables)
