import csv
import json
import re
import shlex
import shutil

import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import depthlaw
from depthlaw.report import figures
from depthlaw.report.advice import advise
from depthlaw.report.collect import collect
from depthlaw.report.subject import of_study
from depthlaw.settings.study import Settings
from depthlaw.store.study import open_study
from depthlaw.sweep import sweep
from tests.helpers import SMALL

NAME = "<b>[red]=1+1"


@pytest.fixture
def study(tmp_path):
    return sweep(**SMALL, out=tmp_path / "results" / NAME).folder


def test_the_latest_own_study_is_in_full_and_the_others_get_a_line(cli, study, tmp_path):
    shutil.copytree(study, tmp_path / "results/older")
    sweep(**SMALL, out=study)
    sweep(**SMALL, out=tmp_path / "results/published/newest")
    text = cli("report", "results/").stdout
    assert text.startswith("Use depth ") and "moves with n is unresolved" in text and f"Study {NAME}:" in text
    assert (
        text.count("Best depth\n") == 1 and "\nolder: unresolved" in text and "\npublished/newest: unresolved" in text
    )
    assert [each["name"] for each in json.loads(cli("report", "--json").stdout)["studies"]] == [
        NAME,
        "older",
        "published/newest",
    ]


@pytest.mark.parametrize("columns", ["20", "80"])
def test_no_number_is_cut(cli, study, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    text = cli("report", study, "--max-values", "1.5e3").stdout
    for arm in open_study(study).summary().values():
        assert f" {arm['acc']:.4f} " in text and f" {arm['macs']:,} " in text
    assert "Best depth within 1,500 values" in text and "…" not in text
    assert max(len(line) for line in text.splitlines() if "depthlaw sweep" not in line and NAME not in line) <= 80


def test_json_csv_and_figures(cli, study, tmp_path):
    formula = study.rename(study.with_name("=1+1\x1b[31m$x^$"))
    result = cli("report", formula, "--json", "--csv", "runs.csv", "--figures", "figures")
    assert json.loads(result.stdout, parse_constant=pytest.fail)["verdict"] == "unresolved"
    with (tmp_path / "runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["study"] for row in rows} == {r"'=1+1\x1b[31m$x^$"}
    assert [float(row["acc"]) for row in rows] == [run.acc for _, run in sorted(open_study(formula).runs.items())]
    for name in ("main", "accuracy", "best-sets", "pareto", "loss"):
        assert (tmp_path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "\x1b" not in cli("report", formula).stdout
    assert set(rows[0]) >= set(Settings.model_fields) and (rows[0]["lr"], rows[0]["data"]) == ("0.02", "sample")
    latex = cli("report", formula, "--latex").stdout
    assert r"% =1+1\textbackslash{}x1b[31m\$x\textasciicircum{}\$" in latex and r"$7 \times 7$ & " in latex


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: re.sub(r'"acc":[\d.]+', '"acc":0.999', text),
        lambda text: text.replace('"correct":"', '"correct":"AAAA'),
        lambda text: text.replace('"lr":0.02', '"lr":0.002'),
        lambda text: text.replace('"seed":0', '"seed":1'),
        lambda text: text.replace('"loss":[', '"loss":[1,'),
    ],
)
def test_a_damaged_run_is_named_and_left_out(study, damage):
    path = study / "runs/g7-d2-s0.json"
    path.write_text(damage(path.read_text()))
    (report,) = collect([study]).reports
    assert list(report.series.damaged()) == [path] and sum(arm.seeds for arm in report.arms) == 7


def test_a_partial_study_says_so_and_its_command_finishes_it(cli, study):
    (study / "runs/g7-d2-s0.json").write_text("")
    text = " ".join(cli("report", study).stdout.split())
    assert "Partial: 1 of 8" in text and "g7-d2-s0.json: it is not whole JSON" in text
    command = shlex.split(advise(of_study(open_study(study))).command)
    assert "7 stored, 1 to train" in " ".join(cli(*command[1:]).stdout.split())


def test_what_cannot_be_reported_gets_a_clear_error(cli, study, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "other.json").write_text('{"7/1": {"acc": "high"}}')
    cases = {"empty": "holds no study", "nowhere": "does not exist", "other.json": "is not a depth_law.json"}
    for path, message in cases.items():
        result = cli("report", path)
        assert result.returncode == 1 and message in result.stderr
    assert "would be overwritten" in cli("report", study, "--csv", study / "study.json").stderr


def test_a_copied_summary_reports_with_its_own_seed_count(study, tmp_path):
    sweep(**SMALL | {"seeds": [2]}, out=study)
    (report,) = collect([shutil.copy(study / "depth_law.json", tmp_path / "copy.json")]).reports
    assert {arm.seeds for arm in report.arms} == {3}
    assert [arm.values for arm in report.arms] == [arm.values for arm in collect([study]).reports[0].arms]


def test_each_panel_has_a_key_and_no_two_depths_share_a_colour(tmp_path):
    report = of_study(
        sweep(**SMALL | {"depths": range(1, 10), "n_train": 200, "n_test": 400}, residual=True, out=tmp_path)
    )
    for panel in (each for figure in figures.panels(report).values() for each in figure):
        panel(axes := Figure().add_subplot())
        assert axes.get_legend().get_texts()
    colours = [to_hex(line.get_color()) for line in axes.get_lines()]
    assert len(set(colours)) == len(colours) == 9


def test_the_page_in_a_browser(cli, study, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    sweep(**SMALL | {"lr": 1e30}, out=tmp_path / "results/diverged")
    assert cli("report", "results", "--html", "page.html").returncode == 0
    with playwright.sync_playwright() as driver:
        page, requests, problems = driver.chromium.launch(executable_path=chromium).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        assert len(requests) == 1 and not problems
        assert page.locator("h2").all_inner_texts() == ["diverged", NAME] and page.locator("b, script").count() == 0
        assert page.locator("#study-2 svg").count() == 7 and page.locator("#comparison .card").count() == 2
        assert page.evaluate(
            "(ids => ids.length == new Set(ids).size)([...document.querySelectorAll('[id]')].map(e => e.id))"
        )
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(
                "[...document.querySelectorAll('td, .scroll')].every(e => e.scrollWidth <= e.clientWidth + 1)"
            )


def test_joined_studies_report_as_the_one_study_that_has_all_their_runs(cli, tmp_path):
    shared = SMALL | {"depths": [1, 2, 3]}
    whole = sweep(**shared | {"grids": [4, 7, 9], "seeds": [0, 1]}, out=tmp_path / "whole")
    for name, grids, seeds in (("a", [4, 7], [0]), ("b", [7, 9], [0, 1]), ("c", [4], [1])):
        sweep(**shared | {"grids": grids, "seeds": seeds}, out=tmp_path / name)
    expected = json.loads(cli("report", whole.folder, "--json", "--predict", "20").stdout)
    found = json.loads(cli("report", *"abc", "--join", "--json", "--predict", "20", "--csv", "runs.csv").stdout)
    assert found["name"] == "a + b + c" and found["next"] is None
    for key in ("arms", "grids", "law", "forms", "predictions", "recommendation", "cautions"):
        assert found[key] == expected[key]
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 1 + len(whole.runs)
    model = depthlaw.analyse(*(tmp_path / name for name in "abc"), join=True).trained(grid=9, depth=2, seed=1)
    assert (model.card.run().key, model.card.acc) == ((9, 2, 1), whole.runs[9, 2, 1].acc)


def test_only_studies_with_the_same_settings_are_joined(cli, study, tmp_path):
    sweep(**SMALL | {"lr": 0.004}, out=tmp_path / "other")
    for other, cause in (("other", "differ in lr, so their runs do not make one curve"), (".", "has no study.json")):
        result = cli("report", study, other, "--join")
        assert result.returncode == 1 and cause in " ".join(result.stderr.split())
