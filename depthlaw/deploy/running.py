"""Turns any kind of model into a function from images to logits."""

from pathlib import Path

from depthlaw.deploy.card import Model
from depthlaw.deploy.examples import Function
from depthlaw.deploy.onnx_files import OnnxModel, as_onnx
from depthlaw.errors import require_torch
from depthlaw.model.weights import Weights


def as_function(model: Model | OnnxModel, threads: int = 0) -> Function:
    """ONNX Runtime takes all the cores that this process may use, unless it is given a number of threads."""
    if isinstance(model, OnnxModel):
        return model
    if isinstance(model.state, Weights):
        return OnnxModel(as_onnx(model), Path("the model"), threads)
    require_torch("this model")
    from depthlaw.deploy import torch_modules

    return torch_modules.as_function(torch_modules.Classifier(model), model.code)
