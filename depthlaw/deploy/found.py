"""The model that `find` leaves in its folder."""

import shlex
from pathlib import Path

from depthlaw.analysis.series import series_of
from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.deploy.export import KINDS, as_content, choose_run, export_config
from depthlaw.deploy.onnx_files import OnnxModel
from depthlaw.deploy.safetensors_files import read_safetensors
from depthlaw.errors import DepthlawError
from depthlaw.store.experiment import read_experiment_manifest
from depthlaw.store.final import EARLIER_MODEL, FOUND_MODELS, Final, latest_final_in
from depthlaw.store.study import EXPERIMENT
from depthlaw.store.trials import Trials
from depthlaw.support.files import write_atomically
from depthlaw.support.outputs import ONNX_MODEL, SAFETENSORS_MODEL, check_replaceable


def check_room(folder: Path, cure: str = "Move it elsewhere, or choose another --out.") -> None:
    """Refuses a folder in which `find` would replace anything but an earlier model of the same search."""
    for path in (folder / name for name in FOUND_MODELS):
        check_replaceable(path, KINDS[path.suffix], cure)
        if path.is_file() and path.stat().st_size and not _is_model_of(folder, _card_in(path)):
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


def model_in(folder: Path) -> Path:
    """The model file to use when a folder is given. In a folder of `find`, that is the final run's."""
    manifest = read_experiment_manifest(folder)
    final = latest_final_in(Trials(folder)) if manifest and manifest.found else None
    paths = [(final.folder if final else folder) / name for name in reversed(FOUND_MODELS)]
    if manifest and manifest.search and not final:
        raise DepthlawError(f"the last find in {folder} was stopped before it had a model. Run its command again.")
    if not (left := [path for path in paths if path.is_file()]):
        raise DepthlawError(f"{folder} holds no model. Make one with: {_export_command(folder, paths[0])}")
    # In format 2, `find` stored no final run. Its model is the one that it named if no search has begun since.
    if manifest and manifest.found and not final and left[0].stat().st_mtime < (folder / EXPERIMENT).stat().st_mtime:
        _, run = choose_run(series_of(Trials(folder)), export_config(manifest.goal, {}))
        origin = (card := _card_in(left[0])) and card.origin
        if not isinstance(origin, SweptRun) or (origin.settings, origin.key) != (run.settings, run.key):
            command = _export_command(folder, paths[0] if _is_model_of(folder, card) else Path("FILE.onnx"))
            raise DepthlawError(
                f"{left[0]} is not the model that {folder} now recommends, {run.key}. Make that one with: {command}"
            )
    return left[0]


def model_caution(path: Path) -> str | None:
    """Returns a sentence if the model in a folder is not that of its last `find`."""
    manifest = read_experiment_manifest(path) if path.is_dir() else None
    return EARLIER_MODEL if manifest and manifest.finals and not manifest.final else None


def _export_command(folder: Path, target: Path) -> str:
    return shlex.join(["depthlaw", "export", str(folder), "--to", str(target)])


def _card_in(path: Path) -> Card | None:
    """The description stored in a model file, or None unless the file is as depthlaw wrote it."""
    try:
        model = OnnxModel(path.read_bytes(), path) if path.suffix == ".onnx" else read_safetensors(path, None)
    except DepthlawError:
        return None
    return model.card if model else None


def _is_model_of(folder: Path, card: Card | None) -> bool:
    """Whether the model is of a run that the experiment in `folder` holds."""
    if not (card and isinstance(origin := card.origin, SweptRun) and (folder / EXPERIMENT).exists()):
        return False
    studies = Trials(folder).studies.values()
    return any(study.settings == origin.settings and origin.key in study.runs for study in studies)
