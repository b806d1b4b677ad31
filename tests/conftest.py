import subprocess
import sys

import pytest


@pytest.fixture
def cli(tmp_path):
    """Run the real command in an empty folder. No run may end in a traceback."""

    def run(*args, **options):
        command = [sys.executable, "-m", "depthlaw", *map(str, args)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
