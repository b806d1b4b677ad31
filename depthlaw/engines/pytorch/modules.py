"""Each kind of model as a `torch.nn.Module` from [image, inputs, grid, grid] to logits."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.engines.pytorch.resnet import ResNet
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.schedule import HEAD, KERNELS, OTHERS
from depthlaw.model.stack import Stack
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.resnet import Architecture
from depthlaw.settings.sweep import Recipe


class StackModule(nn.Module):
    """The stack, with its parameters in the shapes and the order of `Weights.arrays()`."""

    def __init__(self, stack: Stack, weights: Weights, learned: bool = True) -> None:
        super().__init__()
        self.stack, self.learned = stack, learned
        self.arrays = nn.ParameterList(torch.tensor(array) for array in weights.arrays())

    def forward(self, h: Tensor) -> Tensor:
        stack, (*layers, head, head_bias) = self.stack, self.arrays
        shape, size = (stack.channels, stack.grid, stack.grid), stack.kernel
        for at in range(stack.depth):
            kernel, gain, bias = layers[3 * at : 3 * at + 3]
            taps = kernel[:-1] - (kernel[-1] if self.learned else kernel[-1].detach())
            taps = taps.view(-1, stack.channels, size, size).transpose(0, 1)
            z = functional.conv2d(h, taps, padding=stack.radius, dilation=stack.dilation)
            y = functional.layer_norm(z, shape, gain.view(shape), bias.view(shape))
            h = (y + h if stack.residual and at else y).relu()
        return (h.mean(dim=(2, 3)) if stack.pooled else h.flatten(1)) @ head + head_bias


@contextmanager
def users_code(code: ModelCode | None, doing: str) -> Iterator[None]:
    """Turns what a user's model raises into a short error with its own message and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, torch.cuda.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise MemoryError from None
        if code is None or isinstance(error, DepthlawError | MemoryError):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == code.path]
        place, said = f" at line {lines[-1]}" if lines else "", " ".join(str(error).split())[:400]
        raise DepthlawError(f"{code.label} failed {doing}{place}, with {type(error).__name__}: {said}") from error


@cache
def _function(code: ModelCode) -> Callable[..., object]:
    module = ModuleType(f"depthlaw_model_{code.sha256[:12]}")
    module.__file__, sys.modules[module.__name__] = code.path, module  # dataclasses look their module up
    # An earlier model in this process may have imported an older version of a file, or another file of that name.
    for name, _ in code.imports:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    folder = str(Path(code.path).parent)
    sys.path.insert(0, folder)
    try:
        with users_code(code, "on import"):
            exec(compile(code.source, code.path, "exec", dont_inherit=True), module.__dict__)
    finally:
        # The folder stays for imports within functions, and goes last so that it hides no library.
        sys.path[:] = [*(each for each in sys.path if each != folder), folder]
    if not callable(function := getattr(module, code.function, None)):
        raise DepthlawError(f"{code.path} has no function named {code.function}. Give --model FILE.py:FUNCTION.")
    return function


def where(stack: Stack) -> str:
    return f"at grid {stack.grid} and depth {stack.depth}"


def build_module(stack: Stack, seed: int) -> nn.Module:
    """Any model but the stack, with fresh weights. Leaves the global random generators as they were."""
    with RandomStream(0).active():
        function = _function(stack.code) if stack.code else None
    with RandomStream(seed).active():
        if stack.model in ("resnet", "plain"):
            sizes = {"base_width": stack.channels, "classes": stack.classes, "inputs": stack.inputs, "side": stack.grid}
            options = {"plain": stack.model == "plain", "zero_init": False}
            return ResNet(Architecture.named(20, layers=[stack.depth], **sizes, **options))
        if function is None:
            raise DepthlawError(f"this model is built by {stack.model}. Name that file with --model FILE.py:FUNCTION.")
        with users_code(stack.code, where(stack)):
            module = function(stack.grid, stack.depth, stack.channels, stack.inputs, stack.classes)
            if not isinstance(module, nn.Module):
                raise DepthlawError(f"{stack.model} returned {type(module).__name__}. Return a torch.nn.Module.")
            # Lazy layers take their shapes, and their weights, from a first batch.
            with torch.no_grad():
                module.float().eval()(torch.zeros(2, stack.inputs, stack.grid, stack.grid))
            return module.train()


def logits_of(module: nn.Module, images: Tensor) -> Tensor:
    """Runs a lone image twice over, since `.squeeze()` would drop its axis and BatchNorm cannot use one value."""
    return module(images.repeat(2, 1, 1, 1))[:1] if images.shape[0] == 1 else module(images)


def head_of(module: nn.Module) -> nn.Parameter | None:
    """The weights of the last layer that has a matrix or a kernel."""
    return next((each for each in reversed(list(module.parameters())) if each.dim() > 1), None)


def module_state(module: nn.Module) -> ModuleState:
    return ModuleState(
        {name: each.detach().cpu().contiguous().numpy().copy() for name, each in module.state_dict().items()}
    )


def module_with(stack: Stack, state: Weights | ModuleState, learned: bool = True) -> nn.Module:
    if isinstance(state, Weights):
        return StackModule(stack, state, learned)
    module = build_module(stack, 0)
    module.load_state_dict({name: torch.tensor(array) for name, array in state.tensors.items()})
    return module


def module_to_train(stack: Stack, recipe: Recipe, state: Weights | ModuleState) -> nn.Module:
    module = module_with(stack, state, recipe.outside == "learned")
    return module.to(memory_format=torch.channels_last) if isinstance(module, ResNet) else module  # type: ignore[call-overload]


def weights_of(module: nn.Module) -> Weights | ModuleState:
    state = module_state(module)
    return Weights.from_arrays(list(state.tensors.values())) if isinstance(module, StackModule) else state


def parameter_groups(module: nn.Module) -> list[list[nn.Parameter]]:
    """The parameters in each group of `schedule.epoch_rates`, in the order of those."""
    parameters, head = list(module.parameters()), head_of(module)
    kernels = parameters[:-2:3] if isinstance(module, StackModule) else [each for each in parameters if each.dim() > 1]
    kinds = dict.fromkeys(parameters, OTHERS) | dict.fromkeys(kernels, KERNELS) | ({} if head is None else {head: HEAD})
    return [[each for each in parameters if kinds[each] == kind] for kind in (KERNELS, HEAD, OTHERS)]
