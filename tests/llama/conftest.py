"""`make test-llama` and `make test-llama-host` say where the hosts are."""

from functools import cache
from pathlib import Path

import pytest
from tiny_gguf import write_model


def pytest_addoption(parser):
    parser.addoption(
        "--host",
        type=Path,
        action="append",
        required=True,
        help="a folder with llama-server; the first gets every test, and must be of 2026 or later",
    )
    parser.addoption("--sanitized", type=Path, help="a back end that was built with sanitizers")


def pytest_generate_tests(metafunc):
    if "any_host" in metafunc.fixturenames:
        hosts = [folder.resolve() for folder in metafunc.config.option.host]
        metafunc.parametrize("any_host", hosts, ids=lambda folder: folder.parent.name)


@pytest.fixture(scope="session")
def tools(pytestconfig):
    return pytestconfig.option.host[0].resolve()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the path of a tiny model of the named architecture."""

    @cache
    def path_of(architecture, seed=0):
        path = tmp_path_factory.mktemp("model") / f"{architecture}.gguf"
        write_model(path, architecture, seed)
        return path

    return path_of
