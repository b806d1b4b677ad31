"""Keeps the libraries that depthlaw uses from reporting to their makers."""

import os

OPT_OUTS = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
"""The switches of ONNX Runtime and of the Hugging Face Hub's client and downloader. Each is read once, on import."""


def turn_off_telemetry() -> None:
    """Sets each switch that the user has not set. Child processes inherit them."""
    os.environ.update({name: value for name, value in OPT_OUTS.items() if not os.environ.get(name)})
