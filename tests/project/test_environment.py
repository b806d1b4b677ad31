"""What `make` installs, with stand-ins for nvidia-smi and pip."""

import subprocess
import sys

import pytest

from scripts import environment


@pytest.fixture
def card(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def plug_in(driver, capabilities):
        banner = (
            f"echo '| NVIDIA-SMI 580.65   Driver Version: 580.65   CUDA Version: {driver} |'" if driver else "exit 9"
        )
        (tmp_path / "nvidia-smi").write_text(
            f"#!/bin/sh\nif [ $# = 0 ]; then {banner}; else printf '{capabilities}\\n'; fi\n"
        )
        (tmp_path / "nvidia-smi").chmod(0o755)

    plug_in(None, "")
    return plug_in


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """A .venv whose Python notes each call, and fails those that hold a word of the file `failing`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / "failing").write_text("")
    (tmp_path / ".venv/bin/python").write_text('#!/bin/sh\necho "$*" >> calls\n! echo "$*" | grep -qf failing\n')
    (tmp_path / ".venv/bin/python").chmod(0o755)
    return lambda: [
        line.removeprefix("-m pip ").replace(" --quiet", "").replace(" --editable", "")
        for line in (tmp_path / "calls").read_text().splitlines()
        if line.startswith(("-m pip install", "-m pip uninstall"))
    ]


@pytest.mark.parametrize(
    ("driver", "capabilities", "line"),
    [
        ("13.0", "9.0", ".[cuda13,resnet] torch>=2.11"),
        ("13.0", "12.0", ".[cuda13,resnet] torch>=2.11"),
        ("12.4", "8.6", ".[cuda12,resnet] torch>=2.8,<2.11"),
        ("13.0", r"8.0\n7.0", ".[cuda12,resnet] torch>=2.8,<2.11"),
        ("13.0", "6.0", ".[cuda12,resnet] torch>=2.5,<2.8"),
        ("11.8", "7.5", ".[nvrtc,resnet]"),
        (None, "", ".[nvrtc,resnet]"),
    ],
)
def test_one_resolve_fits_the_driver_and_the_oldest_card(card, pip, driver, capabilities, line):
    card(driver, capabilities)
    for _ in range(2):
        environment.install({"resnet", "gpu", "nvrtc"})
    assert pip() == [f"install {line}"]


def test_a_later_target_resolves_with_the_earlier_ones_and_keeps_one_cupy(card, pip, tmp_path):
    card("12.8", "9.0")
    (tmp_path / ".venv/lib/python3/site-packages/cupy_cuda13x-14.dist-info").mkdir(parents=True)
    environment.install({"gpu"})
    environment.install({"resnet"})
    assert pip()[0] == "uninstall --yes cupy_cuda13x" and pip()[-1] == "install .[cuda12,resnet] torch>=2.8,<2.11"


def test_no_tensorflow_wheel_loses_only_that_extra_and_a_failed_install_is_tried_again(card, pip, tmp_path):
    (tmp_path / "failing").write_text("pip install\ntensorflow\n")
    with pytest.raises(SystemExit, match="pip failed"):
        environment.install({"tensorflow", "cluster"})
    (tmp_path / "failing").write_text("tensorflow\n")
    environment.install({"tensorflow", "cluster"})
    assert pip() == ["install .[cluster]"] * 2


def test_a_venv_that_a_failure_left_is_made_anew_and_one_in_use_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (theirs := next(tmp_path.glob(".venv/lib/*/site-packages")) / "numpy-2.dist-info").mkdir()
    with pytest.raises(SystemExit, match="rename it"):
        environment.make_venv()
    theirs.rmdir()
    environment.make_venv()
    assert environment.output(environment.PYTHON, "-m", "pip", "--version")[0]


@pytest.mark.parametrize(
    ("prelude", "cure"),
    [("sys.version_info = (3, 9)", "PYTHON=python3.11"), ("sysconfig.get_path = lambda name: 'x'", "python3-dev")],
)
def test_an_unfit_python_is_named_before_anything_is_made(tmp_path, monkeypatch, prelude, cure):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(environment, "PROBE", f"import sys, sysconfig; {prelude}\n{environment.PROBE}")
    with pytest.raises(SystemExit, match=cure):
        environment.make_venv()
    assert not list(tmp_path.iterdir())
