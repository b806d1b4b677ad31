"""Says which model file a folder stands for, and whether a file is a model of that folder's runs."""

import shlex
from pathlib import Path

from depthlaw.analysis.series import series_of
from depthlaw.deploy.card import Card, SweptRun
from depthlaw.deploy.export import choose_run, export_config
from depthlaw.deploy.onnx_files import OnnxModel
from depthlaw.deploy.safetensors_files import read_safetensors
from depthlaw.errors import DepthlawError
from depthlaw.store.experiment import read_experiment_manifest
from depthlaw.store.final import EARLIER_MODEL, FOUND_MODELS, latest_final_in
from depthlaw.store.study import EXPERIMENT
from depthlaw.store.trials import Trials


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
        origin = (card := card_in(left[0])) and card.origin
        if not isinstance(origin, SweptRun) or (origin.settings, origin.key) != (run.settings, run.key):
            command = _export_command(folder, paths[0] if is_model_of(folder, card) else Path("FILE.onnx"))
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


def card_in(path: Path) -> Card | None:
    """The description stored in a model file, or None unless the file is as depthlaw wrote it."""
    try:
        model = OnnxModel(path.read_bytes(), path) if path.suffix == ".onnx" else read_safetensors(path, None)
    except DepthlawError:
        return None
    return model.card if model else None


def is_model_of(folder: Path, card: Card | None) -> bool:
    """Whether the model is of a run that the experiment in `folder` holds."""
    if not (card and isinstance(origin := card.origin, SweptRun) and (folder / EXPERIMENT).exists()):
        return False
    studies = Trials(folder).studies.values()
    return any(study.settings == origin.settings and origin.key in study.runs for study in studies)
