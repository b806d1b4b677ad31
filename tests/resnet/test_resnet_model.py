import copy

import numpy as np
import pytest

from depthlaw.resnet import block as written_out
from depthlaw.settings.resnet import Architecture, FlowConfig, Preprocessing

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.engines.pytorch import devices
from depthlaw.engines.pytorch.augment import augment, draw_epoch
from depthlaw.engines.pytorch.inputs import Scaler
from depthlaw.engines.pytorch.resnet import count_parameters, folded, seeded_model
from depthlaw.engines.pytorch.trainer import Method, ModuleTrainer
from depthlaw.model.schedule import GROUPS, learning_rate
from depthlaw.resnet.encoder import Encoder, embed
from depthlaw.resnet.gradflow import measure_flow

SMALL = {"layers": (1, 1), "base_width": 4, "classes": 3, "side": 8}


def with_statistics(model):
    """As after training, with nothing left at 0 or 1."""
    generator = torch.Generator().manual_seed(0)
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 1.5, generator=generator)
    return model


@pytest.mark.parametrize("outputs", [3, 5])
def test_the_written_out_block_matches_pytorch(outputs):
    rng = np.random.default_rng(0)
    shapes = ((3, 4, 6), (outputs, 3, 3, 3), (outputs, outputs, 3, 3), (outputs, 3))
    x, w1, w2, projection = arrays = [rng.normal(size=shape) for shape in shapes]
    tx, t1, t2, tp = map(torch.tensor, arrays)
    shortcut = tx if outputs == 3 else functional.conv2d(tx, tp[..., None, None])
    expected = (functional.conv2d(functional.conv2d(tx, t1, padding=1).relu(), t2, padding=1) + shortcut).relu()
    found = written_out.residual_block(x.tolist(), w1, w2, None if outputs == 3 else projection)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(
        written_out.global_average_pool(found), functional.adaptive_avg_pool2d(expected, 1).flatten()
    )
    assert written_out.cosine(x[0, 0], x[1, 0]) == pytest.approx(
        float(functional.cosine_similarity(tx[0, 0], tx[1, 0], 0))
    )
    assert written_out.cosine([0, 0], [1, 2]) == 0


@pytest.mark.parametrize("residual", [False, True])
def test_the_chain_gradient_matches_autograd(residual):
    y = x = torch.ones((), dtype=torch.float64, requires_grad=True)
    for _ in range(9):
        y = 0.3 * y + residual * y
    assert written_out.chain_gradient(0.3, 9, residual) == pytest.approx(float(torch.autograd.grad(y, x)[0]))


def test_parameter_counts():
    counts = [count_parameters(Architecture.named(name)) for name in (18, 34, 50, 101, 152)]
    assert counts == [11_689_512, 21_797_672, 25_557_032, 44_549_160, 60_192_808]
    assert [Architecture.named(name).label for name in (20, 32, 56, 110)] == [
        "ResNet-20",
        "ResNet-32",
        "ResNet-56",
        "ResNet-110",
    ]


def test_the_stem_follows_the_image_so_that_every_weight_learns():
    def without_gradient(side):
        model = seeded_model(Architecture.named(18, base_width=8, side=side, zero_init=False), 0)
        model(torch.randn(32, 3, 28, 28, generator=torch.Generator().manual_seed(0))).square().sum().backward()
        return float(
            torch.cat([each.grad.flatten() == 0 for each in model.parameters() if each.dim() == 4]).float().mean()
        )

    assert without_gradient(28) == 0 and without_gradient(224) > 0.6


@pytest.mark.parametrize("width", [3, 6, 12])
def test_narrow_networks_get_the_right_gradient_in_channels_last(width):
    model = seeded_model(Architecture.named(20, **SMALL | {"base_width": width}), 0)
    x, exact = torch.randn(32, 3, 28, 28, generator=torch.Generator().manual_seed(0)), copy.deepcopy(model).double()
    model.to(memory_format=torch.channels_last)
    found, expected = (
        torch.autograd.grad(each.layer2(each.conv1(images)).square().mean(), each.layer2[0].downsample[0].weight)[0]
        for each, images in ((model, x.contiguous(memory_format=torch.channels_last)), (exact, x.double()))
    )
    torch.testing.assert_close(found, expected.float(), atol=1e-6, rtol=1e-3)


def test_blocks_start_as_their_shortcuts_and_plain_ones_have_none():
    x = torch.rand(2, 4, 8, 8)
    assert torch.equal(seeded_model(Architecture.named(20, **SMALL), 0).blocks()[0](x), x)
    plain = seeded_model(Architecture.named(20, **SMALL, plain=True), 0)
    assert not any("downsample" in name for name in plain.state_dict()) and plain.blocks()[0](x).std() > 0.1
    nn.init.zeros_(plain.blocks()[0].bn2.weight)
    assert not plain.blocks()[0](x).any()


