"""Runs the `depthlaw` command in a process of its own, forked from one that has done the slow imports already."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED = ["depthlaw.cli.app", "depthlaw.api", "depthlaw.report.page", "pandas", "onnx", "torch", __name__]
"""Any of these that is not installed is passed over."""


def _main(words, folder, environment, outputs):
    from depthlaw.__main__ import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = ["depthlaw", *words]
    main()


def run(words, folder):
    """What `subprocess.run` would give."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        child = context.Process(target=_main, args=(words, folder, dict(os.environ), outputs))
        child.start()
        child.join()
        return subprocess.CompletedProcess(words, child.exitcode, *(path.read_text() for path in outputs))
