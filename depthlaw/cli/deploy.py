"""`depthlaw export` and `depthlaw predict`."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthlaw.cli.flags import Json, flag, flags_of, take_reading
from depthlaw.errors import DepthlawError
from depthlaw.settings.goal import ExportConfig
from depthlaw.settings.reading import Reading
from depthlaw.support.terminal import Table, as_csv_text, counted, make_console, say, show_table

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.data.dataset import Dataset
    from depthlaw.deploy.card import Card, Model
    from depthlaw.deploy.predict import Predictions
    from depthlaw.model.code import ModelCode
    from depthlaw.store.study import Run, Study

OwnModel = Annotated[str | None, flag("FILE.py:FUNCTION", "The function that builds a model of your own.", "--model")]
ROWS_BESIDE_A_CSV = 10


@flags_of(Reading, ExportConfig)
def export(
    path: Annotated[Path, typer.Argument(help="A folder that sweep, find or resnet train wrote.")],
    to: Annotated[
        Path, flag("FILE", "The .onnx, .safetensors, .tflite or .h file to write. Default: model.onnx.")
    ] = Path("model.onnx"),
    data: Annotated[str | None, flag("PATH", "Where the training data is, if it has moved.")] = None,
    function: OwnModel = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the ONNX file to 8 bits, and measure the accuracy that is left.")
    ] = False,
    **flags: Any,
) -> None:
    """Save a trained model as ONNX or safetensors, or for a microcontroller as TFLite or a C header.

    A sweep stores no weights, so the run is trained again and checked against its stored hash. By default it is the
    run that the report recommends. The final run of find needs no training again.
    """
    from depthlaw.analysis.series import series_of
    from depthlaw.deploy.calibration import loss_caution
    from depthlaw.deploy.export import (
        FOR_DEVICES,
        check_target,
        check_writable,
        choice_caution,
        choose_run,
        export_config,
        find_data,
        resnet_images,
        stored_model,
        training_images,
        write_model,
    )
    from depthlaw.deploy.predict import open_model
    from depthlaw.model.code import ModelCode
    from depthlaw.store.experiment import read_experiment_manifest
    from depthlaw.store.study import RESNET
    from depthlaw.store.trials import open_results

    console, reading, experiment = make_console(), take_reading(flags), read_experiment_manifest(path)
    config = export_config(experiment.goal if experiment else None, flags)
    kind = check_target(to, int8)
    if (path / RESNET).exists():
        if config.changed().keys() - {"max_ram", "max_flash"}:
            raise DepthlawError(f"{path} is one ResNet, so there is no run to choose. Give only --to.")
        model: Any = open_model(path)
        check_writable(layers.network if (layers := model.layers()) else None, kind, config)
        images = cache(lambda: resnet_images(path, data, reading))
    else:
        study, run = choose_run(found := series_of(open_results(path)), config)
        check_writable(study.manifest.network(run.grid, run.depth), kind, config)
        if caution := choice_caution(found, run):
            say(console, caution, "yellow")
        code = ModelCode.of(function) if function else None
        dataset = cache(lambda: find_data(study, data, reading))
        if model := stored_model(study, run, code):
            say(console, f"Took the stored model of the final run, {run.key}.")
        else:
            model = train_again(console, study, run, dataset(), config, code)
        images = cache(lambda: training_images(study, dataset()))
    content, card = write_model(model, to, int8, images)
    for line in (_device_lines if kind in FOR_DEVICES else _float_input_lines)(model, to, content):
        say(console, line)
    if card.int8:
        say(console, _int8_sentence(model.card, card, len(images().parts.held_out)), "bold")
        if caution := loss_caution(model.card, card):
            say(console, caution, "yellow")


def _framing(card: "Card") -> str:
    """Says what to do with a photo of another shape, before it is scaled."""
    return (
        "take the whole of it"
        if card.fit == "squeeze"
        else f"cut out its centre in the ratio {card.shape[1]}:{card.shape[0]}"
    )


def _float_input_lines(model: "Model", path: Path, content: bytes) -> list[str]:
    (height, width, channels), (black, white) = model.card.shape, model.card.value_range
    colours = " The channels are red, green and blue." * (channels == 3)
    return [
        f"Wrote {path}. It takes float32 [image, {channels}, {height}, {width}] from 0 to 1, and gives logits.",
        f"In the data that it was trained on, 0 stands for a pixel of {black:g} and 1 for {white:g}.{colours}",
        f"For a photo of another shape, {_framing(model.card)} and scale that to {height}x{width}, as predict does.",
        _cost_sentence(model, path, content),
    ]


def _device_lines(model: "Model", path: Path, content: bytes) -> list[str]:
    layers, card = model.layers(), model.card
    assert layers and layers.network.footprint
    grid, (black, white) = layers.network.grid, card.value_range
    scaled = "" if (black, white) == (0, 255) else f", once {black:g} is scaled to 0 and {white:g} to 255"
    colours = "red, green, blue (not BGR)" if card.shape[2] == 3 else "grey"
    return [
        f"Wrote {path}. The model has {len(content):,} bytes, and needs an arena of {layers.network.footprint.ram:,}.",
        f"It takes int8 [1, {grid}, {grid}, {card.shape[2]}]. To prepare a camera's frame:",
        f"  1. {_framing(card).capitalize()}, and shrink that to {grid}x{grid} by averaging its pixels.",
        f"  2. Write the pixels row by row from the top left, each as {colours}.",
        f"  3. Subtract 128 from each value{scaled}.",
        f"It gives an int8 for each class, and the largest wins: {', '.join(card.classes)}.",
    ]


def _cost_sentence(model: "Model", path: Path, content: bytes) -> str:
    from depthlaw.deploy.costs import measure_costs
    from depthlaw.deploy.onnx_files import as_onnx

    size = f"The file has {len(content):,} bytes."
    try:
        costs = measure_costs(content if path.suffix == ".onnx" else as_onnx(model))
    except DepthlawError:
        return size  # the costs are those of the ONNX form, which some modules lack
    return (
        f"{size} For one image, ONNX Runtime takes {1000 * costs.seconds:.3g} ms on one thread here, and the largest "
        f"activations held at once are {costs.activation_bytes:,} bytes."
    )


def _int8_sentence(before: "Card", after: "Card", images: int) -> str:
    scores = {"accuracy": (before.acc, after.acc), "balanced accuracy": (before.balanced_acc, after.balanced_acc)}
    changes = [
        f"{name} is {new:.4f} in int8 and was {old:.4f}"
        for name, (old, new) in scores.items()
        if None not in (old, new)
    ]
    return f"On {counted(images, 'image')} kept out of its training, {', and '.join(changes)}."


def train_again(
    console: "Console", study: "Study", run: "Run", dataset: "Dataset", config: ExportConfig, code: "ModelCode | None"
) -> "Model":
    from depthlaw.cli.progress import Meter
    from depthlaw.deploy.export import retrain

    with Meter(console) as meter:
        retrained = retrain(study, run, dataset, config, code, meter.update)
    say(console, f"Trained again {retrained.summary()}")
    return retrained.model


@flags_of(Reading)
def predict(
    path: Annotated[Path, typer.Argument(help="An exported model, a ResNet's folder, or the folder that find left.")],
    data: Annotated[str, flag("NAME|PATH", "The images, with or without labels: a file, a folder or a zip.")],
    function: OwnModel = None,
    csv: Annotated[Path | None, flag("FILE", "Write a CSV with a row for each image.")] = None,
    scale: Annotated[
        tuple[float, float] | None,
        flag(
            "BLACK WHITE", "The pixel values of black and white, such as 0 255, if they cannot be told from the images."
        ),
    ] = None,
    all_classes: Annotated[
        bool, typer.Option("--all-classes", help="Give the probability of every class, and not only the likeliest.")
    ] = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Classify images with a trained model.

    It prints each image's class and that class's probability, and if the images have labels, the accuracy, each
    class's recall and a confusion matrix.
    """
    from depthlaw.deploy.found import model_caution
    from depthlaw.deploy.predict import open_model, predict
    from depthlaw.model.code import ModelCode
    from depthlaw.report.classes import class_table
    from depthlaw.support.outputs import PREDICTIONS, check_replaceable, write_output

    if csv:
        check_replaceable(csv, PREDICTIONS)
    model = open_model(path, ModelCode.of(function) if function else None)
    found = predict(model, data, take_reading(flags), scale, all_classes)
    found.notes.extend(filter(None, [model_caution(path)]))
    columns, accuracy, confusion = found.all_columns(), found.accuracy(), found.confusion()
    balanced = found.balanced_accuracy() if model.card.balanced_acc is not None else None
    rows = list(zip(*columns.values(), strict=True))
    if csv:
        write_output(csv, PREDICTIONS, as_csv_text([columns, *rows]))
    if as_json:
        print(json.dumps(_as_json(found, balanced), indent=2))
        return
    console, shown = make_console(), rows[:ROWS_BESIDE_A_CSV] if csv else rows
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in shown]
    title = counted(len(rows), "image") + (f", all in {csv}" if csv else "")
    show_table(console, Table(title, list(columns), cells))
    if confusion is not None:
        console.print()
        show_table(console, class_table(found.model_classes, confusion, console.width))
    for note in found.notes:
        say(console, note, "yellow")
    if accuracy:
        also = "" if balanced is None else f", and balanced accuracy {balanced:.4f}"
        say(console, f"Accuracy {accuracy[0]:.4f} on {counted(accuracy[1], 'labelled image')}{also}.", "bold")


def _as_json(found: "Predictions", balanced: float | None) -> dict[str, Any]:
    from depthlaw.analysis.confusion import recalls

    columns, accuracy, confusion = found.columns(), found.accuracy(), found.confusion()
    images = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for name, chances in found.class_probabilities().items():
        for image, chance in zip(images, chances, strict=True):
            image.setdefault("probabilities", {})[name] = chance
    scores: dict[str, Any] = {"accuracy": accuracy and accuracy[0]}
    scores |= {} if balanced is None else {"balanced_accuracy": balanced}
    if confusion is not None:
        scores |= {
            "recall": dict(zip(found.model_classes, recalls(confusion), strict=True)),
            "confusion": confusion.tolist(),
        }
    return scores | {"notes": found.notes, "images": images}
