import pytest

from depthlaw.errors import DepthlawError
from depthlaw.settings.options import CONFIGS
from depthlaw.settings.request import load_request
from depthlaw.settings.resnet import load_resnet_config
from depthlaw.settings.sweep import SweepConfig
from tests.helpers import load_config


@pytest.fixture
def from_yaml(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "c.yaml", **flags)

    return load


def test_the_defaults_are_the_original_study():
    spelled_out = {"n_train": 20_000, "n_test": 10_000, "hidden_target": 3136}
    assert load_config("original") == SweepConfig(**spelled_out)


def test_every_shipped_config_loads_by_name():
    names = [path.stem for path in CONFIGS.glob("*.yaml")]
    assert {"original", "demo", "cifar10"} <= set(names)
    assert all(load_config(name).grids for name in names)
    assert load_resnet_config("h100").model == "18"


def test_flags_override_the_file_which_overrides_the_defaults(from_yaml):
    config = from_yaml("epochs: 3\nbatch: 5\nhidden_target: 100", epochs="4", channels="2", lr=None)
    assert (config.epochs, config.batch, config.lr, config.channels, config.hidden_target) == (4, 5, 1e-3, 2, None)


@pytest.mark.parametrize("false", [False, 0, "False", "no", "off", "f", "n"])
def test_the_variant_without_shortcuts_has_no_branch_gain_however_false_is_spelled(false):
    configs = load_request(residual=[false, True], branch_gain="scaled").configs
    assert [(each.residual, each.branch_gain) for each in configs] == [(False, "one"), (True, "scaled")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_numbers_as_people_write_them(from_yaml, encoding):
    config = from_yaml("lr: 1e-3\r\nn_train: 2e4\r\nn-test: 1_000\r\ndepths: [5, 1-3, 2]\r\nseeds: 7\r\n", encoding)
    assert (config.lr, config.n_train, config.n_test) == (0.001, 20_000, 1000)
    assert (config.depths, config.seeds) == ((1, 2, 3, 5), (7,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "unknown key epoch. Did you mean epochs"),
        ("lr: 1\nepochs: 2\nlr: 2", 'line 3: the key "lr" is repeated'),
        ("n_train: 1\nn-train: 2", "n_train is repeated"),
        ("epochs: true", "epochs must be a whole number; got true"),
        ("epochs: 2.5", "epochs must be a whole number"),
        ("residual: [maybe, true]", "residual must be a valid boolean"),
        ("lr: true", "lr must be a number"),
        ("lr: .nan", "lr must be a finite number"),
        ("depths: [1, true]", "depths must be whole numbers"),
        ("depths: 5-1", "write 1-5"),
        ("depths: []", "at least one value"),
        ("seeds: 0-99999999999", "at most 100,000"),
        ("seeds: 0-9999", "150,000 runs"),
        ("grids: [65]", "grids must be at most 64"),
        ("schedule: cosine", "'constant' or 'linear'"),
        ("channels: 2\nhidden_target: 9", "Give one of them"),
        ("epochs: 2\ngrids: [7, 14\nlr: 1", "line 2"),
        ("- 1\n- 2", "key: value"),
        ("", "key: value"),
        ("data: !!python/object/apply:os.getcwd []", "line 1"),
        (
            "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "16 aliases",
        ),
        ("lr: " + "[" * 90_000, "levels of nesting"),
        ("#" * 300_000, "too large"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_yaml_is_refused_by_name(from_yaml, text, message):
    with pytest.raises(DepthlawError, match=message):
        from_yaml(text)


def test_a_config_that_was_copied_from_a_page_reads_as_typed(tmp_path):
    (tmp_path / "c.yaml").write_text("model:\xa0convnet\xa0 # why\ngrids:\n\xa0\xa0-\xa07\ndata: a\xa0b\n", "utf-8")
    config = load_config(tmp_path / "c.yaml")
    assert (config.model, config.grids, config.data) == ("convnet", (7,), "a\xa0b")
