"""The `cuda` engine on the real CuPy and NVRTC, over a stand-in for the CUDA runtime.

The stand-in would pass for a GPU in every other test, so it has a process of its own. The functions whose names do not
begin with `test` run there.
"""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from importlib import metadata
from typing import Any

import pytest

from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda import device
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.model.stack import Stack
from depthlaw.model.weights import initial_weights
from depthlaw.run.verify import LOSS_TOLERANCE, gap_to_dense
from depthlaw.settings.recipe import Recipe
from tests.helpers import made_up_data, train
from tests.helpers.golden import CASES, golden_hash, golden_units_hash, stored_hashes
from tests.helpers.host.cuda_runtime import Card

STACK, RECIPE, IMAGES = Stack(3, 2, 2), Recipe(batch=4, epochs=2), 6
OnCard = Callable[..., Any]


@cache
def card_and_engine() -> tuple[Card, Engine]:
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # so that NVRTC runs, and the user's cache is left alone
    card = Card()
    card.install()
    device._cards = lambda: 1
    try:
        return card, choose_engine("cuda")[0]
    finally:
        assert not card.faults, card.faults[0]


def checked(work: Callable[..., Any], *arguments: Any) -> Any:
    card, engine = card_and_engine()
    card.faults.clear()
    card.spins = 0
    gc.collect()
    gc.disable()  # memory has to go back to the card without waiting for the collector
    try:
        return work(card, engine, *arguments)
    finally:
        gc.enable()
        assert not card.faults, card.faults[0]


@pytest.fixture(scope="module")
def on_card() -> Iterator[OnCard]:
    """Calls a function with the card, the engine and some arguments, and fails if CUDA was misused."""
    wheels = metadata.packages_distributions().get("cupy")
    if sys.platform != "linux" or not wheels or tuple(map(int, metadata.version(wheels[0]).split(".")[:2])) < (14, 3):
        pytest.skip("the stand-in needs Linux and CuPy 14.3 or later")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda *arguments: process.submit(checked, *arguments).result()


def outcome(engine: Engine, seeds: tuple[int, ...] = (0, 1)) -> tuple[object, ...]:
    trainer, losses = train(engine, STACK, RECIPE, made_up_data(STACK, IMAGES), seeds)
    return losses.tolist(), trainer.predict().tolist(), [each.sha256() for each in trainer.weights()]


def on_cpu(seeds: tuple[int, ...] = (0, 1)) -> tuple[object, ...]:
    return outcome(CpuEngine(), seeds)


def golden(card: Card, engine: Engine, case: str) -> str:
    return (golden_hash if case in CASES else golden_units_hash)(engine, case)


@pytest.mark.parametrize("case", [*CASES, "convnet, muon", "mobile", "resnet"])
def test_golden_hashes(on_card: OnCard, case: str) -> None:
    assert on_card(golden, case) == stored_hashes()[ARITHMETIC][case]


def in_threads(card: Card, engine: Engine, groups: list[tuple[int, ...]]) -> tuple[list[object], int]:
    with ThreadPoolExecutor(len(groups)) as threads:
        return list(threads.map(lambda seeds: outcome(engine, seeds), groups)), card.spins


def test_groups_train_side_by_side_and_no_thread_spins(on_card: OnCard) -> None:
    groups = [(0, 1, 2), (3,), (4, 5), (6,)]
    assert on_card(in_threads, groups) == ([on_cpu(seeds) for seeds in groups], 0)


def memory_in_use(card: Card, engine: Engine) -> tuple[int, int, int]:
    trainer, _ = train(engine, STACK, RECIPE, made_up_data(STACK, IMAGES), (0, 1))
    during = card.used_bytes()
    del trainer
    return during, engine.bytes_needed(STACK, RECIPE, 2, IMAGES), card.used_bytes()


def test_a_group_takes_what_it_says_and_gives_all_back_to_the_card(on_card: OnCard) -> None:
    during, needed, after = on_card(memory_in_use)
    assert during == pytest.approx(needed, abs=4096) and after == 0


def memory_of_groups(card: Card, engine: Engine) -> tuple[int, int, int]:
    """The bytes in use with one group, with a second on the same data, and after both."""
    data = made_up_data(STACK, 4000)
    trainers = [engine.trainer(STACK, RECIPE, data, [initial_weights(STACK, 0)], Progress())]
    one = card.used_bytes()
    trainers.append(engine.trainer(STACK, RECIPE, data, [initial_weights(STACK, 1)], Progress()))
    two = card.used_bytes()
    trainers.clear()
    return one, two, card.used_bytes()


def test_groups_share_one_copy_of_their_data(on_card: OnCard) -> None:
    one, two, after = on_card(memory_of_groups)
    assert 2 * one - two >= made_up_data(STACK, 4000).images.nbytes and after == 0


def running_out(card: Card, engine: Engine, call: str) -> tuple[bool, int, tuple[object, ...]]:
    """Whether a `MemoryError` came, what was left allocated, and the outcome of trying again."""
    card.out_of_memory_in, raised = call, False
    try:
        outcome(engine)
    except MemoryError:
        raised = True
    return raised, card.used_bytes(), outcome(engine)


@pytest.mark.parametrize(
    "call", ["cudaMalloc", "cudaStreamCreateWithPriority", "cuLaunchKernel", "cudaGraphInstantiate", "cudaGraphLaunch"]
)
def test_a_full_card_is_a_memory_error_that_can_be_retried(on_card: OnCard, call: str) -> None:
    assert on_card(running_out, call) == (True, 0, on_cpu())


def against_dense(card: Card, engine: Engine) -> tuple[float, list[str]]:
    return gap_to_dense("cuda"), [name for name in sys.modules if name.endswith("libs.cublas")]


def test_the_check_against_dense_needs_no_cublas(on_card: OnCard) -> None:
    gap, libraries = on_card(against_dense)
    assert 0 < gap < LOSS_TOLERANCE and not libraries
