"""The `cuda` engine gives the CPU's bits on each side of the sizes at which its kernels change how they divide work."""

import pytest

from depthlaw.engines.base import Engine
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda import engine
from depthlaw.engines.cuda.device import gpu_shared_bytes
from depthlaw.engines.cuda.program import Program
from depthlaw.engines.layout import Layout
from depthlaw.model.stack import Stack
from depthlaw.settings.sweep import Recipe
from tests.conftest import make_engine
from tests.helpers import made_up_data, train
from tests.host.kernels import SHARED_BYTES

CASES = {
    "the largest image whose norm is in registers": (Stack(16, 3, 16, 3), 2, {"STAGED_TILES": 16}),
    "the smallest that is not": (Stack(17, 3, 16, residual=True), 2, {"HIDDEN_ON_CHIP": 0}),
    "the largest tiled image in shared memory": (Stack(22, 3, 32, residual=True), 2, {"HIDDEN_ON_CHIP": 1}),
    "the smallest tiled image outside it": (Stack(23, 3, 32), 2, {"HIDDEN_ON_CHIP": 0, "FIRST_ON_CHIP": 0}),
    "a planar image in shared memory": (Stack(43, 3, 8, residual=True), 2, {"HIDDEN_ON_CHIP": 1, "GRADIENT_STAGED": 0}),
    "the smallest planar image outside it": (Stack(44, 3, 8, residual=True), 2, {"HIDDEN_ON_CHIP": 0}),
    "the largest staged planar gradient": (Stack(43, 3, 4, 3), 2, {"GRADIENT_STAGED": 1}),
    "a last slab of 9 tiles and of 1 channel": (Stack(17, 3, 33, 4, 21, residual=True), 3, {"STAGED_TILES": 0}),
    "groups and blocks of 9 tiles an image": (Stack(11, 3, 18, 2, pooled=True), 11, {"BLOCK_IMAGES": 1}),
    "a last block of 1 image in 16": (Stack(4, 3, 48, residual=True), 49, {"BLOCK_IMAGES": 16}),
    "a team with no image left": (Stack(7, 3, 61, residual=True), 19, {"BLOCK_IMAGES": 4, "STAGED_TILES": 16}),
}
"""Each case's stack and batch, and the constants of its source on an H100 that make it that case."""


def outcome(engine: Engine, stack: Stack, batch: int) -> tuple[object, ...]:
    trainer, losses = train(engine, stack, Recipe(batch=batch, epochs=1), made_up_data(stack, 2 * batch - 1))
    return trainer.weights()[0].sha256(), losses.tolist(), trainer.predict().tolist()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("card", SHARED_BYTES)
@pytest.mark.parametrize("engine_name", ["cuda-on-host", "cuda-on-gpu"])
def test_same_bits_as_the_cpu(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, engine_name: str, card: str, case: str
) -> None:
    """A card with less shared memory divides the work in another way, which any larger card can also run."""
    stack, batch, constants = CASES[case]
    assert constants.items() <= Program(Layout(stack, True), SHARED_BYTES["sm_90"]).constants.items()
    monkeypatch.setattr(engine, "gpu_shared_bytes", lambda cupy: min(SHARED_BYTES[card], gpu_shared_bytes(cupy)))
    assert outcome(make_engine(engine_name, request, monkeypatch), stack, batch) == outcome(CpuEngine(), stack, batch)
