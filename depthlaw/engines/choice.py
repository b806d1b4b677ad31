"""Turns `--engine` into an engine."""

from depthlaw.engines.base import Engine, unimplemented
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda.device import NoGpuError, load_cupy
from depthlaw.engines.cuda.engine import CudaEngine
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError, require_extra, require_torch
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.module_network import ModuleNetwork
from depthlaw.model.network import Network
from depthlaw.model.pretrained import named_architecture
from depthlaw.model.weights import ModuleState, Weights, initial_weights
from depthlaw.settings.recipe import Recipe


def choose_engine(name: str) -> tuple[Engine, str | None]:
    """Returns the engine, and the reason if it looked for a GPU in vain. An engine that is named is never swapped."""
    if name == "torch":
        require_torch("the torch engine")
        from depthlaw.engines.pytorch.engine import TorchEngine

        return TorchEngine(), None
    if name == "cpu":
        return CpuEngine(), None
    try:
        cupy = load_cupy()
        return (DenseEngine(cupy) if name == "dense" else CudaEngine(cupy)), None
    except NoGpuError as reason:
        if name == "cuda":
            raise DepthlawError(f"engine cuda cannot run here: {reason}. --engine cpu gives the same bits.") from reason
        return (DenseEngine() if name == "dense" else CpuEngine()), str(reason)


def engine_name_for(recipe: Recipe, name: str) -> str:
    """Names the engine that trains a recipe when `name` is asked for. It stays `auto` for `cuda` and `cpu`.

    `auto` turns to PyTorch only for what those two lack, so that a study's identity is the same on any machine.
    """
    return "torch" if name == "auto" and unimplemented(recipe, CpuEngine.implements) else name


def inexact_engine(recipe: Recipe, name: str) -> str | None:
    """Names the engine that trains a recipe when `name` is asked for, unless that one is bit-exact."""
    return chosen if (chosen := engine_name_for(recipe, name)) in ("dense", "torch") else None


def require_hub(model: str) -> None:
    require_extra("resnet", f"--model {model}", "torch", "huggingface_hub")


def pretrained_identity(model: str) -> tuple[str, str | None]:
    """Returns the hash and the commit of a pretrained model's weights, which are downloaded if its name is good."""
    named_architecture(model)
    require_hub(model)
    from depthlaw.engines.pytorch.hub import weights_identity

    return weights_identity(model)


def initial_state(network: Network, seed: int) -> Weights | ModuleState:
    """Returns the weights from which the run of this seed starts, on any engine."""
    if isinstance(network, LayeredNetwork):
        return initial_weights(network, seed)
    if not isinstance(network, ModuleNetwork):
        require_hub(network.model)
        return ModuleState({}, seed)  # the blocks are given, and the head's fit has one optimum from any start
    from depthlaw.engines.pytorch.modules import build_module, module_state

    return ModuleState(module_state(build_module(network, seed)).tensors, seed)
