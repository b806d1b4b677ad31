"""The `torch` engine, which trains any `torch.nn.Module` with a sweep's recipe, on a CPU or a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.engines.pytorch.devices import choose_device, device_name, one_thread
from depthlaw.engines.pytorch.measure import find_draws
from depthlaw.engines.pytorch.modules import module_to_train, users_code, weights_of, where
from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.engines.pytorch.trainer import Guard, Method, ModuleTrainer, Phase, classify
from depthlaw.model.schedule import batch_sizes
from depthlaw.model.stack import Stack
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.sweep import Recipe
from depthlaw.support import machine

PREDICT_BATCH = 256


class TorchEngine:
    name = "torch"
    implements = frozenset(
        {"batch", "outside", "head", "residual", "head_lr", "weight_decay", "model", "kernel", "dilation"}
    )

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

    def bytes_needed(self, stack: Stack, recipe: Recipe, runs: int, images: int) -> int:
        """Guesses the memory, taking the module's layers to be about as large as the stack's."""
        activations = 6 * stack.depth * stack.hidden * min(recipe.batch, images)
        return 4 * (activations + 6 * runs * stack.values + images * stack.inputs * stack.grid**2)

    def trainer(
        self, stack: Stack, recipe: Recipe, data: GridData, initial: Sequence[Weights | ModuleState], progress: Progress
    ) -> "TorchTrainer":
        (state,) = initial  # since `most_runs` is 1
        return TorchTrainer(self.device, stack, recipe, data, state, progress)


class TorchTrainer:
    """Gives a `ModuleTrainer` the methods of every engine's `Trainer`. On a CPU the run keeps to one core."""

    def __init__(
        self,
        device: torch.device,
        stack: Stack,
        recipe: Recipe,
        data: GridData,
        initial: Weights | ModuleState,
        progress: Progress,
    ) -> None:
        self.batch, self.progress, self.steps = recipe.batch, progress, 0
        method, guard = Method("adam", recipe.weight_decay), _guard(stack, initial, device)
        with one_thread(), users_code(stack.code, where(stack)):
            images = torch.from_numpy(data.images).to(device)
            module = module_to_train(stack, recipe, initial).to(device)
            self.trainer = ModuleTrainer(module, method, images, data.labels, guard=guard)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        # `rates` has Adam's first bias correction in it, which AdamW would make a second time.
        corrections = [[1 - 0.9 ** (self.steps + step + 1)] for step in range(len(rates))]
        (order,), learning_rates = orders, (rates[..., 0] * corrections).tolist()
        self.steps += len(rates)
        with one_thread():
            for images in self.trainer.epoch(order, batch_sizes(len(order), self.batch), learning_rates):
                self.progress.advance(images, training=True)
        return self.trainer.totals[:1].cpu().numpy() / len(order)

    def predict(self) -> np.ndarray:
        def batches() -> Iterator[torch.Tensor]:
            for images in self.trainer.images.split(PREDICT_BATCH):
                yield images.clone()  # a user's module may change its input in place
                self.progress.advance(len(images), training=False)

        with one_thread():
            return classify(self.trainer.module, batches(), self.trainer.guard)[None]

    def weights(self) -> list[Weights | ModuleState]:
        return [weights_of(self.trainer.module)]


def _guard(stack: Stack, initial: Weights | ModuleState, device: torch.device) -> Guard:
    """Words the errors of a user's module. A phase that draws random numbers takes turns with those of other runs."""
    draws = find_draws(stack)
    draws_in = {"forward": draws.forward or draws.backward, "backward": draws.backward, "predicting": draws.predicting}
    # The seed is mixed, so that training does not draw again the numbers that made the initial weights.
    seed = np.random.SeedSequence(initial.seed if isinstance(initial, ModuleState) else 0)
    stream = RandomStream(int(seed.generate_state(1)[0]), device)

    @contextmanager
    def guard(phase: Phase) -> Iterator[None]:
        doing = "in predicting" if phase == "predicting" else "in training"
        with users_code(stack.code, doing), stream.active() if draws_in.get(phase) else nullcontext():
            yield

    return guard
