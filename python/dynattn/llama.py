"""Loads dynattn into llama.cpp, ik_llama.cpp and the programs that are built on them."""

import ctypes
import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from ._binding.libraries import library_path

__all__ = ["enable", "environment", "library"]

_PRELOAD = {"linux": "LD_PRELOAD", "darwin": "DYLD_INSERT_LIBRARIES"}.get(sys.platform)


def library() -> Path:
    """The back end's file. It stands alone, so it can be copied to a machine without Python."""
    path = library_path("ggml-dynattn")
    if not path.exists():
        raise OSError(f"this build has no llama.cpp back end at {path}; it needs DYNATTN_LLAMA=ON")
    return path


def _settings(tolerance: float | None) -> dict[str, str]:
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise ValueError(f"the tolerance is {tolerance}, but must be from 0 to 1")
    return {} if tolerance is None else {"DYNATTN_TOLERANCE": repr(float(tolerance))}


def _prepend(variables: dict[str, str], name: str, value: str) -> None:
    others = [part for part in variables.get(name, "").split(":") if part not in ("", value)]
    variables[name] = ":".join([value, *others])


def environment(
    base: Mapping[str, str] | None = None, *, tolerance: float | None = None
) -> dict[str, str]:
    """A copy of `base`, or of this process's environment, in which a host will load dynattn.

    Pass it as `env=` to `subprocess`. What `base` already preloads or loads is kept.
    """
    variables = dict(os.environ if base is None else base) | _settings(tolerance)
    path = library()
    other = variables.get("GGML_BACKEND_PATH")
    if not other or Path(other).name == path.name:
        variables["GGML_BACKEND_PATH"] = str(path)
    elif sys.platform != "linux":
        raise ValueError(f"ggml loads only one extra back end, and GGML_BACKEND_PATH names {other}")
    if _PRELOAD and ":" in str(path):
        raise ValueError(f"{path} cannot be preloaded, because its path has a colon")
    if sys.platform == "linux" and re.search(r"\s", str(path)):  # LD_PRELOAD splits at spaces
        _prepend(variables, "LD_LIBRARY_PATH", str(path.parent))
        path = Path(path.name)
    if _PRELOAD:
        _prepend(variables, _PRELOAD, str(path))
    return variables


def enable(*, tolerance: float | None = None) -> None:
    """Makes the llama-cpp-python models that are created from now on use dynattn.

    It also makes `flash_attn=True` the default of `llama_cpp.Llama`, since that is the attention
    which dynattn replaces. The tolerance holds for the whole process, so only the first call can
    set it.
    """
    llama_cpp = import_module("llama_cpp")
    # On Windows a library does not offer the functions of those that it depends on.
    llama = Path(llama_cpp.llama_cpp._lib._name)
    beside = llama.with_name(llama.name.replace("llama", "ggml"))
    ggml = ctypes.CDLL(str(beside if beside.exists() else llama))
    ggml.ggml_backend_reg_by_name.restype = ggml.ggml_backend_load.restype = ctypes.c_void_p
    settings = _settings(tolerance)
    if ggml.ggml_backend_reg_by_name(b"dynattn"):
        if not settings.items() <= os.environ.items():
            raise ValueError("dynattn is already enabled, and its tolerance can no longer change")
    else:
        os.environ.update(settings)
        if not ggml.ggml_backend_reg_by_name(b"CPU"):
            ggml.ggml_backend_load_all_from_path(os.fsencode(llama.parent))
        if not ggml.ggml_backend_load(os.fsencode(library())):
            raise OSError("llama-cpp-python did not load dynattn; the reason is on standard error")
    llama_cpp.Llama.__init__.__kwdefaults__["flash_attn"] = True
