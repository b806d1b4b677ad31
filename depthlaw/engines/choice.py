"""Turns `--engine` into an engine."""

from depthlaw.engines.base import Engine
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda.device import NoGpuError, load_cupy
from depthlaw.engines.cuda.engine import CudaEngine
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.model.stack import Stack
from depthlaw.model.weights import ModuleState, Weights, initial_weights


def choose_engine(name: str) -> tuple[Engine, str | None]:
    """The engine, and why it uses no GPU if it could have. An engine asked for by name is never swapped."""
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


def initial_state(stack: Stack, seed: int) -> Weights | ModuleState:
    if stack.model == "stack":
        return initial_weights(stack, seed)
    from depthlaw.engines.pytorch.modules import build_module, module_state

    return ModuleState(module_state(build_module(stack, seed)).tensors, seed)
