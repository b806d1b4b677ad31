"""Scores a final run on its test images, and pictures its most confident mistakes."""

import io

import numpy as np
from PIL import Image
from scipy.special import softmax

from depthlaw.analysis.confusion import accuracy_interval, balanced_interval, confusion_matrix, recalls
from depthlaw.compute.training import Trained
from depthlaw.data.averaging import resizing_macs
from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.photos import as_image
from depthlaw.data.splits import split_for
from depthlaw.deploy.card import Model
from depthlaw.deploy.running import as_function
from depthlaw.deploy.trained import as_input
from depthlaw.model.network import Network
from depthlaw.store.final import FinalScores, Mistake

MOST_MISTAKES = 12
MOST_COMPARED = 1000
"""The surest mistakes are looked for among at most this many."""
THUMBNAIL = 96


def score_final(
    model: Model, trained: Trained, network: Network, dataset: Dataset, jobs: int
) -> tuple[FinalScores, bytes | None]:
    """Returns the scores, and a PNG of the images that their `mistakes` are about, if there are any."""
    test, classes, guesses = split_for(dataset, trained.run.settings).held_out, dataset.classes, trained.guesses
    labels, groups = dataset.labels[test], dataset.groups_among(test, trained.run.settings.split)
    confusion, correct = confusion_matrix(labels, guesses, len(classes)), labels == guesses
    accuracy, balanced = accuracy_interval(correct, groups), balanced_interval(correct, labels, groups)
    wrong = np.flatnonzero(~correct)
    wrong = wrong[:: len(wrong) // MOST_COMPARED + 1]
    logits_of, chances = as_function(model, jobs), np.empty(len(wrong))
    for part in (slice(at, at + 32) for at in range(0, len(wrong), 32)):
        chances[part] = softmax(logits_of(as_input(model.card, dataset, test[wrong[part]])), axis=1).max(axis=1)
    surest = np.argsort(-chances, stable=True)[:MOST_MISTAKES]
    scores = FinalScores(
        grid=network.grid,
        depth=network.depth,
        channels=network.channels,
        macs=network.macs + resizing_macs(model.card.shape, network.grid),
        values=network.values,
        epochs=trained.run.settings.epochs_trained(),
        test_acc=accuracy.share,
        low=accuracy.low,
        high=accuracy.high,
        balanced=balanced.share,
        balanced_low=balanced.low,
        balanced_high=balanced.high,
        recall=dict(zip(classes, recalls(confusion), strict=True)),
        confusion=confusion.tolist(),
        mistakes=tuple(
            Mistake(classes[labels[wrong[at]]], classes[guesses[wrong[at]]], round(float(chances[at]), 4))
            for at in surest
        ),
    )
    return scores, _side_by_side(as_input(model.card, dataset, test[wrong[surest]])) if len(surest) else None


def _side_by_side(images: np.ndarray) -> bytes:
    """Returns a PNG with each of the float [image, channel, row, column] in a square of its own."""
    side = min(THUMBNAIL, max(images.shape[2:]))
    strip, file = Image.new("RGB", (side * len(images), side), "white"), io.BytesIO()
    for number, pixels in enumerate(np.round(255 * images.clip(0, 1)).astype(np.uint8).transpose(0, 2, 3, 1)):
        image = as_image(pixels)
        image.thumbnail((side, side))
        strip.paste(image, (number * side + (side - image.width) // 2, (side - image.height) // 2))
    strip.save(file, "png")
    return file.getvalue()
