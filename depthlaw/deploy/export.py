"""Makes a model of a stored run by training it again, and writes models to files."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from depthlaw.analysis.currencies import recommend
from depthlaw.analysis.retraining import difference
from depthlaw.analysis.series import Series
from depthlaw.compute.scheduler import TICK
from depthlaw.compute.training import RunGroup, train_models
from depthlaw.compute.workers import LocalWorkers, in_a_thread
from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import DataFinder, MissingDataError
from depthlaw.deploy.card import Model, same_code
from depthlaw.deploy.onnx_files import as_onnx
from depthlaw.deploy.running import as_function
from depthlaw.deploy.safetensors_files import as_safetensors, read_safetensors
from depthlaw.deploy.trained import trained_model
from depthlaw.engines.base import Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.run.verify import data_of
from depthlaw.settings.deploy import ExportConfig
from depthlaw.settings.options import validate
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.settings.sweep import Goal
from depthlaw.store.study import Run, Study
from depthlaw.support import machine
from depthlaw.support.outputs import ONNX_MODEL, SAFETENSORS_MODEL, Kind, check_replaceable, write_output

KINDS = {".onnx": ONNX_MODEL, ".safetensors": SAFETENSORS_MODEL}


def check_target(path: Path) -> Kind:
    if path.suffix not in KINDS:
        raise DepthlawError(f"--to must end in .onnx or .safetensors; got {path}.")
    check_replaceable(path, KINDS[path.suffix])
    return KINDS[path.suffix]


def write_model(model: Model, path: Path) -> None:
    """Writes a model to a file, but only if the file's content runs and gives the trained model's answers."""
    kind = check_target(path)
    write_output(path, kind, as_onnx(model) if kind is ONNX_MODEL else _checked_safetensors(model))


def _checked_safetensors(model: Model) -> bytes:
    with TemporaryDirectory() as folder:  # the library reads a file's metadata only from a path
        (path := Path(folder, "model.safetensors")).write_bytes(content := as_safetensors(model))
        again = read_safetensors(path, model.code)
    assert again
    logits_of = as_function(again)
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
    """The run to export: the recommended arm among those that fit the config, at the given or first good seed."""
    if len({series.settings.data for series in found}) > 1:
        raise DepthlawError("the variants are of different data. Give the folder of one variant.")
    owners = {arm: series for series in found for arm in series.arms()}
    fitting = [arm for arm in owners if config.grid in (None, arm.grid) and config.depth in (None, arm.depth)]
    arm = recommend(
        [each for each in fitting if config.depth or not each.failure(owners[each].settings.n_test)], config
    )
    if arm is None:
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


def find_data(study: Study, data: str | None, reading: Reading = AS_FOUND) -> Dataset:
    """A study's dataset, from the path that the user gave, or else from memory, or from where it was last read."""
    if study.dataset is not None and not data:
        return study.dataset
    source = None if data else study.source()
    if source and source.data and Path(source.data).exists():
        try:
            return data_of(study, DataFinder([source.data], source.reading().model_copy(update=reading.changed())))
        except MissingDataError:
            pass  # it has changed since, so the user is asked
    return data_of(study, DataFinder([data] if data else [], reading))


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
    network = study.manifest.network(grid, depth).with_code(same_code(settings, study.manifest.imports, code))
    group, progress = RunGroup(settings, network, (seed,), study.manifest.images()), Progress()
    engine, _ = choose_engine(group.engine_name("auto" if settings.arithmetic == ARITHMETIC else settings.arithmetic))
    with closing(LocalWorkers(engine, machine.cores(), {settings.data: dataset})) as workers:
        workers.divide(group)  # refuses a run that does not fit
        data = workers.data(group)
        progress.cores = max(1, min(workers.most_cores(group), int(workers.budget // group.bytes_on(engine))))
        future = in_a_thread(lambda: train_models(engine, group, data, progress))
        try:
            while not wait([future], TICK).done:
                show(progress.passes / group.passes)
        finally:
            progress.stop()
    ((again, state),) = future.result()
    if again.acc is None:
        raise DepthlawError(f"{run.key} diverged when it was trained again. Give another --seed.")
    if settings.arithmetic == ARITHMETIC and (cause := difference(run, again)):
        raise DepthlawError(
            f"{run.key} did not train again as stored ({cause}). Nothing was written; run depthlaw verify."
        )

    return Retrained(trained_model(engine, group, dataset, data, again, state, goal), run, again)
