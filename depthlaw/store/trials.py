"""Every run under one folder. A study is known by its settings, and never by its folder's name."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from depthlaw.data.dataset import Dataset
from depthlaw.data.info import DataInfo
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import RunRange
from depthlaw.store.experiment import TUNING, ExperimentManifest, read_experiment_manifest
from depthlaw.store.folders import check_same_settings, folder_name, short_hash
from depthlaw.store.study import EXPERIMENT, MANIFEST, Manifest, Run, Source, Study, open_study, stored_settings
from depthlaw.support.files import exclusive, write_atomically
from depthlaw.support.records import read_record

SUMMARY_SECONDS = 2.0


class Trials:
    """A study's folder or an experiment's. Methods that write may be called only inside `with trials.writing()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.experiment: ExperimentManifest | None = read_experiment_manifest(folder)
        self.places: dict[Settings, str] = {}
        """The subfolder of each study that has begun or been proposed."""
        self.studies: dict[str, Study] = {}
        self._read()

    def _read(self) -> None:
        patterns = (f"*/{MANIFEST}", f"{TUNING}/*/{MANIFEST}") if self.experiment else (MANIFEST,)
        folders = sorted(path.parent for pattern in patterns for path in self.folder.glob(pattern))
        known = {study.folder: study.runs.values() for study in self.studies.values()}
        studies = (open_study(folder, known=known.get(folder, ())) for folder in folders)
        self.studies = {study.folder.relative_to(self.folder).as_posix(): study for study in studies}
        for place, study in sorted(self.studies.items(), key=lambda item: bool(item[1].runs)):
            self.places[study.settings] = place

    def study(self, manifest: Manifest, dataset: Dataset, tuning: bool = False, name: str | None = None) -> Study:
        """The study of these settings, ready to train. If there is none, an empty one gets a folder of its own."""
        if (place := self.places.get(manifest.settings)) is None:
            place = self.places[manifest.settings] = self._new_place(manifest, tuning, name)
        if place not in self.studies:
            check_same_settings(self.folder / place, stored_settings(self.folder / place), dict(manifest.settings))
            self.studies[place] = open_study(self.folder / place, manifest)
        study = self.studies[place]
        if study.dataset is None:
            for other in self.studies.values():
                manifest.check_code_of(self.folder, other.manifest)
            data = study.manifest.data.model_copy(update={"classes": manifest.data.classes})  # which may be renamed
            kept = {"data": data, "planned": study.manifest.planned, "counts": study.manifest.counts}
            study.manifest, study.dataset = manifest.model_copy(update=kept), dataset
        study.manifest.counts.update(manifest.counts)
        return study

    def _new_place(self, manifest: Manifest, tuning: bool, name: str | None) -> str:
        """Returns the name, or one made from the experiment's axes. If another study has it, a hash is added."""
        if not self.experiment:
            return "."
        values = dict(manifest.settings) | {"data": manifest.data.name}
        named = {key: "none" if values[key] is None else values[key] for key in self.experiment.axes}
        name = name or folder_name(named | {"held_out_from": None if tuning else values["held_out_from"]})
        parent = f"{TUNING}/" if tuning else ""
        taken = {place.casefold() for place in (*self.places.values(), *self.studies)}
        if (parent + name).casefold() in taken:
            name = f"{short_hash(dict(manifest.settings))}_{name}"
        return parent + name

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder against other sweeps, and leaves every summary up to date."""
        with ExitStack() as self._locks:
            self._locks.enter_context(exclusive(self.folder))
            self._read()  # another sweep may have added runs before the lock was had
            self._summary_due: dict[Settings, float] = {}
            try:
                yield
            finally:
                for settings in self._summary_due:
                    self.studies[self.places[settings]].write_summary()

    def begin(self, study: Study, planned: RunRange | None, source: Source) -> None:
        """Makes a study ready for `add`, and records which runs are wanted of it and where its inputs are."""
        if study.settings not in self._summary_due:
            if study.folder != self.folder:
                self._locks.enter_context(exclusive(study.folder))
            study.plan(planned)
            study.remember(source)
            self._summary_due[study.settings] = 0

    def describe(self) -> None:
        """Writes `experiment.json`, if it has changed."""
        if self.experiment and self.experiment != read_experiment_manifest(self.folder):
            write_atomically(self.folder / EXPERIMENT, self.experiment.model_dump_json(indent=2) + "\n")

    def add(self, run: Run) -> None:
        study = self.studies[self.places[run.settings]]
        study.add(run)
        if (now := time.monotonic()) > self._summary_due[run.settings]:
            study.write_summary()
            self._summary_due[run.settings] = now + max(SUMMARY_SECONDS, 20 * (time.monotonic() - now))


def open_results(folder: Path) -> Study | Trials:
    """The study or the experiment in a folder."""
    return Trials(folder) if read_experiment_manifest(folder) else open_study(folder)


def stored_data(folder: Path) -> DataInfo | None:
    """The description of the data that the results in a folder were made from, or None if it has no results."""
    paths = sorted(folder.glob(f"*/{MANIFEST}" if (folder / EXPERIMENT).exists() else MANIFEST))
    return next((read_record(Manifest, path).data for path in paths), None)
