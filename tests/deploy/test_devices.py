"""Models for microcontrollers are held against the float model, LiteRT and TFLite Micro."""

import re
import subprocess
import sys
from collections import defaultdict

import numpy as np
import onnx
import pytest

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.deploy.card import Layers
from depthlaw.engines.dense import DenseNetwork
from depthlaw.errors import DepthlawError
from depthlaw.model.convnet import Convnet
from depthlaw.model.mobile import Mobile
from depthlaw.model.resnet import ResNet
from depthlaw.model.weights import initial_weights
from depthlaw.settings.goal import Budget
from tests.helpers.formats import npz
from tests.helpers.in_process import run

pytest.importorskip("ai_edge_litert")

from depthlaw.deploy.c_header import as_header
from depthlaw.deploy.tflite import TfliteModel, as_tflite

NETWORKS = [
    Mobile(32, 7, 15, 3),
    Mobile(32, 12, 30, 3, widening=1.2),
    Mobile(96, 5, 9, 3, classes=6),
    Mobile(14, 9, 8, classes=2),
    Convnet(32, 4, 17, 3),
    Convnet(28, 8, 9, residual=True),
    Convnet(16, 3, 12, downsample=False, classes=100),
    ResNet(28, 9, 16, blocks=(3, 3, 3)),
    ResNet(21, 3, 5, 3, blocks=(1, 2), has_bottlenecks=True),
    ResNet(16, 2, 8, 3, blocks=(1, 1), is_plain=True),
]
QUICK = {"data": "sample", "grids": 14, "seeds": 0, "epochs": 3, "n_train": 2000, "n_test": 500, "optimizer": "muon"}
QUICK |= {"batch": 32, "schedule": "linear", "head_lr": "scaled"}


def untrained_file(network):
    return as_tflite(Layers(network, initial_weights(network, 0), (0.5,), (0.25,)), 1, defaultdict(lambda: (-3, 4)))


def on_micro(content, arena):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_bytes(content, arena_size=arena)


@pytest.mark.parametrize("network", NETWORKS, ids=lambda each: f"{each.model}-{each.grid}-{each.depth}")
def test_the_footprint_is_enough_and_at_most_a_tenth_too_large(network):
    content, (ram, flash) = untrained_file(network), network.footprint
    assert len(content) <= flash <= len(content) + max(600, 0.03 * len(content))  # the bound allows for any alignment
    on_micro(content, ram).invoke()
    with pytest.raises(RuntimeError):
        on_micro(content, int(ram / 1.1))


@pytest.fixture(
    scope="module",
    params=[
        {"model": "mobile", "depths": 4, "channels": 9},
        {"model": "convnet", "depths": 5, "channels": 7, "residual": True},
        {"model": "resnet", "depths": 2, "channels": 6, "stages": 2},
    ],
    ids=lambda each: each["model"],
)
def trained(request, tmp_path_factory):
    return depthlaw.run_sweep(**QUICK, **request.param, out=tmp_path_factory.mktemp("study"))


def test_a_file_keeps_the_accuracy_and_tflite_micro_gives_its_classes(trained, tmp_path):
    printed = " ".join(run("export", trained.folder, "--to", tmp_path / "m.tflite").stdout.split())
    content, sample = (tmp_path / "m.tflite").read_bytes(), load_dataset("sample")
    now, before = map(float, re.search(r"accuracy is (\S+) in int8 and was (0\.\d+)", printed).groups())
    assert before > 0.6 and abs(now - before) < 0.015 and f"has {len(content):,} bytes" in printed
    assert trained.export(tmp_path / "same.tflite").read_bytes() == content

    micro = on_micro(content, int(re.search(r"arena of ([\d,]+)", printed)[1].replace(",", "")))
    images, classes = sample.images[::50], []
    for image in images:  # as `export` says to prepare a frame
        pixels = np.round(image.reshape(1, 14, 2, 14, 2, 1).mean(axis=(2, 4)))
        micro.set_input((pixels - 128).astype(np.int8), 0)
        micro.invoke()
        classes.append(sample.classes[micro.get_output(0).argmax()])
    assert np.mean(trained.predict(images)["class"] == classes) > 0.95


def test_an_int8_onnx_file_has_what_other_runtimes_need(trained, tmp_path):
    graph = onnx.load(trained.export(tmp_path / "m.onnx", int8=True)).graph
    relus = sum(node.op_type == "Relu" for node in onnx.load(trained.export(tmp_path / "float.onnx")).graph.node)
    assert sum(node.op_type == "Relu" for node in graph.node) == relus > 0
    assert next(node for node in graph.node if node.op_type == "Gemm").input[2] in {
        each.name for each in graph.initializer
    }
    assert onnx.TensorProto.UINT8 not in {each.data_type for each in graph.initializer}
    assert {
        each.i for node in graph.node for each in node.attribute if each.name == "axis" and "Linear" in node.op_type
    } == {0}