@pytest.mark.parametrize(
    "options", [{"bias": True}, {"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"stride": 2}]
)
def test_folding_keeps_every_option_of_a_convolution(options):
    conv, norm = nn.Conv2d(4, 6, 3, padding=1, **{"bias": False} | options), with_statistics(nn.BatchNorm2d(6))
    x, fused = torch.randn(2, 4, 9, 9), folded(nn.Sequential(conv, norm))
    assert norm.training and isinstance(fused[1], nn.Identity)
    torch.testing.assert_close(fused(x), norm.eval()(conv(x)))


@pytest.mark.parametrize("change", [{}, {"block": "bottleneck"}, {"plain": True}, {"base_width": 16, "side": 99}])
@pytest.mark.parametrize("shape", [(5, 3, 8, 8), (3, 1, 2, 3)])
def test_inference_works_on_a_copy_in_eval_mode(change, shape):
    model = with_statistics(seeded_model(Architecture.named(20, **SMALL | change, inputs=shape[1]), 0))
    pixels = np.random.default_rng(0).integers(0, 256, (shape[0], *shape[2:], shape[1]), np.uint8)
    x = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    encoder = Encoder("model", model, Preprocessing(shape=pixels.shape[1:], mean=[0.5], sd=[0.25]))
    before, found, fast = copy.deepcopy(model.state_dict()), torch.tensor(embed(encoder, pixels, "cpu")), folded(model)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(isinstance(each, nn.BatchNorm2d) for each in fast.modules())
    torch.testing.assert_close(found[:1], torch.tensor(embed(encoder, pixels[:1], "cpu")))
    torch.testing.assert_close(found, functional.normalize(model.eval().features(x)))
    torch.testing.assert_close(fast(x), model(x))


def test_a_folded_model_compiles_to_one_graph_with_all_its_convolutions():
    graphs, model = [], folded(seeded_model(Architecture.named(20, **SMALL), 0))
    torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(torch.randn(2, 3, 8, 8))
    assert len(graphs) == 1 and sum("conv2d" in str(node.target) for node in graphs[0].graph.nodes) == 6


@pytest.mark.parametrize(
    ("device", "capability", "precision"), [("cpu", 9, "fp32"), ("cuda", 7, "fp32"), ("cuda", 8, "bf16")]
)
def test_bf16_by_default_only_on_a_gpu_that_has_it(monkeypatch, device, capability, precision):
    monkeypatch.setattr(devices.machine, "has_bf16_instructions", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (capability, 0))
    assert devices.usual_precision(torch.device(device)) == precision


def test_bf16_on_a_cpu_leaves_out_images_smaller_than_the_kernel():
    conv = seeded_model(Architecture.named(20, **SMALL), 0).layer2[0].conv1
    with torch.autocast("cpu", torch.bfloat16):
        types = [conv(torch.ones(2, 4, side, side, dtype=torch.bfloat16)).dtype for side in (1, 2, 3)]
    assert types == [torch.float32, torch.float32, torch.bfloat16]


def trainer_on(device, optimiser="sgd"):
    """Returns a trainer of a small ResNet on five images, with every kind of augmentation."""
    model = seeded_model(Architecture.named(20, **SMALL), 0).to(device)
    scaler = Scaler(Preprocessing(shape=(8, 8, 3), mean=[0.5], sd=[0.25]), torch.device(device))
    images = scaler.upload(np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8))
    return ModuleTrainer(
        model, Method(optimiser, 0.1, 0.1, shift=1, flip=True, erase=2), images, np.arange(5) % 3, scaler
    )


def steps_of_an_epoch(trainer):
    order, draws = draw_epoch(0, 0, 5)
    return list(trainer.epoch(order, [4, 1], [[0.1] * GROUPS] * 2, draws))


def test_fp32_is_not_tf32_forward_or_backward():
    trainer, allowed = trainer_on("cpu"), []
    trainer.module.conv1.register_forward_hook(lambda *_: allowed.append(torch.backends.cudnn.allow_tf32))
    trainer.module.conv1.weight.register_hook(lambda _: allowed.append(torch.backends.cudnn.allow_tf32))
    steps_of_an_epoch(trainer)
    assert allowed == [False] * 4 and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_an_epoch_never_waits_for_the_device(optimiser):
    """Tensors on the meta device have no values, so reading one would raise."""
    trainer = trainer_on("meta", optimiser)
    assert steps_of_an_epoch(trainer) == [4, 1] and trainer.totals.is_meta


def test_a_triangle_of_learning_rates_peaks_at_the_end_of_the_warm_up():
    rates = [learning_rate(16, step, 10, "triangle", 0.2) for step in range(10)]
    assert rates == pytest.approx([4, 12, 15, 13, 11, 9, 7, 5, 3, 1])


def test_augmentation_shifts_flips_and_erases():
    image = torch.arange(1.0, 17).reshape(1, 1, 4, 4)
    found = augment(image, torch.tensor([[0.9, 0.5, 0.1, 0.25, 0.25]]), shift=1, flip=True, erase=2)
    assert found.squeeze().tolist() == [[0, 0, 6, 5], [0, 0, 10, 9], [16, 15, 14, 13], [16, 15, 14, 13]]


def test_shortcuts_even_out_the_gradient_in_real_networks():
    flows = measure_flow(FlowConfig(model="56", batch=8), load_sample())
    first, last = flows[0], flows[-1]
    assert (len(flows), first.layer, last.layer) == (27, 2, 54)
    assert first.plain / last.plain > 20 * first.residual / last.residual
    assert (first.chain_plain, first.chain_residual) == pytest.approx((0.1**27, 1.1**27), abs=0)
