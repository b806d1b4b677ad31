"""Files that a format wrote must open, whole, in every later depthlaw. Never regenerate tests/format*."""

import json
import shutil

import numpy as np
import pytest

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.report.collect import collect
from depthlaw.resnet.checkpoint import load_checkpoint, weights_sha256
from depthlaw.resnet.train import train
from depthlaw.run.sweep import Sweep
from depthlaw.store import study
from depthlaw.sweep import sweep
from tests.helpers import SMALL, TESTS
from tests.helpers.formats import clips, oblong_photos

STORED = TESTS / "format1"


def test_a_study():
    (report,) = collect([STORED / "study"]).reports
    run = report.series.studies[0].runs[7, 2, 0]
    assert (run.acc, run.test_acc, run.loss, run.hashes.weights[:8]) == (0.2, 0.104, (3.138114,), "4782c831")
    assert report.arms[0].hits.sum() == 8 and not report.series.missing


@pytest.mark.parametrize("suffix", ["", "_0123abcd"])
def test_a_format_1_study_is_found_in_its_default_folder_extended_and_verified(cli, tmp_path, suffix):
    """With the suffix, the plain name holds other settings, as after an edit of the config."""
    folder = (
        tmp_path
        / f"results/original_data-sample_split-official_epochs-1_batch-16_channels-2_n_train-60_n_test-40{suffix}"
    )
    shutil.copytree(STORED / "study", folder)
    if suffix:
        sweep(**SMALL, out=str(folder).removesuffix(suffix))
    flags = "--data sample --split official --epochs 1 --batch 16 --channels 2 --n-train 60 --n-test 40"
    assert "1 stored, 1 to train" in " ".join(cli("sweep", *flags.split(), "--grids", 7, "--depths", 2).stdout.split())
    old, new = (json.loads((folder / f"runs/g7-d2-s{seed}.json").read_text()) for seed in (0, 1))
    assert (old["format"], old["settings"]) == (new["format"], new["settings"])
    assert "2 runs gave the stored bits" in cli("verify", folder, "--all").stdout


def test_a_format_2_experiment_and_its_models(cli):
    stored = STORED.with_name("format2")
    (report,) = collect([stored / "experiment"]).reports
    assert (
        report.series.settings.warmup == 0.2 and report.series.choices[7, 2].value == 0.01 and not report.series.missing
    )
    assert cli("verify", stored / "experiment", "--all").returncode == 0
    for name in ("model.onnx", "model.safetensors"):
        assert json.loads(cli("predict", stored / name, "--data", "sample", "--json").stdout)[
            "accuracy"
        ] == pytest.approx(0.6285, abs=1e-3)


def test_a_format_3_study_and_its_models(cli):
    stored = STORED.with_name("format3")
    (report,) = collect([stored / "study"]).reports
    settings, (run,) = report.series.settings, report.series.all_runs()
    assert (settings.model, settings.split, settings.optimizer, run.score) == ("convnet", "stratified", "muon", 0.75)
    assert cli("verify", stored / "study", "--all").returncode == 0
    for name in ("model.onnx", "model.safetensors"):
        found = json.loads(cli("predict", stored / name, "--data", "sample", "--json").stdout)
        assert found["accuracy"] == pytest.approx(0.7537, abs=1e-3)


def test_a_format_3_folder_from_find(cli):
    stored = STORED.with_name("format3") / "find"
    (report,) = collect([stored]).reports
    assert report.final.run.settings.horizons == ((0, 6), (1, 2)) and report.final.scores.test_acc == 0.778
    assert cli("verify", stored, "--all").returncode == cli("export", stored).returncode == 0
    found = json.loads(cli("predict", stored, "--data", "sample", "--json").stdout)
    assert found["accuracy"] == pytest.approx(0.795, abs=1e-3)


def test_a_checkpoint_and_an_index():
    pytest.importorskip("torch")
    from depthlaw.resnet.encoder import embed, load_encoder
    from depthlaw.resnet.evaluate import evaluate
    from depthlaw.resnet.retrieval import load_index

    assert evaluate(STORED / "net", device="cpu").accuracy == pytest.approx(0.515, abs=0.002)
    encoder, index = load_encoder(str(STORED / "net")), load_index(STORED / "index.safetensors")
    assert encoder.fingerprint() == index.record.fingerprint and index.names[3] == "image 3 (T-shirt/top)"
    np.testing.assert_allclose(embed(encoder, load_sample().images[:4], "cpu"), index.embeddings, atol=1e-5)


