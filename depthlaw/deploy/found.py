"""The model that `find` leaves in its folder, which must be the one that the folder's runs recommend."""

import shlex
from pathlib import Path

from depthlaw.analysis.series import series_of
from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.deploy.export import KINDS, choose_run, export_config, write_model
from depthlaw.deploy.onnx_files import OnnxModel
from depthlaw.deploy.safetensors_files import read_safetensors
from depthlaw.errors import DepthlawError
from depthlaw.store.experiment import read_experiment_manifest
from depthlaw.store.study import EXPERIMENT
from depthlaw.store.trials import Trials
from depthlaw.support.outputs import check_replaceable

FOUND_MODELS = ("model.safetensors", "model.onnx")
"""The names of the model files that `find` leaves in its folder."""


def check_room(folder: Path, cure: str = "Move it elsewhere, or choose another --out.") -> None:
    """Refuses a folder in which `find` would replace anything but an earlier model of the same search."""
    for path in (folder / name for name in FOUND_MODELS):
        check_replaceable(path, KINDS[path.suffix], cure)
        if path.is_file() and path.stat().st_size and not _is_model_of(folder, _card_in(path)):
            raise DepthlawError(f"{path} would be overwritten, and it is not a model of this search. {cure}")


def leave_model(model: Model, folder: Path) -> None:
    check_room(folder, f"The runs are kept. Write the model with: {_export_command(folder, Path('FILE.onnx'))}")
    for name in FOUND_MODELS:
        write_model(model, folder / name)


def model_in(folder: Path) -> Path:
    """The model file to use when a folder is given. In a folder of `find`, it must be the recommended model."""
    paths = [folder / name for name in reversed(FOUND_MODELS)]
    left, command = [path for path in paths if path.is_file()], _export_command(folder, paths[0])
    if not left:
        raise DepthlawError(f"{folder} holds no model. Make one with: {command}")
    if not (manifest := read_experiment_manifest(folder)) or not manifest.found:
        return left[0]
    _, run = choose_run(series_of(Trials(folder)), export_config(manifest.goal, {}))
    for path in left:
        origin = (card := _card_in(path)) and card.origin
        if isinstance(origin, SweptRun) and (origin.settings, origin.key) == (run.settings, run.key):
            return path
        # An earlier depthlaw stored no goal. Its model is the one that it named if no search has begun since.
        newest = path.stat().st_mtime >= (folder / EXPERIMENT).stat().st_mtime
        if not manifest.goal and newest and _is_model_of(folder, card):
            return path
    if not _is_model_of(folder, _card_in(left[0])):
        command = _export_command(folder, Path("FILE.onnx"))
    raise DepthlawError(
        f"{left[0]} is not the model that {folder} now recommends, {run.key}. Make that one with: {command}"
    )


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
