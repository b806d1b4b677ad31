"""The `torch` engine, which trains any `torch.nn.Module` with a sweep's recipe, on a CPU or a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from depthlaw.data.grids import MOST_HELD_BYTES, GridData
from depthlaw.engines.base import Progress, Trainer
from depthlaw.engines.pytorch.devices import choose_device, device_name, one_thread
from depthlaw.engines.pytorch.features import pass_batch
from depthlaw.engines.pytorch.grid_inputs import GridInputs
from depthlaw.engines.pytorch.measure import find_draws
from depthlaw.engines.pytorch.modules import module_to_train, users_code, weights_of, where
from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.engines.pytorch.trainer import Guard, Method, ModuleTrainer, Phase, classify
from depthlaw.model.network import Network
from depthlaw.model.pretrained import PretrainedNetwork
from depthlaw.model.schedule import GROUPS, KERNELS, batch_sizes
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.recipe import ENGINE_SETTINGS
from depthlaw.settings.sweep import Recipe
from depthlaw.support import machine

PREDICT_BATCH = 256
PREDICT_PIXELS = 1 << 20
"""Large images are predicted in smaller batches, which have about this many pixels."""


class TorchEngine:
    name = "torch"
    implements = ENGINE_SETTINGS

    def __init__(self, device: str = "auto") -> None:
        self.device = choose_device(device)
        torch.get_num_threads()  # fixes this thread's count now, so that it cannot later take over a run's 1

    def hardware(self) -> str:
        return device_name(self.device)

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def workers(self, jobs: int) -> int:
        return jobs if self.device.type == "cpu" else 1

    def most_runs(self) -> int:
        return 1

    def free_bytes(self) -> int:
        return machine.free_bytes() if self.device.type == "cpu" else torch.cuda.mem_get_info(self.device)[0]

    def bytes_needed(self, network: Network, recipe: Recipe, runs: int, images: int) -> int:
        """Guesses the memory, taking the module's layers to be about as large as the stack's."""
        if isinstance(network, PretrainedNetwork):
            whole = network.whole()
            in_the_pass = 4 * whole.hidden * pass_batch(self.device, network.grid) + 2 * whole.values
            features = images * (whole.features_so_far + 4 * network.features) if self.device.type == "cpu" else 0
            return 4 * (in_the_pass + features)
        activations = 6 * network.activations * min(recipe.batch, images)
        held = min(4 * images * network.inputs * network.grid**2, MOST_HELD_BYTES)
        return 4 * (activations + 6 * runs * network.values) + held

    def trainer(
        self,
        network: Network,
        recipe: Recipe,
        data: GridData,
        initial: Sequence[Weights | ModuleState],
        progress: Progress,
    ) -> Trainer:
        if isinstance(network, PretrainedNetwork):
            from depthlaw.engines.pytorch.frozen import FrozenTrainer  # which needs the Hub's client

            return FrozenTrainer(self.device, network, recipe, data, progress)
        (state,) = initial  # since `most_runs` is 1
        return TorchTrainer(self.device, network, recipe, data, state, progress)


class TorchTrainer:
    """Gives a `ModuleTrainer` the methods of every engine's `Trainer`. On a CPU the run keeps to one core."""

    def __init__(
        self,
        device: torch.device,
        network: Network,
        recipe: Recipe,
        data: GridData,
        initial: Weights | ModuleState,
        progress: Progress,
    ) -> None:
        self.recipe, self.grid, self.progress, self.steps = recipe, network.grid, progress, 0
        method = Method(recipe.optimizer, recipe.weight_decay, recipe.label_smoothing)
        guard = _guard(network, initial, device)
        log_shares = data.log_shares(network.classes) if recipe.balance else None
        with one_thread(), users_code(network.code, where(network)):
            self.inputs = GridInputs(data, device)
            module = module_to_train(network, recipe, initial).to(device)
            self.trainer = ModuleTrainer(module, method, self.inputs, data.labels, guard=guard, log_shares=log_shares)

    def epoch(self, orders: np.ndarray, rates: np.ndarray, moves: np.ndarray | None = None) -> np.ndarray:
        # `rates` has Adam's first bias correction in it, which AdamW would make a second time.
        corrections = np.array([[1 - 0.9 ** (self.steps + step + 1)] * GROUPS for step in range(len(rates))])
        if self.recipe.optimizer == "muon":
            corrections[:, KERNELS] = 1
        (order,), learning_rates = orders, (rates[..., 0] * corrections).tolist()
        draws = None if moves is None else torch.from_numpy(moves[0])
        self.steps += len(rates)
        with one_thread():
            for images in self.trainer.epoch(order, batch_sizes(len(order), self.recipe.batch), learning_rates, draws):
                self.progress.advance(images, training=True)
        return self.trainer.totals[:1].cpu().numpy() / len(order)

    def predict(self) -> np.ndarray:
        def batches() -> Iterator[torch.Tensor]:
            size = min(PREDICT_BATCH, max(self.recipe.batch, PREDICT_PIXELS // self.grid**2))
            count = len(self.trainer.labels)
            for images in self.inputs.batches(np.arange(count), batch_sizes(count, size)):
                yield images
                self.progress.advance(len(images), training=False)

        with one_thread():
            return classify(self.trainer.module, batches(), self.trainer.guard)[None]

    def weights(self) -> list[Weights | ModuleState]:
        return [weights_of(self.trainer.module)]


def _guard(network: Network, initial: Weights | ModuleState, device: torch.device) -> Guard:
    """Words the errors of a user's module. A phase that draws random numbers takes turns with those of other runs."""
    draws = find_draws(network)
    draws_in = {"forward": draws.forward or draws.backward, "backward": draws.backward, "predicting": draws.predicting}
    # The seed is mixed, so that training does not draw again the numbers that made the initial weights.
    seed = np.random.SeedSequence(initial.seed if isinstance(initial, ModuleState) else 0)
    stream = RandomStream(int(seed.generate_state(1)[0]), device)

    @contextmanager
    def guard(phase: Phase) -> Iterator[None]:
        doing = "in predicting" if phase == "predicting" else "in training"
        with users_code(network.code, doing), stream.active() if draws_in.get(phase) else nullcontext():
            yield

    return guard
