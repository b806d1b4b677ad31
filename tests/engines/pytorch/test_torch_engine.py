import json

import numpy as np
import pytest

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError
from depthlaw.model.module_network import ModuleNetwork
from depthlaw.model.stack import Stack
from depthlaw.settings.recipe import Recipe
from depthlaw.sweep import sweep
from tests.helpers import NET, SMALL, hashes, made_up_data, train

torch = pytest.importorskip("torch")

from depthlaw.engines.pytorch.engine import TorchEngine
from depthlaw.engines.pytorch.layers import LayeredModule
from depthlaw.engines.pytorch.measure import count_module
from depthlaw.engines.pytorch.modules import build_module
from depthlaw.model.weights import initial_weights

IMAGES = load_dataset("sample").images[::60]


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return f"{tmp_path}/net.py:build"


@pytest.mark.parametrize("changes", [{}, {"head": "pooled", "residual": True, "outside": "zero", "weight_decay": 1}])
def test_the_stack_agrees_with_dense(changes):
    recipe = Recipe(epochs=2, batch=6, channels=5, **changes)
    stack = Stack.of(recipe, 6, 3, 3, 4)
    ours, dense = (
        train(engine, stack, recipe, made_up_data(stack, 13))[0] for engine in (TorchEngine(), DenseEngine())
    )
    for found, expected in zip(ours.weights()[0].arrays(), dense.weights()[0].arrays(), strict=True):
        np.testing.assert_allclose(found, expected, atol=3e-5)
    np.testing.assert_array_equal(ours.predict(), dense.predict())


@pytest.mark.parametrize(("kernel", "dilation", "side"), [(5, 1, 9), (3, 3, 13), (1, 1, 1)])
def test_costs_and_reach_follow_the_kernel_and_dilation(kernel, dilation, side):
    stack = Stack(15, 2, 3, kernel=kernel, dilation=dilation)
    module = LayeredModule(stack, initial_weights(stack, 0))
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 1, 15, 15))
    assert (stack.values, 2 * stack.macs) == (sum(map(torch.numel, module.parameters())), counter.get_total_flops())
    assert stack.reach == side


def test_resnet_and_plain_differ_only_in_their_shortcuts():
    networks = [ModuleNetwork(8, 3, 4, model=name) for name in ("resnet", "plain")]
    resnet, plain = (build_module(network, 0) for network in networks)
    torch.testing.assert_close(resnet.state_dict(), plain.state_dict())
    assert len(plain.blocks()) == 3 and not torch.allclose(resnet(x := torch.randn(2, 1, 8, 8)), plain(x))
    assert count_module(networks[0]).macs == 64 * 9 * 4 * (1 + 6 * 4) + 40 and count_module(
        networks[0]
    ) == count_module(networks[1])


def test_models_and_kernels_are_axes_beside_the_exact_engine(net, tmp_path):
    experiment = sweep(**SMALL | {"grids": [7]}, model=["stack", "resnet", net], out=tmp_path / "e")
    engines = {name: {run.engine for run in study.runs.values()} for name, study in experiment.studies.items()}
    assert engines["model-net.py-build"] == {"torch"} != engines["model-stack"] == engines["model-resnet"]
    assert hashes(experiment.studies["model-stack"]) == hashes(sweep(**SMALL | {"grids": [7]}, out=tmp_path / "alone"))
    found = depthlaw.run_sweep(**SMALL, kernel=[3, 5], dilation=2, out=tmp_path / "k").to_dict()
    assert [each["grids"]["7"]["reach"] for each in found["studies"]] == [2, 1]


def test_a_users_model_is_tuned_sized_to_a_target_resumed_and_known_by_its_source(net, tmp_path):
    flags = SMALL | {
        "grids": [7],
        "channels": None,
        "values_target": 3000,
        "lr": [0.01, 0.02],
        "tune": "lr",
        "model": net,
    }
    frame = depthlaw.run_sweep(**flags, out=tmp_path / "t").to_pandas()
    assert frame.channels.tolist() == [5] * 4 and frame["values"].tolist() == [2510, 2510, 2740, 2740]
    assert depthlaw.run_sweep(**flags, out=tmp_path / "t").to_pandas().equals(frame)
    (tmp_path / "net.py").write_text(NET + "# changed")
    with pytest.raises(DepthlawError, match="model_sha256 is"):
        sweep(**flags, out=tmp_path / "t")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere", "failed on import at line 1, with ModuleNotFoundError"),
        ("def build(:", "SyntaxError"),
        ("other = 1", "no function named build"),
        ("def build(*_): raise SystemExit('bye')", "grid 4 and depth 1 at line 1, with SystemExit: bye"),
        ("def build(*_): return 3", "returned int"),
        (NET.replace("grid**2, classes", "16, classes"), "grid 7 and depth 1.* shapes cannot be multiplied"),
        (NET.replace("classes))", "depth * classes))"), r"depth 2 gives shape \[3, 20\].*\[3, 10\]"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_model_is_named_before_anything_trains(net, tmp_path, source, message):
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(DepthlawError, match=message):
        sweep(**SMALL, model=net, out=tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_stored_results_run_no_code_unless_it_is_named(cli, net, tmp_path):
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{NET}")
    depthlaw.run_sweep(**SMALL, model=net, out=tmp_path / "s").export(tmp_path / "m.safetensors")
    (tmp_path / "ran").unlink()
    assert json.loads(cli("report", "s", "--json").stdout)["arms"]["7/1"]["values"] == 1010
    for words in ("export s", "predict m.safetensors --data sample"):
        assert "runs only code that you name" in cli(*words.split()).stderr
    assert "no promise of bits" in cli("verify", "s").stderr and not (tmp_path / "ran").exists()
    assert "from the stored" in " ".join(cli("export", "s", "--model", net).stdout.split())


@pytest.mark.parametrize("changes", [{}, {"kernel": 5, "dilation": 2}, {"model": "resnet"}, {"model": "own"}])
def test_every_form_of_an_exported_model_gives_the_same_logits(net, tmp_path, changes):
    own = {"model": net} if changes == {"model": "own"} else {}
    results = depthlaw.run_sweep(**SMALL | {"grids": [9], "depths": [2]} | changes | own, out=tmp_path / "s")
    modules = [depthlaw.load(results.export(tmp_path / name, depth=2), **own) for name in ("m.safetensors", "m.onnx")]
    logits = [module(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255).detach() for module in modules]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)
    assert results.predict(IMAGES, depth=2)["class"].tolist() == [modules[0].classes[at] for at in logits[0].argmax(1)]
    assert isinstance(modules[1], torch.nn.Module) and list(modules[0].parameters())
