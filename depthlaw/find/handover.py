"""Scores a final run on its test images, sets its temperature, lists its mistakes, and writes its model files."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.special import softmax

from depthlaw.analysis.confusion import accuracy_interval, balanced_interval, confusion_matrix, recalls
from depthlaw.analysis.temperature import fit_temperature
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
from depthlaw.store.final import FOUND_MODELS, MISTAKES, MISTAKES_CSV, Final, FinalScores, Mistake
from depthlaw.support.files import write_atomically
from depthlaw.support.outputs import MISTAKES_TABLE, ONNX_MODEL, SAFETENSORS_MODEL, check_replaceable, free_path
from depthlaw.support.terminal import as_csv_text


class Mistakes:
    """How the wrong answers that the model was surest of are shown."""

    shown = 12
    thumbnail_side = 96


class Probabilities:
    """Engines give only classes, so test images are predicted again: some for the temperature, and the mistakes."""

    macs = 10**10
    """Each of the two takes about this many multiply-accumulates."""
    for_temperature = (300, 5000)
    for_mistakes = (1000, 100_000)
    """Each has a number of images within these bounds."""


class Scored(NamedTuple):
    model: Model
    """This has its temperature."""
    scores: FinalScores
    files: dict[str, bytes | str]
    """These are the table and the pictures of its mistakes."""


def _spread(indices: np.ndarray, network: Network, bounds: tuple[int, int]) -> np.ndarray:
    """Returns as many as there is time to predict again, in a seeded order."""
    return np.random.default_rng(0).permutation(indices)[: np.clip(Probabilities.macs // network.macs, *bounds)]


def score_final(model: Model, trained: Trained, network: Network, dataset: Dataset, jobs: int) -> Scored:
    settings, classes, guesses = trained.run.settings, dataset.classes, trained.guesses
    test, logits_of = split_for(dataset, settings).held_out, as_function(model, jobs)
    labels, groups = dataset.labels[test], dataset.groups_among(test, settings.split)
    confusion, correct = confusion_matrix(labels, guesses, len(classes)), labels == guesses
    accuracy, balanced = accuracy_interval(correct, groups), balanced_interval(correct, labels, groups)

    sample = _spread(np.arange(len(test)), network, Probabilities.for_temperature)
    wanted = np.union1d(sample, _spread(wrong := np.flatnonzero(~correct), network, Probabilities.for_mistakes))
    logits = np.full((len(test), len(classes)), np.nan)
    for part in np.array_split(wanted, len(wanted) // 64 + 1):
        logits[part] = logits_of(as_input(model.card, dataset, test[part]))
    temperature = fit_temperature(logits[sample], labels[sample], settings.metric == "balanced")
    chances = softmax(logits / temperature, axis=1).max(axis=1).round(4)
    wrong = wrong[np.argsort(-chances[wrong], stable=True)]  # those with no probability come last
    mistakes = [
        Mistake(classes[labels[at]], classes[guesses[at]], chances[at], dataset.name_of(test[at])) for at in wrong
    ]
    rows = [(name, label, guess, "" if np.isnan(chance) else chance) for label, guess, chance, name in mistakes]
    files: dict[str, bytes | str] = {MISTAKES_CSV: as_csv_text([("name", "label", "class", "probability"), *rows])}
    if mistakes:
        files[MISTAKES] = _side_by_side(as_input(model.card, dataset, test[wrong[: Mistakes.shown]]))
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
        mistakes=tuple(mistakes[: Mistakes.shown]),
        temperature=temperature,
    )
    return Scored(model.at_temperature(temperature), scores, files)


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
    """Puts the final run's files at the top of the folder, in place of an earlier run's of the same search."""
    check_room(folder, f"The new model is in {final.folder}.")
    for name in FOUND_MODELS:
        if (final.folder / name).is_file():
            write_atomically(folder / name, (final.folder / name).read_bytes())
        else:
            (folder / name).unlink(missing_ok=True)
    if (table := final.folder / MISTAKES_CSV).is_file():
        write_atomically(free_path(folder / MISTAKES_CSV, MISTAKES_TABLE), table.read_bytes())
