"""A study's folder: `study.json`, a file for each run, and the derived `depth_law.json`."""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, ConfigDict, Field, PrivateAttr, WrapValidator, model_validator

from depthlaw.data.dataset import Dataset
from depthlaw.data.info import DataInfo
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.families import network_of
from depthlaw.model.network import Counts, Network
from depthlaw.model.scores import Scores, unpack_labels
from depthlaw.settings.reading import Reading
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import Placement, RunKey, RunRange
from depthlaw.support.files import write_atomically
from depthlaw.support.records import DamagedFileError, Record, is_absent, read_record

MANIFEST = "study.json"
SUMMARY = "depth_law.json"
SOURCE = "source.json"
EXPERIMENT = "experiment.json"
RESNET = "resnet.json"
"""Marks the folder of a ResNet, which is not a study."""


class Manifest(Record):
    format: int = 1
    settings: Settings
    data: DataInfo
    planned: tuple[RunRange, ...] = ()
    """The runs that the last sweep asked for and those that earlier sweeps finished, to tell which are missing."""
    commonest: float | None = None
    """The share of the held-out images that their commonest class has, which any model should beat."""
    held_out_labels: str | None = Field(None, exclude_if=is_absent)
    """The held-out labels from `pack_labels`. Only the balanced metric stores them, to estimate its noise."""
    held_out_groups: str | None = Field(None, exclude_if=is_absent)
    """The number of each held-out image's group, packed likewise, if any two share one."""
    counts: dict[str, Counts] = Field(default_factory=dict, exclude_if=is_absent)
    """The counted costs of a PyTorch module, by `grid/depth`, so that a report has to build nothing."""
    imports: dict[str, str] = Field(default_factory=dict, exclude_if=is_absent)
    """For a user's model, the SHA-256 of each of the user's own modules that its file imports, by name."""
    revision: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = Field(None, exclude_if=is_absent)
    """For a pretrained model, the commit on the Hub that has its weights."""
    _code: ModelCode | None = PrivateAttr(None)
    """The user's code that builds the model. It is private, so that a stored file can never name code to run."""

    @model_validator(mode="after")
    def _describes_each_held_out_image(self) -> Self:
        labels = (self.held_out_labels or "") if self.settings.metric == "balanced" else None
        for packed in (labels, self.held_out_groups):
            if packed is not None and len(unpack_labels(packed)) != self.settings.n_test:
                raise ValueError("it lacks a label or a group for each held-out image")
        return self

    def with_code(self, code: ModelCode | None) -> Self:
        """The manifest with a user's code. Its imports' hashes need format 3, since format 2 would ignore them."""
        imports = {"imports": dict(code.imports), "format": max(3, self.format)} if code and code.imports else {}
        manifest = self.model_copy(update=imports)
        manifest._code = code
        return manifest

    @property
    def code(self) -> ModelCode | None:
        return self._code

    def check_code_of(self, folder: Path, stored: "Manifest") -> None:
        """Refuses to add runs to `folder` if they are of the same model's file, and what it imports has changed."""
        if self._code and stored.settings.model_sha256 == self._code.sha256:
            self._code.check_imports(stored.imports, f"Restore it to add to {folder}, or choose another --out.")

    def network(self, grid: int, depth: int) -> Network:
        shape = (grid, depth, self.data.shape[2], len(self.data.classes))
        return network_of(self.settings, *shape, self._code, self.counts.get(f"{grid}/{depth}"), self.revision)

    def runs_in(self, wanted: RunRange) -> list[RunKey]:
        """The wanted runs, without those whose network cannot fit the target for values or multiplies."""
        arms = [arm for arm in product(wanted.grids, wanted.depths) if self.network(*arm).channels]
        return [RunKey(*arm, seed) for arm in arms for seed in wanted.seeds]

    def images(self) -> int:
        """The number of images in all parts of the split."""
        official = self.data.official_test if self.settings.split != "pooled" and not self.settings.test_part else 0
        return self.settings.n_train + self.settings.n_test + official


class Source(Record, Placement, Reading):
    """The part of the last request that is no part of a study's identity: its paths, and where it trained."""

    model_config = ConfigDict(extra="forbid")

    data: str | None = None
    test: str | None = None
    model: str | None = None
    """Shown in advice, and never imported from here."""
    tuned_from: str | None = None


