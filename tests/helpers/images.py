"""Images from the bundled sample, as a user would have them in arrays."""

import numpy as np
from PIL import Image

from depthlaw.data.sources import load_dataset

SAMPLE = load_dataset("sample")
GREY, NAMES = SAMPLE.images[..., 0], np.array(SAMPLE.classes)[SAMPLE.labels]
COLOUR = np.stack([GREY, GREY // 2, np.roll(GREY, 1, axis=1)], axis=3)[:, 2:]
QUICK = {
    "n_train": 500,
    "n_test": 5000,
    "epochs": 2,
    "batch": 32,
    "lr": 0.01,
    "channels": 9,
    "depths": [2],
    "seeds": [0],
}
"""These keywords make a sweep of one run that scores well above chance."""
X = np.ascontiguousarray(load_dataset("sample").images[:2400:60, ::2, ::2, 0])
Y = np.arange(40) // 10
"""These are forty small images, and four classes for them."""


def photos(folder, pixels=X):
    for at, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{at:02}.png")
    return folder
