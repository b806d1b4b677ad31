"""Scores a final run on its test images, pictures its surest mistakes, and writes its model files."""

import io
from pathlib import Path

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
from depthlaw.deploy.export import KINDS, as_content
from depthlaw.deploy.found import card_in, is_model_of
from depthlaw.deploy.onnx_files import as_function
from depthlaw.deploy.trained import as_input
from depthlaw.errors import DepthlawError
from depthlaw.model.network import Network
from depthlaw.store.final import FOUND_MODELS, Final, FinalScores, Mistake
from depthlaw.support.files import write_atomically
from depthlaw.support.outputs import ONNX_MODEL, SAFETENSORS_MODEL, check_replaceable


class Mistakes:
    """How the wrong answers that the model was surest of are shown."""

    shown = 12
    most_compared = 1000
    """They are looked for among at most this many wrong answers, since each has to be predicted again."""
    thumbnail_side = 96


def score_final(
    model: Model, trained: Trained, network: Network, dataset: Dataset, jobs: int
) -> tuple[FinalScores, bytes | None]:
    """Returns the scores, and a PNG of the images that their `mistakes` are about, if there are any."""
    test, classes, guesses = split_for(dataset, trained.run.settings).held_out, dataset.classes, trained.guesses
    labels, groups = dataset.labels[test], dataset.groups_among(test, trained.run.settings.split)
    confusion, correct = confusion_matrix(labels, guesses, len(classes)), labels == guesses
    accuracy, balanced = accuracy_interval(correct, groups), balanced_interval(correct, labels, groups)
    wrong = np.flatnonzero(~correct)
    wrong = wrong[:: len(wrong) // Mistakes.most_compared + 1]
    logits_of, chances = as_function(model, jobs), np.empty(len(wrong))
    for part in (slice(at, at + 32) for at in range(0, len(wrong), 32)):
        chances[part] = softmax(logits_of(as_input(model.card, dataset, test[wrong[part]])), axis=1).max(axis=1)
    surest = np.argsort(-chances, stable=True)[: Mistakes.shown]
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
    side = min(Mistakes.thumbnail_side, max(images.shape[2:]))
    strip, file = Image.new("RGB", (side * len(images), side), "white"), io.BytesIO()
    for number, pixels in enumerate(np.round(255 * images.clip(0, 1)).astype(np.uint8).transpose(0, 2, 3, 1)):
        image = as_image(pixels)
        image.thumbnail((side, side))
        strip.paste(image, (number * side + (side - image.width) // 2, (side - image.height) // 2))
    strip.save(file, "png")
    return file.getvalue()


def check_room(folder: Path, cure: str = "Move it elsewhere, or choose another --out.") -> None:
    """Refuses a folder in which `find` would replace anything but an earlier model of the same search."""
    for path in (folder / name for name in FOUND_MODELS):
        check_replaceable(path, KINDS[path.suffix], cure)
        if path.is_file() and path.stat().st_size and not is_model_of(folder, card_in(path)):
            raise DepthlawError(f"{path} would be overwritten, and it is not a model of this search. {cure}")


def store_models(model: Model, folder: Path) -> str | None:
    """Writes a final run's model into its own folder. If it has no ONNX form, this returns a sentence on why."""
    safetensors, onnx = (folder / name for name in FOUND_MODELS)
    write_atomically(safetensors, as_content(model, SAFETENSORS_MODEL))
    try:
        content = as_content(model, ONNX_MODEL)
    except DepthlawError as error:
        return f"There is no {onnx.name}: {error}"
    write_atomically(onnx, content)
    return None


def copy_models(final: Final, folder: Path) -> None:
    """Puts the final run's model files at the top of the folder, in place of any earlier model of the same search."""
    check_room(folder, f"The new model is in {final.folder}.")
    for name in FOUND_MODELS:
        if (final.folder / name).is_file():
            write_atomically(folder / name, (final.folder / name).read_bytes())
        else:
            (folder / name).unlink(missing_ok=True)
