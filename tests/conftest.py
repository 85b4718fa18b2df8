import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings
from programs import program, unavailable

from handrail.cli import run
from handrail.core.process import prepare_jax

os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".jax_cache")
if version("jax").startswith("0.10."):  # Tests mostly wait for the compiler. A release without these flags would abort.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false")
prepare_jax()
settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=20, help="About how many kills the kill tests share.")


@pytest.fixture
def kills(request):
    """How many kills make that share of `--kills`."""
    return lambda share: max(1, round(share * request.config.getoption("kills")))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("the real runs in ../shared/data are missing")
    return folder


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def handrail_cli(capfd):
    def invoke(*arguments):
        code = run([str(argument) for argument in arguments])
        return (code, *capfd.readouterr())

    return invoke


@pytest.fixture
def refusal(handrail_cli):
    """Runs a command that must be refused, and returns its one line."""

    def invoke(*arguments):
        code, _, error = handrail_cli(*arguments)
        assert code == 2
        assert error.startswith("handrail: error: ")
        assert error.count("\n") == 1
        return error

    return invoke