class Hashes(Record):
    """SHA-256 of what went into a run and what came out."""

    data: str
    """The scaled images at this grid, and their labels."""
    initial: str
    order: str
    """The first epoch's order of images."""
    weights: str | None


@lru_cache(64)
def _settings_in(text: str) -> Settings:
    return Settings.model_validate(json.loads(text))


def _validated_once(value: Any, validate: Callable[[Any], Settings]) -> Settings:
    """Every run file of a study repeats its settings, and validating them each time would double the time to read."""
    return _settings_in(json.dumps(value)) if isinstance(value, dict) else validate(value)


class Run(Record):
    format: int = 1
    grid: int = Field(ge=1)
    depth: int = Field(ge=1)
    seed: int
    status: Literal["ok", "diverged"]
    acc: float | None
    """The accuracy on the held-out images."""
    train_acc: float | None
    test_acc: float | None = None
    """The accuracy on the data's own test part, unless the split is pooled."""
    balanced: Scores | None = Field(None, exclude_if=is_absent)
    """With the balanced metric, these are the balanced accuracies. The three above are always plain ones."""
    loss: tuple[float | None, ...]
    """The mean over each epoch; null in the epoch where it was not finite."""
    hashes: Hashes
    settings: Annotated[Settings, WrapValidator(_validated_once)]
    engine: str
    hardware: str
    versions: dict[str, str]
    seconds: float
    finished: AwareDatetime
    correct: str | None
    """Which held-out images it got right: see `pack_bits`."""

    @property
    def key(self) -> RunKey:
        return RunKey(self.grid, self.depth, self.seed)

    @property
    def scores(self) -> Scores:
        """Gives the scores by the study's metric."""
        return self.balanced or Scores(acc=self.acc, train_acc=self.train_acc, test_acc=self.test_acc)

    @property
    def score(self) -> float | None:
        """Gives the held-out score by the study's metric, or None if the run diverged."""
        return self.balanced.acc if self.balanced else self.acc

    def correct_bits(self) -> np.ndarray:
        """One bit for each held-out image, as `np.packbits` gives them."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.correct or "")), np.uint8)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        results = (self.acc, self.train_acc, self.correct, self.hashes.weights)
        if any((result is None) != (self.status == "diverged") for result in results):
            raise ValueError(f"its results do not fit the status {self.status}")
        if self.status == "ok":
            if (self.balanced is None) == (self.settings.metric == "balanced"):
                raise ValueError(f"its scores do not fit the metric {self.settings.metric}")
            if len(self.loss) != self.settings.epochs_trained() or None in self.loss:
                raise ValueError("it lacks a loss for each epoch")
            try:
                bits = self.correct_bits()
            except zlib.error:
                raise ValueError("its list of correct images is corrupt") from None
            images = self.settings.n_test
            if len(bits) != -(-images // 8) or int(np.bitwise_count(bits).sum()) / images != self.acc:
                raise ValueError("its accuracy does not match its list of correct images")
        return self


def pack_bits(correct: np.ndarray) -> str:
    """Booleans as base64 of zlib of bits, the first image in the first byte's high bit."""
    return base64.b64encode(zlib.compress(np.packbits(correct).tobytes(), 9)).decode()


