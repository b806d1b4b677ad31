import subprocess
import sys

import pytest

from tests.helpers import command
from tests.helpers.engines import EXACT, make_engine
from tests.helpers.host import sixteen_lanes


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the tests that need a GPU if there is none")


@pytest.fixture(scope="session")
def sixteen_lane_module(tmp_path_factory):
    return sixteen_lanes.build(tmp_path_factory.mktemp("sixteen"))


@pytest.fixture(params=EXACT)
def exact_engine(request, monkeypatch):
    """Each engine that promises the same bits, on each path that can run here."""
    return make_engine(request.param, request, monkeypatch)


@pytest.fixture(params=["dense", "dense-on-gpu", *EXACT])
def engine(request, monkeypatch):
    return make_engine(request.param, request, monkeypatch)


@pytest.fixture
def cli(tmp_path):
    """Run the real command in an empty folder. No run may end in a traceback."""

    def run(*args, **options):
        words = list(map(str, args))
        if options:
            result = subprocess.run(
                [sys.executable, "-m", "depthlaw", *words], cwd=tmp_path, capture_output=True, text=True, **options
            )
        else:
            result = command.run(words, tmp_path)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
