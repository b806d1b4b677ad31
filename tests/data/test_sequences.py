"""The separated split: related images lie next to each other, and stay on one side."""

import time

import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.data import copies
from depthlaw.data.copies import NearCopies, NearPairs
from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import pool_of, set_test_aside, split_dataset, split_notes
from depthlaw.errors import DepthlawError
from depthlaw.find.allocation import Outlook
from depthlaw.settings.reading import Reading
from tests.helpers.formats import clips, table

SAMPLE = load_dataset("sample")


def landscape(rng, side=64):
    """A picture with a colour of its own, and features of every size."""
    layers = (Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side), 3) for n in (1, 2, 4, 12))
    return np.mean(list(layers), axis=0).astype(np.uint8)


def crops(seed, photos=90):
    rng, source = np.random.default_rng(seed), np.arange(photos).repeat(5)
    scenes = [landscape(rng) for _ in range(photos)]
    x = [scenes[at][row : row + 40, column : column + 40] for at in source for row, column in [rng.integers(0, 25, 2)]]
    return np.array(x), source % 3, source


def days(seed):
    """Each day has a backdrop, and bursts of photos that each show another subject in front of it."""
    rng, x, source = np.random.default_rng(seed), [], []
    for day in range(18):
        backdrop = landscape(rng)
        for _ in range(12):
            subject, (row, column) = landscape(rng, 20), rng.integers(0, 20, 2)
            for shot in range(3):
                x.append(backdrop[row + shot : row + shot + 40, column : column + 40].copy())
                x[-1][column : column + 20, row : row + 20] = subject
                source.append(day)
    return np.array(x), np.array(source) % 3, np.array(source)


def sources_of(dataset, x, source):
    known = dict(zip(map(bytes, x), source, strict=True))
    return np.array([known[bytes(image)] for image in dataset.images])


def leaked(dataset, x, source):
    """The largest share of the held-out images, or of those that `find` sets aside, whose source is trained on."""
    source, parts = sources_of(dataset, x, source), split_dataset(dataset, "separated")
    end, test = set_test_aside(dataset, "separated")
    pairs = ((parts.held_out, parts.train), (test, pool_of(dataset, "separated").order[:end]))
    return max(np.isin(source[scored], source[trained]).mean() for scored, trained in pairs)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("make", "most"), [(lambda seed: clips(seed=seed), 0), (crops, 0.05), (days, 0.1)])
def test_a_source_stays_on_one_side_and_counts_about_once(make, most, seed):
    x, y, source = make(seed)
    dataset = load_dataset((x, y))
    assert leaked(dataset, x, source) <= most and "whole stretches" in " ".join(split_notes(dataset, "separated"))
    test = set_test_aside(dataset, "separated")[1]
    sources = len(set(sources_of(dataset, x, source)[test]))
    assert len(set(dataset.groups_among(test, "separated"))) <= 2 * sources and set(dataset.labels[test]) == set(y)


NAMES = {
    "numbers that are not padded": lambda y, clip, frame, rng: f"{y}/{10 * clip + frame}.png",
    "a folder for each clip": lambda y, clip, frame, rng: f"{y}/take {clip}{y}/{frame}.png",
    "frames scattered over two parts": lambda y, clip, frame, rng: (
        f"{rng.choice(['train', 'batch2'])}/{y}/v{clip}-{frame}.png"
    ),
    "random names in the order of a table": lambda y, clip, frame, rng: f"{rng.bytes(6).hex()}.png",
}


@pytest.mark.parametrize("layout", NAMES)
def test_the_order_is_that_of_the_paths_the_names_or_the_rows(tmp_path, layout):
    (x, y, clip), rng = clips(), np.random.default_rng(0)
    names = [NAMES[layout](y[at], clip[at], at % 10, rng) for at in range(len(x))]
    for name, image in zip(names, x, strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / name)
    if "table" in layout:
        table(tmp_path, [["file", "label"], *zip(names, y, strict=True)])
    reading = Reading(label_column="first" if "folder" in layout else None)
    assert leaked(load_dataset(str(tmp_path), reading), x, clip) == 0


def test_a_shuffled_subset_keeps_its_datasets_order():
    data, (x, y, clip) = pytest.importorskip("torch.utils.data"), clips()
    subset = data.Subset(data.StackDataset(x, y), np.random.default_rng(0).permutation(400)[:360])
    assert leaked(load_dataset(subset), x, clip) == 0


@pytest.mark.parametrize("count", [60, 300, 3000])
def test_unrelated_images_are_the_same_data_in_any_order(count):
    chosen = np.random.default_rng(count).choice(6000, count, replace=False)
    orders = (np.random.default_rng(seed).permutation(chosen) for seed in range(6))
    found = [load_dataset((SAMPLE.images[order], SAMPLE.labels[order])) for order in orders]
    assert {each.identity("separated") for each in found} == {found[0].sha256}


