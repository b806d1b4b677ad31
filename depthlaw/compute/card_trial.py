"""Tries a GPU against the CPU before `auto` takes it, so that a slow or wrong card never leaves a user worse off."""

from collections.abc import Sequence

import numpy as np

from depthlaw.compute.estimate import made_up_data, seconds_for
from depthlaw.compute.training import RunGroup, train_epochs
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine, initial_state
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.model.layers import NORM_IMAGES

WRONG_BITS = "a short run on it did not give the CPU's bits. Check the card and its driver"


def gives_the_cpus_bits(card: Engine, group: RunGroup) -> bool:
    """Trains the group's network for two steps on both engines, the second with a short batch, and compares them."""
    network, images = group.network, NORM_IMAGES + 7
    recipe = group.settings.model_copy(update={"epochs": 1, "batch": NORM_IMAGES + 2})
    data = made_up_data(network, images)

    def outcome(engine: Engine) -> tuple[str, list[int]]:
        trainer = engine.trainer(network, recipe, data, [initial_state(network, 0)], Progress())
        is_finite = np.isfinite(list(train_epochs(trainer, network, recipe, [0], images))).all()
        return (trainer.weights()[0].sha256(), trainer.predict().tolist()) if is_finite else ("diverged", [])

    return outcome(card) == outcome(CpuEngine())


def engine_for_work(name: str, arms: Sequence[RunGroup], jobs: int) -> tuple[Engine, str | None]:
    """Returns the engine that is to train these arms, and says why a GPU goes unused, if one does.

    `auto` tries the card on the arm in the middle of the work. Either engine gives the same bits.
    """
    card, no_gpu = choose_engine(name)
    arms = sorted((arm for arm in arms if not arm.on_torch), key=lambda arm: arm.work)
    if name != "auto" or card.name != "cuda" or not arms:
        return card, no_gpu
    cpu, works = CpuEngine(), np.cumsum([arm.work for arm in arms])
    typical = arms[int(np.searchsorted(works, works[-1] / 2))]
    try:
        if not gives_the_cpus_bits(card, typical):
            return cpu, WRONG_BITS
        on_card, on_cpu = (seconds_for(engine, typical, len(arms), jobs) for engine in (card, cpu))
    except MemoryError:
        return cpu, "it has too little free memory"
    except Exception as error:  # CuPy reports a failed compilation or launch through many unrelated types
        return cpu, f"it failed in a short run ({' '.join(str(error).split())[:120]})"
    return (card, None) if on_card < on_cpu else (cpu, "in a few timed steps the CPU was faster")
