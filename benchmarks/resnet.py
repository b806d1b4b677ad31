"""Times ResNet training, embedding and search: python -m benchmarks.resnet"""

import argparse
import copy
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.measuring import python
from depthlaw.engines.pytorch.devices import choose_device, device_name, inference_batch, usual_precision
from depthlaw.engines.pytorch.resnet import ResNet, folded, seeded_model
from depthlaw.engines.pytorch.trainer import Method, ModuleTrainer
from depthlaw.model.schedule import GROUPS
from depthlaw.settings.resnet import Architecture, ResNetRecipe

NETWORKS = [Architecture.named(20, classes=10, inputs=1, side=28), Architecture.named(18), Architecture.named(50)]
SEARCH = """
import numpy as np
from depthlaw.resnet.neighbours import top_k
index = np.random.default_rng(0).standard_normal((60_000, 512), np.float32)
index /= np.linalg.norm(index, axis=1, keepdims=True)
assert (top_k(index, index, 10)[1][:, 0] == np.arange(len(index))).all()
"""
Contenders = dict[str, tuple[Callable[[], object], int]]
"""Each contender has a function to time, and the number of images that one call takes."""


def compare(title: str, contenders: Contenders, device: torch.device) -> None:
    """The contenders take turns, and each one's best of four counts."""
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(4):
        for name, (work, images) in contenders.items():
            started = time.perf_counter()
            work()
            if device.type == "cuda":
                torch.cuda.synchronize()
            best[name] = max(best[name], images / (time.perf_counter() - started))
    others = (f"{best['ours'] / speed:.2f} times {name}" for name, speed in best.items() if name != "ours")
    print(f"{title}: {best['ours']:,.0f} images/s;", "; ".join(others), flush=True)


def training(model: ResNet, images: torch.Tensor) -> Contenders:
    device = images.device
    recipe, order = ResNetRecipe(), np.arange(len(images))
    method = Method("sgd", recipe.weight_decay, recipe.label_smoothing, bf16=usual_precision(device) == "bf16")
    ours = copy.deepcopy(model).to(device, memory_format=torch.channels_last)
    trainer = ModuleTrainer(ours, method, images, np.zeros(len(images), int))
    return {"ours": (lambda: list(trainer.epoch(order, [len(order)], [[1e-3] * GROUPS])), len(order))}


def embedding(model: ResNet, images: torch.Tensor) -> Contenders:
    device, eager = images.device, copy.deepcopy(model).to(images.device).eval()
    fast, step = folded(model, device), inference_batch(device, *images.shape[2:])

    @torch.inference_mode()
    def ours() -> torch.Tensor:
        batches = (batch.contiguous(memory_format=torch.channels_last) for batch in images.split(step))
        return torch.nn.functional.normalize(torch.cat([fast.features(batch) for batch in batches]), dim=1)

    @torch.inference_mode()
    def unfolded(batch: int = len(images)) -> torch.Tensor:
        return torch.cat([torch.nn.functional.normalize(eager.features(part), dim=1) for part in images.split(batch)])

    torch.testing.assert_close(ours(), unfolded(), atol=1e-5 if device.type == "cpu" else 1e-2, rtol=0)
    return {
        "ours": (ours, len(images)),
        "unfolded fp32 eager": (unfolded, len(images)),
        "the same in our batches": (lambda: unfolded(step), len(images)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-search", action="store_true")
    arguments = parser.parse_args()
    device = choose_device()
    print(f"{device_name(device)}, {torch.get_num_threads()} threads; torch {torch.__version__}")
    if not arguments.no_search:
        print("60,000 x 60,000 search in 512 dimensions:", python("-c", SEARCH), flush=True)
    for architecture in NETWORKS:
        model, side = seeded_model(architecture, 0), architecture.side
        count = (256 if side < 64 else 16) * (8 if device.type == "cuda" else 1)
        images = torch.randn(count, architecture.inputs, side, side, device=device)
        title = f"{architecture.label} at {side}x{side}"
        if side < 64:
            compare(f"{title}, training", training(model, images[: count // 4]), device)
        compare(f"{title}, embedding", embedding(model, images), device)


if __name__ == "__main__":
    main()
