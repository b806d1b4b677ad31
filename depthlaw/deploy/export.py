"""Makes a model of a stored run by training it again, and writes models to files."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from depthlaw.analysis.currencies import recommend
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.series import Series
from depthlaw.compute.card_trial import engine_for_work
from depthlaw.compute.lone_run import LoneRun
from depthlaw.compute.training import RunGroup
from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import DataFinder, MissingDataError
from depthlaw.data.splits import split_for, split_with_test_set
from depthlaw.deploy.calibration import TrainingImages, calibrated
from depthlaw.deploy.card import Card, Model, SweptRun, same_code
from depthlaw.deploy.examples import made_up_images, make_examples
from depthlaw.deploy.int8 import as_int8
from depthlaw.deploy.onnx_files import as_function, as_onnx
from depthlaw.deploy.safetensors_files import as_safetensors, read_safetensors
from depthlaw.deploy.trained import trained_model
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError, require_extra
from depthlaw.model.code import ModelCode
from depthlaw.model.footprint import UnwritableError, footprint_of
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.network import Network
from depthlaw.resnet.record import ResNetRecord
from depthlaw.run.verify import data_of, difference
from depthlaw.settings.goal import Budget, ExportConfig, Goal
from depthlaw.settings.options import validate
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.store.final import EARLIER_MODEL, FOUND_MODELS, SCORES, FinalScores, files_of
from depthlaw.store.study import RESNET, Run, Source, Study
from depthlaw.support import machine
from depthlaw.support.outputs import (
    C_HEADER,
    ONNX_MODEL,
    SAFETENSORS_MODEL,
    TFLITE_MODEL,
    Kind,
    check_replaceable,
    write_output,
)
from depthlaw.support.records import DamagedFileError, read_record

KINDS = {".onnx": ONNX_MODEL, ".safetensors": SAFETENSORS_MODEL, ".tflite": TFLITE_MODEL, ".h": C_HEADER}
FOR_DEVICES = (TFLITE_MODEL, C_HEADER)


class Written(NamedTuple):
    content: bytes
    """This is the file, or the TFLite file that a header holds."""
    card: Card
    """The scores on it are the file's own."""


def check_target(path: Path, int8: bool = False) -> Kind:
    if (kind := KINDS.get(path.suffix)) is None:
        raise DepthlawError(f"--to must end in .onnx, .safetensors, .tflite or .h; got {path}.")
    if int8 and kind is SAFETENSORS_MODEL:
        raise DepthlawError(f"--int8 makes no safetensors file, so --to must end in .onnx, .tflite or .h; got {path}.")
    if kind in FOR_DEVICES:
        require_extra("tflite", f"a {path.suffix} file", "ai_edge_litert")
    check_replaceable(path, kind)
    return kind


def check_writable(network: Network | None, kind: Kind, budget: Budget) -> None:
    """Refuses a network that cannot go on a microcontroller, if it is meant for one. None is a PyTorch module."""
    if kind not in FOR_DEVICES and not budget.is_for_a_device():
        return
    try:
        if not isinstance(network, LayeredNetwork):
            raise UnwritableError("it is a PyTorch module, and not a list of depthlaw's own layers")
        needed = footprint_of(network.layers)
    except UnwritableError as reason:
        raise DepthlawError(
            f"this model has no form for a microcontroller, since {reason}. Export it to .onnx, or train a convnet, "
            "mobile or a ResNet with the 3x3 stem."
        ) from reason
    if not budget.fits_device(network):
        raise DepthlawError(
            f"the smallest model here needs {needed.ram:,} bytes of RAM and {needed.flash:,} of flash. Raise "
            "--max-ram or --max-flash, or run find with them."
        )


def as_content(model: Model, kind: Kind) -> bytes:
    """Returns a model as a file's content, but only if that runs and gives the trained model's answers."""
    return _checked_safetensors(model) if kind is SAFETENSORS_MODEL else as_onnx(model)


