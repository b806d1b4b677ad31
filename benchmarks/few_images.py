"""Holds the figure that `find` prints for a small set against fresh photos: python -m benchmarks.few_images --data PATH

With `--kind clips` or `crops`, each photo of a set becomes many related images, in order.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import depthlaw
from depthlaw.data.sources import load_dataset

FRESH_PHOTOS = 5000
KINDS = {"photos": (300, 1), "clips": (48, 25), "crops": (180, 5)}
"""The number of photos in a set, and the number of images that each gives."""


def views(photos: np.ndarray, kind: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many images of each photo, of three quarters of its side: frames that pan by a pixel, or random crops."""
    if kind == "photos":
        return photos
    side, frames = 3 * photos.shape[1] // 4, KINDS["clips"][1]
    found = []
    for photo in photos:
        corners = rng.integers(0, photos.shape[1] - side + 1, (count, 2))
        if kind == "clips":
            corners = [(corners[0, 0], column) for column in sorted(rng.permutation(frames)[:count])]
        found += [photo[row : row + side, column : column + side] for row, column in corners]
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--kind", choices=KINDS, default="photos")
    parser.add_argument("--images", type=int, help="the photos in each set")
    parser.add_argument("--sets", type=int, default=20)
    parser.add_argument("--time", default="15s")
    parser.add_argument("--split")
    arguments = parser.parse_args()
    dataset, rng, (size, each) = load_dataset(arguments.data), np.random.default_rng(0), KINDS[arguments.kind]
    names, size = np.array(dataset.classes)[dataset.labels], arguments.images or size
    fresh, rest = np.split(rng.permutation(len(dataset)), [FRESH_PHOTOS])
    if arguments.kind == "clips":  # so few photos could otherwise leave a class with one clip
        own = [rest[dataset.labels[rest] == label] for label in range(len(dataset.classes))]
        rest = np.ravel(list(zip(*own, strict=False)))
    fresh_images, errors, widths, held = views(dataset.images[fresh], arguments.kind, 1, rng), [], [], 0
    for chosen in rest[: arguments.sets * size].reshape(arguments.sets, -1):
        data = views(dataset.images[chosen], arguments.kind, each, rng), names[chosen].repeat(each)
        with TemporaryDirectory() as folder:
            results = depthlaw.find(data, time=arguments.time, split=arguments.split, out=Path(folder))
            final, truth = results.final, (results.predict(fresh_images)["class"] == names[fresh]).mean()
        errors.append(100 * (final.test_acc - truth))
        widths.append(100 * (final.high - final.low))
        held += final.low <= truth <= final.high
        print(f"printed {final.test_acc:.1%} ({final.low:.1%} to {final.high:.1%}), fresh {truth:.1%}", flush=True)
    error = np.std(errors, ddof=1) / len(errors) ** 0.5
    print(f"The interval held {held} times in {len(errors)}, and was {np.mean(widths):.0f} points wide on average.")
    print(f"The mean error is {np.mean(errors):+.1f} points, with a standard error of {error:.1f}.")


if __name__ == "__main__":
    main()
