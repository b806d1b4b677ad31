"""Results as a Python object."""

import io
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from depthlaw.deploy.calibration import TrainingImages, loss_caution
from depthlaw.deploy.card import Model
from depthlaw.deploy.export import (
    check_target,
    choice_caution,
    choose_run,
    export_config,
    find_data,
    retrain,
    stored_model,
    training_images,
    write_model,
)
from depthlaw.deploy.predict import predict
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.report.as_json import as_json, describe_recommendation
from depthlaw.report.as_tables import run_rows
from depthlaw.report.subject import ReportSet
from depthlaw.report.text import show_report_set
from depthlaw.settings.goal import ExportConfig
from depthlaw.settings.keywords import errors_name_keywords, with_keywords
from depthlaw.store.final import FinalScores
from depthlaw.store.study import Study
from depthlaw.support.terminal import make_console

if TYPE_CHECKING:
    import pandas


class Recommendation(NamedTuple):
    grid: float
    depth: float
    channels: int | None
    acc: float
    values: int | None
    macs: int | None


class Results:
    """A study, an experiment or a table, with its findings. In a notebook it shows its main table and figure."""

    def __init__(self, report_set: ReportSet) -> None:
        if not report_set.reports:
            raise DepthlawError("there is no study there. Give a folder that a sweep wrote.")
        self.report_set = report_set
        self._trained: dict[ExportConfig, Model] = {}

    @property
    def folder(self) -> Path:
        return self.report_set.reports[0].path

    @property
    def variants(self) -> list["Results"]:
        return [Results(ReportSet([report])) for report in self.report_set.reports]

    @property
    def studies(self) -> list[Study]:
        found = [report.series for report in self.report_set.reports if report.series]
        return [
            study for series in found for study in (*series.studies, *([series.final.study] if series.final else []))
        ]

    @property
    def verdict(self) -> str:
        """Whether the best depth grows, shrinks, is constant or is unresolved, for the first variant."""
        return self.report_set.reports[0].findings.verdict.word

    @property
    def recommendation(self) -> Recommendation | None:
        found = self.report_set.recommended()
        return Recommendation(**describe_recommendation(*found)) if found else None

    @property
    def final(self) -> FinalScores | None:
        """The test scores of the model that `find` made, with its costs."""
        final = self.report_set.reports[0].final
        return final.scores if final else None

    def to_dict(self) -> dict[str, Any]:
        """What `depthlaw report --json` prints."""
        return dict(json.loads(as_json(self.report_set)))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each run, as in `depthlaw report --csv`. Without stored runs, a row for each grid and depth."""
        import pandas

        reports = self.report_set.reports
        if all(report.series for report in reports):
            return pandas.DataFrame(run_rows(reports))
        return pandas.DataFrame(
            {"study": each.name, "grid": arm.grid, "depth": arm.depth, "seeds": arm.seeds, "sd": arm.sd}
            | {"acc": None if arm.mean is None else each.scale.sign * arm.mean}
            for each in reports
            for arm in each.arms
        )

    @errors_name_keywords()
    def trained(self, data: Any = None, model: Any = None, test: Any = None, **choice: Any) -> Model:
        """The recommended model, or that of a `grid`, `depth` and `seed`. The first call trains it again.

        Results that were loaded from a folder need any `data`, `test` and `model` that were in memory given again.
        """
        config = export_config(self.report_set.reports[0].findings.goal, choice)
        if config not in self._trained:
            found = [report.series for report in self.report_set.reports if report.series]
            if not found:
                raise DepthlawError("these results have no stored runs, so there is no model to train again.")
            study, run = choose_run(found, config)
            if caution := choice_caution(found, run):
                warnings.warn(caution, stacklevel=3)
            code = ModelCode.of(model) if model else study.manifest.code
            stored = stored_model(study, run, code)
            self._trained[config] = stored or retrain(study, run, find_data(study, data, test=test), config, code).model
        return self._trained[config]

    @errors_name_keywords()
    def export(self, to: str | Path, int8: bool = False, **choice: Any) -> Path:
        """Writes the model that `trained` gives to an .onnx, .safetensors, .tflite or .h file."""
        check_target(Path(to), int8)
        model = self.trained(**choice)

        def images() -> TrainingImages:
            study = next(each for each in self.studies if each.settings == model.card.run().settings)
            return training_images(study, find_data(study, choice.get("data"), test=choice.get("test")))

        if caution := loss_caution(model.card, write_model(model, Path(to), int8, images).card):
            warnings.warn(caution, stacklevel=3)
        return Path(to)

    def predict(
        self, images: Any, scale: tuple[float, float] | None = None, all_classes: bool = False, **choice: Any
    ) -> "pandas.DataFrame":
        """Each image's name, class and probability. `images` is one image, an array, `(images, labels)` or a path.

        `all_classes` adds a column `probability_NAME` for each class. `scale` gives the values of black and white,
        for images whose scale is not certain. Notes on what was changed or left out are given as warnings, and are in
        the frame's `attrs["notes"]`.
        """
        import pandas

        with errors_name_keywords():  # as a decorator it would hide the caller's line from the warnings
            found = predict(self.trained(**choice), images, scale=scale, all_classes=all_classes)
        notes = list(map(with_keywords, found.notes))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        frame = pandas.DataFrame(found.all_columns())
        frame.attrs["notes"] = notes
        return frame

    def __repr__(self) -> str:
        text = io.StringIO()
        show_report_set(make_console(file=text, width=100, force_jupyter=False), self.report_set)
        return text.getvalue()

    def _repr_html_(self) -> str:
        from depthlaw.report.page import as_fragment

        return as_fragment(self.report_set)