def write_model(model: Model, path: Path, int8: bool, images: Callable[[], TrainingImages]) -> Written:
    """Writes a model to a file. Only an int8 file needs the model's `images`, to be calibrated and scored on."""
    kind, layers = check_target(path, int8), model.layers()
    check_writable(layers.network if layers else None, kind, Budget())
    written = Written(content := as_content(model, kind), model.card)
    if layers and kind in FOR_DEVICES:
        from depthlaw.deploy.c_header import as_header
        from depthlaw.deploy.tflite import TfliteModel, as_tflite

        opened, its_images = partial(TfliteModel, detail=layers.detail), images()
        content = calibrated(content, its_images, partial(as_tflite, layers, model.card.temperature), opened)
        written = Written(content, its_images.scored(model.card.model_copy(update={"int8": True}), opened(content)))
        if kind is C_HEADER:
            content = as_header(content, path.stem, layers.network, model.card.classes).encode()
    elif int8:
        written = Written(*as_int8(content, model.card, images()))
        content = written.content
    write_output(path, kind, content)
    return written


def _checked_safetensors(model: Model) -> bytes:
    with TemporaryDirectory() as folder:  # the library reads a file's metadata only from a path
        (path := Path(folder, "model.safetensors")).write_bytes(content := as_safetensors(model))
        again = read_safetensors(path, model.code)
    assert again
    logits_of = as_function(again, threads=1)
    if not all(example.agrees_with(logits_of(example.images)) for example in model.examples):
        raise DepthlawError(
            "built again from its weights, this model disagrees with the trained one, so nothing was written. Keep all "
            "that the module learns in parameters and buffers."
        )
    return content


def export_config(stored: Goal | None, flags: Mapping[str, Any]) -> ExportConfig:
    """The flags over the stored goal. A run that is named by its grid and depth is not held to a stored budget."""
    named = flags.get("grid") is not None and flags.get("depth") is not None
    goal = stored.model_dump(include=set(Goal.model_fields)) if stored and not named else {}
    return validate(ExportConfig, goal, flags, None)


def choose_run(found: Sequence[Series], config: ExportConfig) -> tuple[Study, Run]:
    """The run to export: the recommended arm among those that fit the config, at the given or first good seed.

    The latest final run of `find` comes before any other, if it fits.
    """
    final = found[0].latest_final if len(found) == 1 else None
    if final and final.is_within(config):
        asked = (config.grid, config.depth, config.seed)
        if all(given in (None, own) for given, own in zip(asked, final.run.key, strict=True)):
            return final.study, final.run
    if len({series.settings.data for series in found}) > 1:
        raise DepthlawError("the variants are of different data. Give the folder of one variant.")
    owners = {arm: series for series in found for arm in series.arms()}
    fitting = [arm for arm in owners if config.grid in (None, arm.grid) and config.depth in (None, arm.depth)]
    arm = recommend(
        [each for each in fitting if config.depth or not each.failure(owners[each].settings.n_test)], config
    )
    if arm is None:
        _check_device_budget(fitting, config)
        trained = ", ".join(dict.fromkeys(f"{each.grid}/{each.depth}" for each in owners if each.seeds)) or "none"
        raise DepthlawError(
            f"no model that trained well fits that choice and budget. The grids and depths are: {trained}."
        )
    place = (int(arm.grid), int(arm.depth))
    runs = {run.seed: run for run in owners[arm].runs[place] if run.status == "ok"}
    if config.seed is not None and config.seed not in runs:
        raise DepthlawError(
            f"seed {config.seed} has no finished run there. Give --seed one of: {', '.join(map(str, runs))}."
        )
    run = runs[min(runs) if config.seed is None else config.seed]
    return owners[arm].study_of(run), run


def _check_device_budget(arms: Sequence[Arm], budget: Budget) -> None:
    """Says why no arm fits, if the reason is the budget for RAM or flash."""
    networks = [arm.network for arm in arms if arm.network and arm.seeds]
    if networks and not any(map(budget.fits_device, networks)):
        check_writable(min(networks, key=budget.share_of_device), ONNX_MODEL, budget)


def choice_caution(found: Sequence[Series], run: Run) -> str | None:
    """Returns a sentence if a run from a folder of `find` is not the final run of its last request."""
    series = found[0]
    if not (series.experiment and series.experiment.search) or (series.final and series.final.run == run):
        return None
    if series.latest_final and series.latest_final.run == run:
        return EARLIER_MODEL
    why = "No final run fits this choice" if series.latest_final else "find was stopped before it had one"
    return (
        f"This is one of find's short runs, which only compare depths and score well below a final run. {why}. For a "
        "good model, run find with the same budget."
    )


