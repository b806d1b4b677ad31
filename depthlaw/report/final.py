"""The final run of `find` in words, and its test images for the page."""

from contextlib import suppress

import numpy as np
from PIL import Image

from depthlaw.data.formats.photos import as_data_url
from depthlaw.report.classes import class_table, percent, worst_classes
from depthlaw.report.scale import cost
from depthlaw.store.final import MISTAKES, Final, Mistake
from depthlaw.support.terminal import Table, counted, some_of

WIDE_INTERVAL = 0.1
"""A test score whose interval is wider than this comes with a warning that the test images are too few."""
WORST_CLASSES = 3
MOST_CLASSES_IN_A_MATRIX = 40


def model_sentence(final: Final) -> str:
    scores, settings = final.scores, final.run.settings
    resizing = scores.macs - final.network.macs
    of_resizing = f", {cost(resizing)} of them for resizing" if resizing else ""
    model, training = settings.family.describe(scores.depth, scores.epochs)
    return (
        f"Use depth {scores.depth} at {scores.grid}x{scores.grid}: {model}, with {cost(scores.values)} values and "
        f"{cost(scores.macs)} multiplies{of_resizing}, {training} on {settings.n_train:,} images."
    )


def _with_interval(share: float, low: float, high: float, words: str = "") -> str:
    """The interval is rounded outwards, so that it never claims more than was found."""
    return f"{percent(share)} ({words}{np.floor(1000 * low) / 10:.1f} to {np.ceil(1000 * high) / 10:.1f})"


def score_sentences(final: Final) -> list[str]:
    """The test score with its interval, and then the worst classes."""
    scores, settings, (_, low, high) = final.scores, final.run.settings, final.score
    line = (
        f"Its {settings.metric_name()} is {_with_interval(*final.score, '95% interval ')} on "
        f"{counted(settings.n_test, 'test image')}, which chose nothing."
    )
    if settings.metric == "balanced":
        line += f" Plain accuracy is {_with_interval(scores.test_acc, scores.low, scores.high)}."
    if high - low > WIDE_INTERVAL:
        line += " Those are too few to say more, so go by the interval."
    classes, confusion = list(scores.recall), np.array(scores.confusion)
    worst = [
        f"{classes[at]} {percent(scores.recall[classes[at]])} ({confusion[at, at]:,} of {confusion[at].sum():,})"
        for at in worst_classes(confusion)[:WORST_CLASSES]
        if confusion[at, at] < confusion[at].sum()
    ]
    lines = [line, *[f"The lowest recall: {', '.join(worst)}."] * bool(worst)]
    if (own := final.run.scores.test_acc) is not None:
        lines.insert(
            1,
            f"Those are whole sequences that were set aside. The data's own test part gives {percent(own)}, which is "
            "too high, since it has images of the same sequences as the training part.",
        )
    if untested := [name for name, recall in scores.recall.items() if recall is None]:
        lines.append(f"These scores leave out {some_of(untested)}, of which there is no test image.")
    return lines


def confusion_table(final: Final, room: int) -> Table:
    return class_table(list(final.scores.recall), np.array(final.scores.confusion), room)


def pictured_mistakes(final: Final) -> list[tuple[Mistake, str | None]]:
    """Each of the surest mistakes with its image as a data URL, or with None if the pictures were taken away."""
    pictures: list[str | None] = [None] * len(final.scores.mistakes)
    with suppress(OSError), Image.open(final.folder / MISTAKES, formats=["PNG"]) as strip:
        for at in range(len(pictures)):
            pictures[at] = as_data_url(strip.crop((at * strip.height, 0, (at + 1) * strip.height, strip.height)))
    return list(zip(final.scores.mistakes, pictures, strict=True))
