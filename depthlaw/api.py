"""What `import depthlaw` gives. docs/python.md shows it in use."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthlaw.data.formats.listing import File
from depthlaw.deploy.card import Model
from depthlaw.deploy.predict import open_model
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.find.job import FindJob, Watcher
from depthlaw.model.code import ModelCode
from depthlaw.report.collect import collect, read_run_table
from depthlaw.report.subject import ReportSet, of_results
from depthlaw.resnet.embeddings import embed as embed
from depthlaw.results import Results
from depthlaw.settings.find import FindConfig
from depthlaw.settings.keywords import errors_name_keywords, keywords_of
from depthlaw.settings.options import validate
from depthlaw.settings.report import ReportConfig
from depthlaw.settings.sweep import SweepConfig
from depthlaw.store.study import RESNET
from depthlaw.sweep import sweep

if TYPE_CHECKING:
    import pandas
    import torch

TEST = "Your own test set, in any form that data takes. It is never trained on, and chooses nothing."


@errors_name_keywords()
@keywords_of(SweepConfig, test=TEST)
def run_sweep(config: str | Path | None = None, **settings: Any) -> Results:
    """Trains a model for every grid, depth and seed, as `depthlaw sweep` does.

    `data` may also be `(images, labels)` or a PyTorch or Hugging Face dataset, and `model` a function. A list may be
    any sequence.
    """
    return Results(of_results(sweep(config, **settings)))


@errors_name_keywords()
@keywords_of(FindConfig, test=TEST)
def find(data: Any = None, **settings: Any) -> Results:
    """Finds the best model for some images within a time and a budget, as `depthlaw find` does.

    `time` is like "10m", or seconds. `data` and `model` are as in `run_sweep`. An interrupt finishes a model in a few
    seconds.
    """
    job = FindJob({"data": data} | settings)
    job.carry_out(Watcher())
    return Results(of_results(job.trials))


@errors_name_keywords()
@keywords_of(ReportConfig)
def analyse(*sources: "str | Path | Results | pandas.DataFrame", **settings: Any) -> Results:
    """Analyses stored results, as `depthlaw report` does, or a DataFrame that has a row for each run."""
    config = validate(ReportConfig, {}, settings, None)
    if len(sources) == 1 and hasattr(sources[0], "to_csv"):
        frame: Any = sources[0]
        content = frame.to_csv(index=any(frame.index.names)).encode()
        reports = read_run_table(
            File("the DataFrame", ("runs.csv",), len(content), lambda: io.BytesIO(content)), "runs", config
        )
        return Results(ReportSet(reports, len(reports) > 1))
    paths = [each.folder if isinstance(each, Results) else each for each in sources]
    if not paths or not all(isinstance(each, str | Path) for each in paths):
        raise DepthlawError("analyse takes some paths or results, or one DataFrame of runs.")
    results = Results(collect([Path(each).expanduser() for each in paths], config))
    # Arrays and code that were given in this process are not on disk, and a model needs them.
    given = {study.settings: study for each in sources if isinstance(each, Results) for study in each.studies}
    for study in results.studies:
        if earlier := given.get(study.settings):
            study.dataset, study.manifest = earlier.dataset, study.manifest.with_code(earlier.manifest.code)
    return results


@errors_name_keywords()
def load(path: str | Path, model: Any = None) -> "Results | torch.nn.Module":
    """The results in a study's or an experiment's folder, or an exported or trained model as a module.

    A module takes float32 [image, channel, row, column] from 0 to 1, gives logits, and has its `classes`. `model` is
    the function or the FILE.py:FUNCTION that builds a model of your own, which is never taken from a stored file.
    """
    path = Path(path).expanduser()
    if path.suffix not in (".onnx", ".safetensors") and not (path / RESNET).exists():
        return analyse(path)
    require_torch("loading a model as a module")
    from depthlaw.deploy.torch_modules import Classifier, Frozen

    opened = open_model(path, ModelCode.of(model) if model else None)
    return Classifier(opened) if isinstance(opened, Model) else Frozen(opened.card, opened)