def find_data(study: Study, data: Any, reading: Reading = AS_FOUND, test: Any = None) -> Dataset:
    """A study's dataset, from what the user gave, or else from memory, or from where it was last read."""
    if study.dataset is not None and data is None:
        return study.dataset
    source = study.source() or Source()
    test = source.test if test is None and source.test and Path(source.test).exists() else test
    if data is None and source.data and Path(source.data).exists():
        with suppress(MissingDataError):  # it has changed since, so the user is asked
            return data_of(
                study, DataFinder([source.data], source.reading().model_copy(update=reading.changed()), test=test)
            )
    return data_of(study, DataFinder([] if data is None else [data], reading, test=test))


def training_images(study: Study, dataset: Dataset) -> TrainingImages:
    return TrainingImages(dataset, split_for(dataset, study.settings))


def resnet_images(folder: Path, data: str | None, reading: Reading) -> TrainingImages:
    """Returns a ResNet's images, with its test set as the held-out part."""
    record = read_record(ResNetRecord, folder / RESNET)
    dataset = record.find_data(data, reading)
    parts = split_with_test_set(dataset, record.split)
    return TrainingImages(dataset, replace(parts, held_out=parts.test))


def stored_model(study: Study, run: Run, code: ModelCode | None) -> Model | None:
    """Returns the model that `find` stored with a final run, or None if this run has none that is whole."""
    path = files_of(study, run) / FOUND_MODELS[0]
    code = same_code(study.settings, study.manifest.imports, code)
    with suppress(DamagedFileError):
        model = read_safetensors(path, code) if path.is_file() else None
        origin = model and model.card.origin
        if model and isinstance(origin, SweptRun) and (origin.settings, origin.key) == (run.settings, run.key):
            images = made_up_images(3, model.card.shape)
            return replace(model, examples=make_examples(images, images, as_function(model, threads=1)))
    return None


@dataclass(frozen=True)
class Retrained:
    model: Model
    stored: Run
    again: Run

    def summary(self) -> str:
        stored, again = self.stored, self.again
        assert stored.score is not None and again.score is not None
        opening = f"{stored.key}: {stored.settings.metric_name()} {again.score:.4f}"
        if stored.settings.arithmetic == ARITHMETIC:
            return f"{opening}, with the stored run's weights to the bit."
        return (
            f"{opening}, which is {again.score - stored.score:+.4f} from the stored {stored.score:.4f}. The "
            f"{stored.engine} engine promises no bits."
        )


def retrain(
    study: Study,
    run: Run,
    dataset: Dataset,
    goal: Goal,
    code: ModelCode | None = None,
    show: Callable[[float], None] = lambda share: None,
) -> Retrained:
    settings, (grid, depth, seed) = study.settings, run.key
    if settings.arithmetic not in (ARITHMETIC, "dense", "torch"):
        raise DepthlawError(
            f"{study.folder} has arithmetic version {settings.arithmetic}. Use the depthlaw that made it."
        )
    network = study.manifest.with_code(same_code(settings, study.manifest.imports, code)).network(grid, depth)
    group = RunGroup(settings, network, (seed,), study.manifest.images())
    name = group.engine_name("auto" if settings.arithmetic == ARITHMETIC else settings.arithmetic)
    engine, _ = engine_for_work(name, [group], machine.cores())
    with closing(LoneRun(engine, group, dataset, machine.cores())) as lone:
        again, state, _ = lone.wait(lambda: show(lone.progress.passes / group.passes))
    if again.acc is None:
        raise DepthlawError(f"{run.key} diverged when it was trained again. Give another --seed.")
    if settings.arithmetic == ARITHMETIC and (cause := difference(run, again)):
        raise DepthlawError(
            f"{run.key} did not train again as stored ({cause}). Nothing was written; run depthlaw verify."
        )

    model = trained_model(engine, group, dataset, lone.data, again, state, goal)
    if (scores := files_of(study, run) / SCORES).is_file():  # a final run of `find`
        model = model.at_temperature(read_record(FinalScores, scores).temperature)
    return Retrained(model, run, again)