def test_each_channel_keeps_its_own_standardising():
    network, rng = Convnet(8, 1, 4, 3), np.random.default_rng(0)
    weights, images = initial_weights(network, 0), rng.uniform(0.2, 0.8, (20, 3, 8, 8)).astype(np.float32)
    images[..., [0, -1], :] = images[..., [0, -1]] = 0.5
    weights.tensors["layers.0.kernel"][..., [0, 2], :] = weights.tensors["layers.0.kernel"][..., [0, 2]] = 0
    mean, sd = (0.3, 0.5, 0.62), (0.2, 0.3, 0.4)
    content = as_tflite(Layers(network, weights, mean, sd), 2, defaultdict(lambda: (-8, 8)))
    standardised = (images - np.reshape(mean, (3, 1, 1))) / np.reshape(sd, (3, 1, 1))
    wanted = DenseNetwork(network).forward(weights, {}, standardised, training=False)[0]
    np.testing.assert_allclose(TfliteModel(content)(images), wanted / 2, atol=0.12)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_header_compiles_and_holds_the_file_and_any_names(tmp_path, language):
    network, names = Convnet(8, 2, 3, classes=4), ['a"b\\', "*/ ??/", "猫1", "line\nbreak"]
    content = untrained_file(network)
    (tmp_path / "2 nets.h").write_text(as_header(content, "2 nets", network, names))
    (tmp_path / "main").write_text(
        '#include <stdio.h>\n#include "2 nets.h"\nint main(void) {\n'
        'for (int i = 0; i < MODEL_2_NETS_CLASS_COUNT; i++) printf("%s|", model_2_nets_class_names[i]);\n'
        "return !fwrite(model_2_nets_bytes, 1, MODEL_2_NETS_BYTES, stdout); }"
    )
    subprocess.run(["cc", "-Wall", "-Werror", "-x", language, "main", "-o", "program"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "program") == "|".join([*names, ""]).encode() + content


def test_only_depthlaws_own_files_are_replaced(trained, tmp_path):
    for name in ("model.h", "model.tflite"):
        for _ in range(2):
            trained.export(tmp_path / name)
        (tmp_path / name).write_text("/* mine */")
        with pytest.raises(DepthlawError, match="would be overwritten"):
            trained.export(tmp_path / name)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"channels": 2}, "each image's own moments"), ({"model": "convnet", "downsample": False}, "uneven windows")],
)
def test_a_model_with_no_such_form_is_refused_with_the_reason(tmp_path, settings, reason):
    depthlaw.run_sweep(data="sample", grids=7, depths=1, seeds=0, epochs=1, n_train=500, out=tmp_path, **settings)
    with pytest.raises(DepthlawError, match=reason):
        run("export", tmp_path, "--depth", 1, "--to", tmp_path / "m.tflite")


def test_sizes_are_read_as_data_sheets_write_them():
    sizes = ["98496", "256k", "256 KB", "1.5MiB", 2e4]
    assert [Budget(max_ram=each).max_ram for each in sizes] == [98496, 262144, 262144, 1572864, 20000]
    for bad in ("0", "-1k", "1.2.3k", "lots", True):
        with pytest.raises(ValueError, match="max_ram"):
            Budget(max_ram=bad)


def test_report_and_export_keep_to_the_budget(tmp_path):
    results = depthlaw.run_sweep(**QUICK, model="mobile", depths=[1, 5], channels=6, out=tmp_path / "study")
    small = results.studies[0].manifest.network(14, 1).footprint
    assert results.recommendation.depth == 5
    assert depthlaw.analyse(results, max_flash=small.flash).recommendation.depth == 1
    assert results.export(tmp_path / "m.tflite", max_ram=small.ram).stat().st_size <= small.flash
    with pytest.raises(DepthlawError, match=f"needs {small.ram:,} bytes of RAM and {small.flash:,} of flash"):
        run("export", results.folder, "--max-flash", small.flash - 1, "--to", tmp_path / "n.tflite")


def test_find_fills_a_budget_and_refuses_one_that_nothing_fits(tmp_path):
    sample = load_dataset("sample")
    data = npz(tmp_path, x=sample.images[::10], y=sample.labels[::10])
    with pytest.raises(DepthlawError, match=r"smallest model needs ([\d,]+) bytes of RAM and [\d,]+ of flash"):
        depthlaw.find(data, max_ram="1k", out=tmp_path / "none")
    assert not (tmp_path / "none").exists()
    found = depthlaw.find(data, max_ram="16k", max_flash="20k", time="12s", epochs=2, out=tmp_path / "found")
    final = found.to_dict()["final"]
    assert max(final["ram"] / 16384, final["flash"] / 20480) == pytest.approx(0.95, abs=0.05)
    content = found.export(tmp_path / "m.tflite").read_bytes()
    assert len(content) <= final["flash"]
    on_micro(content, final["ram"]).invoke()


def test_a_resnet_goes_to_a_device_without_pytorch(tmp_path):
    sample = load_dataset("sample")
    data = npz(tmp_path, x=sample.images[::6, :, 4:24], y=sample.labels[::6])
    commands = [
        f"resnet train --data {data} --epochs 3 --base-width 5 --layers 1,1 --out net",
        f"resnet eval net --data {data}",
        f"export net --data {data} --to net.h",
        f"predict net --data {data} --csv classes.csv",
    ]
    script = f"""
import sys
from depthlaw.cli.app import app
for command in {commands}:
    app(command.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    (accuracy,) = set(re.findall(r"(?:test accuracy|and was) (0\.\d+)", " ".join(printed.split())))
    assert float(accuracy) > 0.5 and "#define NET_SIDE 20" in (tmp_path / "net.h").read_text()
