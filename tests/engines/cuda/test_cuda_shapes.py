"""The `cuda` engine gives the CPU's bits on each side of the sizes at which its kernels change how they divide work."""

import pytest

from depthlaw.engines.base import Engine
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda.steps import Plan
from depthlaw.engines.layout import Layout
from depthlaw.model.stack import Stack
from depthlaw.settings.recipe import Recipe
from tests.helpers import made_up_data, train
from tests.helpers.engines import make_engine

CASES = {
    "the largest tiled image on the chip": (Stack(32, 3, 16, 3), 2, True),
    "the smallest tiled image off it": (Stack(33, 3, 16), 2, False),
    "the largest planar image on the chip": (Stack(37, 3, 8, residual=True), 2, True),
    "the smallest planar image off it": (Stack(38, 3, 8, residual=True), 2, False),
    "a last slab of 9 tiles and of 1 channel": (Stack(17, 3, 33, 4, 21, residual=True), 3, True),
    "groups and blocks of 9 tiles an image": (Stack(11, 3, 18, 2, pooled=True), 11, True),
    "a last block of 1 image in 16": (Stack(4, 3, 48, residual=True), 49, True),
}


def outcome(engine: Engine, stack: Stack, batch: int) -> tuple[object, ...]:
    trainer, losses = train(engine, stack, Recipe(batch=batch, epochs=1), made_up_data(stack, 2 * batch - 1))
    return trainer.weights()[0].sha256(), losses.tolist(), trainer.predict().tolist()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("engine_name", ["cuda-on-host", "cuda-on-gpu"])
def test_same_bits_as_the_cpu(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, engine_name: str, case: str
) -> None:
    stack, batch, on_chip = CASES[case]
    assert Plan(Layout(stack, True)).on_chip == on_chip
    assert outcome(make_engine(engine_name, request, monkeypatch), stack, batch) == outcome(CpuEngine(), stack, batch)
