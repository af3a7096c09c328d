"""Says how to install what a feature lacks."""

from importlib.util import find_spec


def require_torch_extra(*packages: str) -> None:
    """By default, both torch and Transformers."""
    for package in packages or ("torch", "transformers"):
        if find_spec(package) is None:
            raise ModuleNotFoundError(
                f"this needs {package}; install it with: pip install 'dynattn[torch]'", name=package
            )