@dataclass
class Study:
    folder: Path
    manifest: Manifest
    runs: dict[RunKey, Run] = field(default_factory=dict)
    damaged: dict[Path, str] = field(default_factory=dict)
    """Run files that were left out, and why."""
    dataset: Dataset | None = field(default=None, repr=False)
    """Its images, if this process has trained on them."""

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    def missing(self) -> list[RunKey]:
        """Runs that a sweep asked for and that are not here."""
        return sorted(
            {key for block in self.manifest.planned for key in self.manifest.runs_in(block)} - self.runs.keys()
        )

    def arms(self) -> dict[tuple[int, int], list[Run]]:
        """The runs of each (grid, depth), all in ascending order."""
        arms = defaultdict(list)
        for key in sorted(self.runs):
            arms[key.grid, key.depth].append(self.runs[key])
        return dict(arms)

    def summary(self) -> dict[str, dict[str, Any]]:
        """The content of `depth_law.json`."""
        summary = {}
        for (grid, depth), runs in self.arms().items():
            network = self.manifest.network(grid, depth)
            accuracies = [run.acc for run in runs if run.acc is not None]
            summary[f"{grid}/{depth}"] = {
                "acc": float(np.mean(accuracies)) if accuracies else None,
                "sd": float(np.std(accuracies)) if accuracies else None,
                "K": network.script_values,
                "macs": network.macs,
                "reach": network.reach,
                "chan": network.channels,
                "head": network.head_values,
                "values": network.values,
                "runs": [
                    {"seed": run.seed, "status": run.status, "acc": run.acc, "weights": run.hashes.weights}
                    for run in runs
                ],
            }
            if balanced := [run.score for run in runs if run.balanced]:
                summary[f"{grid}/{depth}"]["balanced_acc"] = float(np.mean(np.array(balanced)))
        return summary

    def plan(self, wanted: RunRange | None) -> None:
        """Writes the manifest, with these runs wanted in place of any earlier request that was left unfinished."""
        runs_in = self.manifest.runs_in
        finished = {old: keys for old in self.manifest.planned if (keys := set(runs_in(old))) <= self.runs.keys()}
        kept = [old for old, keys in finished.items() if not any(keys < other for other in finished.values())]
        if wanted and not any(set(runs_in(wanted)) <= finished[old] for old in kept):
            kept.append(wanted)
        self.manifest = self.manifest.model_copy(update={"planned": tuple(kept)})
        write_atomically(self.folder / MANIFEST, self.manifest.model_dump_json(indent=2) + "\n")

    def source(self) -> Source | None:
        """Where the last sweep on this machine read the data, unless that is built in."""
        with suppress(DepthlawError):
            return read_record(Source, self.folder / SOURCE)
        return None

    def remember(self, source: Source) -> None:
        """Writes `source.json`, unless there is nothing to say or another program has a file of that name."""
        stored = self.source()
        if source != (stored or Source()) and (stored or not (self.folder / SOURCE).exists()):
            write_atomically(self.folder / SOURCE, json.dumps(source.changed(), indent=2) + "\n")

    def add(self, run: Run) -> None:
        path = run_path(self.folder, run.key)
        if self.damaged.pop(path, None):
            names = (path.with_suffix(f".damaged{number or ''}") for number in count())
            path.replace(next(name for name in names if not name.exists()))
        write_atomically(path, run.model_dump_json() + "\n")
        self.runs[run.key] = run

    def write_summary(self) -> None:
        write_atomically(self.folder / SUMMARY, json.dumps(self.summary(), indent=2, allow_nan=False) + "\n")


def run_name(key: RunKey) -> str:
    return f"g{key.grid}-d{key.depth}-s{key.seed}.json"


def run_path(folder: Path, key: RunKey) -> Path:
    return folder / "runs" / run_name(key)


def open_study(folder: str | Path, new: Manifest | None = None, known: Iterable[Run] = ()) -> Study:
    """Reads a study, or takes the manifest `new` if it has none. Damaged run files are left out, and listed.

    The files of runs that are `known` already are not read again.
    """
    folder = Path(folder)
    manifest = read_record(Manifest, folder / MANIFEST) if (folder / MANIFEST).is_file() else new
    if manifest is None:
        raise DepthlawError(f"{folder} is not a study: it has no {MANIFEST}. Give a folder that a sweep wrote.")
    study, read = Study(folder, manifest), {run_name(run.key): run for run in known}
    for path in _run_files(folder):
        try:
            run = read.get(path.name) or read_record(Run, path)
            if run.settings != study.settings:
                raise DamagedFileError(path, f"it has another {', '.join(run.settings.differences(study.settings))}")
            if path.name != run_name(run.key):
                raise DamagedFileError(path, f"it holds the run {run_name(run.key)}")
            study.runs[run.key] = run
        except DamagedFileError as error:
            study.damaged[path] = error.reason
    return study


def stored_settings(folder: Path) -> dict[str, Any] | None:
    """The settings of the study in `folder`, or None if one could begin there without overwriting anything."""
    if (folder / MANIFEST).exists():
        return dict(read_record(Manifest, folder / MANIFEST).settings)
    for path in _run_files(folder):
        return dict(read_record(Run, path).settings)
    if (folder.exists() and not folder.is_dir()) or any((folder / name).exists() for name in (SUMMARY, RESNET)):
        raise DepthlawError(f"{folder} holds something that is not a depthlaw study. Choose another --out.")
    return None


def _run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("runs/g[0-9]*-d[0-9]*-s[0-9]*.json"), key=lambda path: path.name)
