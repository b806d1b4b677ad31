"""A user's module trains by its seed, and is exported and used only as it was trained."""

import json

import numpy as np
import pytest

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.deploy.predict import open_model, predict
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.module_network import ModuleNetwork
from depthlaw.sweep import sweep
from tests.helpers import SMALL, hashes

torch = pytest.importorskip("torch")

from depthlaw.engines.pytorch.measure import Draws, find_draws

IMAGES = load_dataset("sample").images[::600]
ONE_RUN = SMALL | {"grids": [4], "depths": [1], "seeds": [0]}
SOURCE = """
import random
import numpy, torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
{start}
class Net(torch.nn.Linear):
    def forward(self, x):
        head, flat = super().forward, x.flatten(1)
        return {logits}

def build(grid, depth, channels, inputs, classes):
    net = Net(inputs * grid**2, classes)
    net.dropout = torch.nn.Dropout(0.3)
    return net
"""


def module(folder, logits, start=""):
    (folder / "net.py").write_text(SOURCE.format(logits=logits, start=start))
    return f"{folder}/net.py:build"


@pytest.mark.parametrize(
    "logits",
    [
        "head(x.reshape(len(x), -1))",
        "head(flat).squeeze()",
        "head(flat[..., None].squeeze()).log_softmax(dim=1)",
        "torch.stack([head(each) for each in flat])",
        "head(flat.squeeze().reshape(len(flat.squeeze()), -1))",
    ],
)
def test_a_module_that_counts_or_squeezes_its_images_runs_on_any_number(tmp_path, logits):
    own = module(tmp_path, logits)
    # The last batch in which the run is scored has one image.
    results = depthlaw.run_sweep(**ONE_RUN | {"n_test": 197}, model=own, out=tmp_path / "s")
    expected = results.predict(IMAGES)
    for name in ("m.onnx", "m.safetensors"):
        model = open_model(results.export(tmp_path / name), ModelCode.of(own))
        for count in (1, 2, 3, 10):
            found = predict(model, IMAGES[:count])
            assert found.classes == expected["class"][:count].tolist()
            np.testing.assert_allclose(found.probabilities, expected.probability[:count], atol=1e-4)
    assert depthlaw.load(tmp_path / "m.safetensors", own)(torch.zeros(1, 1, 28, 28)).shape == (1, 10)


@pytest.mark.parametrize("logits", ["head(flat) * (2 if x.mean() < 0 else 1)", "head(functional.dropout(flat, 0.2))"])
def test_a_module_that_onnx_cannot_hold_is_written_only_as_safetensors(tmp_path, logits):
    results = depthlaw.run_sweep(**ONE_RUN, model=module(tmp_path, logits), out=tmp_path / "s")
    with pytest.raises(DepthlawError, match="disagrees with the trained model"):
        results.export(tmp_path / "m.onnx", depth=1)
    assert not (tmp_path / "m.onnx").exists() and results.export(tmp_path / "m.safetensors", depth=1).exists()


@pytest.mark.parametrize(
    ("logits", "draws"),
    [
        ("head(flat)", Draws()),
        ("head(self.dropout(flat))", Draws(forward=True)),
        ("head(flat + random.random() * numpy.random.rand())", Draws(forward=True, predicting=True)),
        (
            "checkpoint(self.dropout, head(flat), use_reentrant=False)",
            Draws(forward=True, backward=True),
        ),
    ],
)
def test_the_seed_sets_a_modules_random_numbers_with_any_number_of_jobs(tmp_path, logits, draws):
    own = module(tmp_path, logits)
    assert find_draws(ModuleNetwork(4, 1, 2, model="net.py:build", code=ModelCode.of(own))) == draws
    flags, before = ONE_RUN | {"seeds": range(6), "model": own}, torch.get_rng_state()
    alone, together = (sweep(**flags, jobs=jobs, out=tmp_path / str(jobs)) for jobs in (1, 4))
    assert hashes(alone) == hashes(together) and torch.equal(before, torch.get_rng_state())
    assert [run.correct for run in alone.arms()[4, 1]] == [run.correct for run in together.arms()[4, 1]]


@pytest.mark.parametrize(
    ("start", "files"),
    [
        ("from gains import GAIN", {"gains.py": "GAIN = 1"}),
        ("from kit import GAIN", {"kit/__init__.py": "from .deep import GAIN", "kit/deep.py": "GAIN = 1"}),
        ("import importlib; GAIN = importlib.import_module('late').GAIN", {"late.py": "GAIN = 1"}),
        ("import sys; sys.path.append(__file__[:-6] + 'lib'); from far import GAIN", {"lib/far.py": "GAIN = 1"}),
    ],
    ids=["beside it", "in a package", "by name", "on its own path"],
)
def test_an_edit_to_an_imported_file_is_refused(tmp_path, monkeypatch, start, files):
    monkeypatch.syspath_prepend(tmp_path / "restores the path")
    for name, text in files.items():
        (helper := tmp_path / name).parent.mkdir(exist_ok=True)
        helper.write_text(text)
    flags = ONE_RUN | {"model": module(tmp_path, "head(flat) * GAIN", start), "out": tmp_path / "s"}
    exported = depthlaw.run_sweep(**flags | {"epochs": [5, 6]}).export(tmp_path / "m.safetensors")
    helper.write_text("GAIN = -1")
    for use in (
        lambda: depthlaw.load(exported, flags["model"]),
        lambda: depthlaw.load(tmp_path / "s").export(tmp_path / "m.onnx", model=flags["model"]),
        lambda: sweep(**flags | {"seeds": [1]}),
        lambda: sweep(**flags | {"epochs": 7}),
    ):
        with pytest.raises(DepthlawError, match=f"imports .*{helper.name}, which has changed"):
            use()
    changed = depthlaw.run_sweep(**flags | {"out": tmp_path / "new"}).export(tmp_path / "new.safetensors")
    assert depthlaw.load(changed, flags["model"]).network.forward.__globals__["GAIN"] == -1


def test_an_edit_to_a_file_that_the_model_reads_is_refused(cli, tmp_path):
    (tmp_path / "gain.txt").write_text("1")
    own = module(tmp_path, "head(flat) * GAIN", "GAIN = float(open(__file__[:-6] + 'gain.txt').read())")
    depthlaw.run_sweep(**ONE_RUN, model=own, out=tmp_path / "s").export(tmp_path / "m.safetensors")
    (tmp_path / "gain.txt").write_text("-1")
    assert "no longer computes" in cli("predict", "m.safetensors", "--model", own, "--data", "sample").stderr


def test_a_study_that_recorded_no_imports_is_extended_and_then_records_them(tmp_path):
    (tmp_path / "gains.py").write_text("GAIN = 1")
    flags = ONE_RUN | {"model": module(tmp_path, "head(flat) * GAIN", "from gains import GAIN"), "out": tmp_path / "s"}
    manifest = json.loads((sweep(**flags).folder / "study.json").read_text())
    imports = manifest.pop("imports")
    (tmp_path / "s/study.json").write_text(json.dumps(manifest | {"format": 2}))
    study = sweep(**flags | {"seeds": [1]})
    assert len(study.runs) == 2 and (study.manifest.imports, study.manifest.format) == (imports, 3)