@pytest.mark.parametrize("name", ["icons", "deep"])
def test_a_format_3_study_of_cropped_photos_verifies_extends_and_exports(cli, tmp_path, name):
    sample = load_sample()
    oblong_photos(tmp_path / name, sample.images[::50, ..., 0], sample.labels[::50], deep=name == "deep")
    shutil.copytree(STORED.with_name("format3") / name, tmp_path / "s")
    flags = f"--data {name} --grids 7 --depths 2 --epochs 8 --batch 16 --channels 4 --lr 0.01 --out s".split()
    assert "1 stored, 1 to train" in " ".join(cli("sweep", *flags).stdout.split())
    assert "2 runs gave the stored bits" in cli("verify", "s", "--all", "--data", name).stdout
    assert "cut out its centre" in " ".join(cli("export", "s", "--depth", 2).stdout.split())
    assert "other settings: data is" in cli("sweep", *flags, "--fit", "squeeze").stderr


def test_a_format_4_study_of_sequences_and_its_model(cli, tmp_path):
    stored, (x, y, _) = STORED.with_name("format4"), clips()
    np.savez(tmp_path / "clips.npz", x=x, y=y)
    (report,) = collect([stored / "study"]).reports
    assert (report.series.settings.split, len(set(report.arms[0].groups))) == ("separated", 13)
    assert cli("verify", stored / "study", "--data", "clips.npz").returncode == 0
    found = json.loads(cli("predict", stored / "model.onnx", "--data", "clips.npz", "--json").stdout)
    assert found["accuracy"] == pytest.approx(0.6925, abs=3e-3)


def test_a_format_4_folder_from_find_with_mobile_and_a_temperature(cli):
    stored = STORED.with_name("format4") / "find"
    (report,) = collect([stored]).reports
    assert (report.final.scores.test_acc, report.final.scores.temperature) == (0.693, 0.615)
    assert report.final.run.settings.model == "mobile" and report.findings.goal.max_ram == 12288
    assert cli("verify", stored, "--all").returncode == cli("export", stored).returncode == 0


def test_a_format_4_checkpoint_resumes_to_the_same_bits_on_any_machine(tmp_path):
    shutil.copytree(STORED.with_name("format4") / "net", tmp_path / "net")
    train(data="sample", n_train=200, epochs=2, base_width=3, layers="1,1", out=tmp_path / "net")
    assert weights_sha256(load_checkpoint(tmp_path / "net").weights)[:16] == "c73d6a01806ea8c7"


@pytest.mark.parametrize(
    ("stored", "flags"),
    [
        ("format1/study", "--split official --epochs 1 --batch 16 --channels 2 --n-train 60 --n-test 40"),
        (
            "format2/experiment",
            "--lr 0.01 0.04 0.16 --tune lr --epochs 3 --batch 16 --channels 2 --warmup 0.2 --n-train 200 --n-test 40",
        ),
        (
            "format3/study",
            "--model convnet --optimizer muon --epochs 3 --batch 32 --schedule linear --warmup 0.1 --head-lr scaled "
            "--macs-target 20000 --flip --shift 0.0625 --label-smoothing 0.1 --metric balanced --n-train 600 "
            "--n-test 200",
        ),
    ],
)
def test_each_format_extends_verifies_and_exports(cli, tmp_path, stored, flags):
    shutil.copytree(TESTS / stored, tmp_path / "s")
    before = {path: path.read_bytes() for path in (tmp_path / "s").rglob("runs/*.json")}
    swept = cli("sweep", "--data", "sample", *flags.split(), "--grids", 7, "--depths", 2, "--out", "s")
    assert f"{len(before)} stored, 1 to train" in " ".join(swept.stdout.split())
    assert all(path.read_bytes() == content for path, content in before.items())
    assert f"{len(before) + 1} runs gave the stored bits" in cli("verify", "s", "--all").stdout
    assert "to the bit" in " ".join(cli("export", "s", "--depth", 2, "--seed", 0).stdout.split())
    assert len(json.loads(cli("predict", "model.onnx", "--data", "sample", "--json").stdout)["images"]) == 6000


def test_a_sweep_reads_each_stored_run_once_and_sees_those_added_before_it_has_the_lock(tmp_path, monkeypatch):
    request = Sweep(**SMALL | {"seeds": [0]}, out=tmp_path)
    request.finish()
    late = Sweep(**SMALL, out=tmp_path)
    added = sweep(**SMALL, out=tmp_path).runs.keys() - request.results().runs.keys()
    paths, read_record = [], study.read_record
    monkeypatch.setattr(study, "read_record", lambda kind, path: paths.append(path) or read_record(kind, path))
    assert len(late.finish().runs) == 8
    assert [path for path in paths if path.parent.name == "runs"] == [
        study.run_path(tmp_path, k) for k in sorted(added)
    ]
