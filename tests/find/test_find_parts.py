"""The parts of `find` that need no search: its pacing, its intervals, its grids and its recipe."""

import numpy as np
import pytest

from depthlaw.analysis.confusion import accuracy_interval, balanced_interval
from depthlaw.analysis.fit import fit_curves
from depthlaw.analysis.noise import Arm, curves
from depthlaw.data.averaging import resizing_macs
from depthlaw.data.sources import load_dataset
from depthlaw.find.allocation import Outlook
from depthlaw.find.candidates import Depths, usual_grids
from depthlaw.find.job import FindJob
from depthlaw.find.pacing import Pacer
from depthlaw.find.plan import Planner
from depthlaw.find.recipe import common_recipe
from depthlaw.find.search import bonus_for
from depthlaw.model.convnet import ConvnetFamily
from depthlaw.model.schedule import epoch_rates
from depthlaw.model.sizing import batch_for
from depthlaw.search.base import Capacity, Setup
from depthlaw.settings.find import FindConfig
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import Training
from depthlaw.store.experiment import FindRequest, SearchPlan

SETTINGS = Settings(
    data="", arithmetic="", n_train=40, n_test=1, batch=4, optimizer="muon", schedule="linear", warmup=0.1
)


def kernel_rates(horizon):
    return np.concatenate(list(epoch_rates(SETTINGS, 40, 1, horizon)))[:, 0, 0]


@pytest.mark.parametrize("slowdown", [0.5, 1, 3])
def test_a_paced_run_ends_on_time_with_its_rate_at_zero_and_can_be_replayed(monkeypatch, slowdown):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    pacer = Pacer(100, 1000, lambda: 100.6 - now[0])

    def horizon(done):
        now[0] += (slowdown if done > 30 else 1) * bool(done)
        return pacer(done)

    rates, settings = kernel_rates(horizon), pacer.paced(SETTINGS)
    assert (
        97 <= now[0] <= 100.6 and len(rates) == 10 * settings.epochs and (settings.horizons is None) == (slowdown == 1)
    )
    assert (
        rates[-1] < rates.max() / 100
        and (np.diff(rates[100:]) < 0).all()
        and np.abs(np.diff(rates)).max() < rates.max() / 50
    )
    stored = Settings.model_validate_json(settings.model_dump_json())
    assert (kernel_rates(stored.horizon) == rates).all()


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("truth", [0.5, 0.9])
def test_the_interval_holds_even_if_the_test_images_are_copies(copies, truth):
    rng, groups = np.random.default_rng(0), np.arange(50).repeat(copies)
    found = [accuracy_interval((rng.random(50) < truth)[groups], groups) for _ in range(1000)]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.98


def test_the_interval_is_wilsons():
    assert accuracy_interval(np.arange(50) < 40, np.arange(50)) == pytest.approx((0.8, 0.6696, 0.8876), abs=1e-4)


@pytest.mark.parametrize(("sizes", "recalls"), [([100, 93, 7], [0.9, 0.95, 0.5]), ([2] * 100, [0.1] * 100)])
def test_the_balanced_interval_holds_with_a_rare_class_and_with_many_small_ones(sizes, recalls):
    rng, labels, recalls = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes), np.array(recalls)
    found = [balanced_interval(rng.random(200) < recalls[labels], labels, np.arange(200)) for _ in range(300)]
    assert 0.93 <= np.mean([each.low <= recalls.mean() <= each.high for each in found]) <= 0.99