def test_frames_in_another_order_are_other_data_and_the_stratified_split_ignores_order():
    x, y, _ = clips()
    order = np.random.default_rng(0).permutation(400)
    one, other = load_dataset((x, y)), load_dataset((x[order], y[order]))
    assert one.identity("separated") != other.identity("separated")
    assert one.identity("stratified") == other.identity("stratified")
    assert one.pool("stratified").order.tolist() == other.pool("stratified").order.tolist()


def test_a_set_that_is_followed_by_darker_copies_loses_none():
    x, y = SAMPLE.images[::20], SAMPLE.labels[::20]
    copies = np.concatenate([x // 8 * brightness for brightness in (2, 4, 6, 8)])
    dataset = load_dataset((copies, np.tile(y, 4)))
    assert len(pool_of(dataset, "separated")) > 1100 and leaked(dataset, copies, np.tile(np.arange(300), 4)) == 0


def test_classes_of_one_clip_each_are_refused():
    pans = [np.roll(landscape(np.random.default_rng(y)), at, 1)[:32, :32] for y in range(3) for at in range(30)]
    with pytest.raises(DepthlawError, match=r"of one sequence or group.*Add images from other scenes"):
        pool_of(load_dataset((np.array(pans), np.arange(3).repeat(30))), "separated")


@pytest.mark.parametrize("has_test", [False, True])
def test_no_training_image_is_near_a_held_out_or_test_image(has_test):
    """The trousers form long chains of near-copies, all the more when they are blurred."""
    chosen = np.flatnonzero(SAMPLE.labels < 2)
    images = np.array([Image.fromarray(each[..., 0]).resize((9, 9), 2) for each in SAMPLE.images[chosen]])[..., None]
    test = np.arange(len(chosen)) % 30 == 0
    dataset = Dataset("own", images, SAMPLE.labels[chosen], ("a", "b"), test if has_test else None)
    parts = split_dataset(dataset, "separated")
    assert not NearCopies(images).near_any(parts.train, np.r_[parts.held_out, parts.test]).any()
    assert dataset.pool("separated").bridging and np.bincount(dataset.labels[parts.held_out]).min() > 20


def test_the_search_finds_nearly_every_copy_with_work_in_proportion(monkeypatch):
    compared, are_near = [], copies._are_near
    monkeypatch.setattr(copies, "_are_near", lambda small: compared.append(len(small) ** 2) or are_near(small))
    noise = np.random.default_rng(0).integers(0, 6, SAMPLE.images.shape, np.uint8)
    images = np.concatenate([SAMPLE.images, SAMPLE.images[:, :, ::-1] // 2 + noise])
    pairs = NearPairs.among(images, np.arange(12_000), np.zeros(12_000, bool))
    exact = NearCopies(images).near_any(np.arange(6000), np.arange(6000, 12_000))
    found = pairs.near_any(np.arange(12_000) >= 6000)[:6000]
    assert exact.sum() > 5500 and found[exact].mean() > 0.999 and not found[~exact].any()
    assert sum(compared) <= 12_000 * copies.CELL * copies.DIVISIONS


@pytest.mark.parametrize("split", ["separated", "stratified"])
def test_the_search_gives_up_at_a_deadline(monkeypatch, split):
    monkeypatch.setattr("depthlaw.data.bounds.TIMING_SECONDS", 0)
    with pytest.raises(DepthlawError, match="leaves no time to train"):
        pool_of(load_dataset((SAMPLE.images, SAMPLE.labels)), split, time.monotonic())


@pytest.mark.parametrize("is_shared", [False, True])
def test_find_leads_with_whole_sequences_if_the_test_part_shares_them(tmp_path, monkeypatch, is_shared):
    monkeypatch.setattr(Outlook, "next_pick", lambda *_: None)
    x, y, clip = clips(count=60)
    test = np.arange(600) % 5 == 2 if is_shared else clip % 5 == 0
    flags = {"grids": [14], "max_macs": 200_000, "epochs": 20, "shift": 2, "flip": False, "time": "1h"}
    results = depthlaw.find((x[~test], y[~test]), test=(x[test], y[test]), **flags, out=tmp_path)
    run, headline = results.report_set.reports[0].final.run, " ".join(results.to_dict()["headline"])
    assert results.final.low < 0.25 < results.final.high  # the labels are random
    assert ("own test part gives" in headline) == is_shared == (run.settings.n_test != test.sum())
    assert not is_shared or run.test_acc > results.final.high
