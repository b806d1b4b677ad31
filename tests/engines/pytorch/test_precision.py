"""cuDNN keeps float32 true while depthlaw trains, whichever of PyTorch's two ways a user's code has set it."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

SCRIPT = """
import torch
from torch.backends import cudnn
import torch.backends.cudnn.rnn
from depthlaw.engines.pytorch.precision import true_fp32

def state():
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.benchmark

for setting in (
    "pass",
    "torch.backends.fp32_precision = 'tf32'",
    "cudnn.conv.fp32_precision = 'ieee'",
    "cudnn.conv.fp32_precision = 'tf32'; cudnn.rnn.fp32_precision = 'ieee'",
    "cudnn.allow_tf32 = False",
):
    exec(setting)
    before = state()
    with true_fp32():
        assert state() == ("ieee", "ieee", True), setting
    assert state() == before, setting
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this PyTorch has only allow_tf32")
def test_a_users_precision_settings_are_overridden_and_then_restored() -> None:
    """It runs in a process of its own, because the settings cannot all be put back as they were."""
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