@pytest.mark.parametrize("macs", [209_000, 2 * 10**6, 10**8])
@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 28, 1), (150, 150, 3), (224, 224, 3), (96, 128, 3), (3, 40, 1)])
def test_the_usual_grids_fit_the_images_and_spend_little_on_resizing(shape, macs):
    grids = usual_grids(shape, ConvnetFamily.guide, macs)
    assert grids[-1] <= min(shape[:2]) and len(grids) >= min(2, shape[0] // 3)
    assert max(resizing_macs(shape, grid) for grid in grids) <= macs / 10


def test_no_epoch_of_a_small_run_ends_with_a_step_on_a_few_images():
    for images in range(200, 3000, 7):
        batch = batch_for(images, 200)
        assert batch % 16 == 0 and (images % batch or batch) >= batch / 4


def test_smoothing_never_gives_a_rare_class_more_than_a_label_does():
    for rare in (40, 400, 5000):
        labels = np.repeat([0, 1], [10_000, rare])
        recipe = common_recipe(FindConfig(), "convnet", labels, False)
        smoothing, odds = recipe["label_smoothing"], 10_000 / rare if recipe["balance"] else 1
        assert recipe["balance"] == (rare < 3333) and 0 < odds * smoothing / 2 < 1 - smoothing / 2


@pytest.mark.parametrize(("images", "expected"), [(100, (28, 4)), (20_000, (14, 2))])
def test_a_small_lead_of_an_unlikely_arm_counts_only_on_many_held_out_images(images, expected):
    setup = Setup(Training(model="convnet"), load_dataset("sample"))
    means = {
        (grid, depth): 0.8 - 0.01 * np.log(depth / 2) ** 2 + 0.02 * (grid == 14)
        for grid in (14, 28)
        for depth in (1, 2, 4, 8)
    }
    arms = [Arm(*place, 4, mean, 0.002, train_mean=1) for place, mean in means.items()]
    fits, plan = (
        fit_curves(curves(arms, images)),
        SearchPlan(request=FindRequest(), grids=(14, 28), training=setup.training),
    )
    scores = Outlook(fits, bonus_for(Depths(setup), plan, arms, fits)).expected
    assert max(scores, key=scores.get) == expected


@pytest.mark.parametrize("grid", [7, 14, 28])
def test_the_convnets_search_starts_from_four_layers_at_any_grid(grid):
    setup = Setup(Training(model="convnet", macs_target=10**6), load_dataset("sample"))
    assert Depths(setup).first(grid) == [4, 6, 2, 10]


def test_the_final_run_of_one_layer_stays_within_the_limit_on_channels(tmp_path):
    job = FindJob({"data": "sample", "time": "100h", "grids": [4], "out": tmp_path})
    assert (
        1000
        < job.planner.final_plan(job.search.setup.changed(macs_target=10**5), (4, 1), 1e9).group().network.channels
        <= 4096
    )


def test_a_short_time_shortens_the_runs_before_it_rules_out_the_images_own_size(tmp_path, monkeypatch):
    def seconds_for_a_pass(self, setup, place, alone):
        return setup.network(*place).macs / 5e10

    monkeypatch.setattr(Planner, "seconds_for_a_pass", seconds_for_a_pass)
    monkeypatch.setattr(FindJob, "training_seconds", lambda self: 19)
    job = FindJob({"data": "sample", "jobs": 2, "out": tmp_path})
    assert job.search.plan.grids == (14, 28)


def test_find_passes_on_a_setting_that_is_new_to_it():
    class WithWarmup(FindConfig):
        warmup: float = 0.0
        weight_decay: float = 0.0

    labels = np.arange(10)
    assert common_recipe(WithWarmup(), "convnet", labels, False)["warmup"] == ConvnetFamily.guide.recipe["warmup"] > 0
    assert common_recipe(WithWarmup(warmup=0, weight_decay=2), "convnet", labels, False).items() >= {
        ("warmup", 0),
        ("weight_decay", 2),
    }


def test_each_recipe_setting_of_find_reaches_its_runs_and_tells_its_searches_apart(tmp_path):
    pytest.importorskip("torch")
    given = {
        "split": "pooled",
        "model": "stack",
        "kernel": 5,
        "dilation": 2,
        "flip": True,
        "light": True,
        "shift": 1,
        "metric": "balanced",
    }
    assert {*given, "epochs"} == FindConfig.model_fields.keys() & Recipe.model_fields.keys()
    job = FindJob(given | {"epochs": 3, "data": "sample", "grids": [4], "engine": "torch", "out": tmp_path})
    final = job.planner.final_plan(job.search.setup, (4, 1), 60).setup
    assert all(dict(setup.settings).items() >= given.items() for setup in (job.search.setup, final))
    assert final.settings.epochs == 3
    assert (job.trials.experiment.identity() | dict(job.search.plan.request)).items() >= given.items()


@pytest.mark.parametrize("model", ["convnet", "stack"])
def test_the_search_writes_nothing(tmp_path, model):
    job = FindJob({"data": "sample", "model": model, "grids": [4], "out": tmp_path})
    assert job.search.propose(job.trials, Capacity(groups=4)).trials
    assert job.search.choice()[0] == 4 and not list(tmp_path.iterdir())
