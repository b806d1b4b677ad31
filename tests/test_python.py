"""What `import depthlaw` gives."""

import subprocess
import sys
from itertools import product

import numpy as np
import pandas
import pytest
from PIL import Image

import depthlaw
from depthlaw.settings.find import FindConfig
from depthlaw.settings.keywords import with_keywords
from depthlaw.sweep import sweep
from tests.helpers import SMALL
from tests.helpers.formats import npz
from tests.helpers.images import X, Y
from tests.helpers.run_tables import GROWING_RUNS

FLAGS = {"grids": np.array([4, 7]), "depths": range(1, 4), "lr": np.array([0.02]), "epochs": np.int64(9), "channels": 2}


def test_arrays_are_the_same_data_as_their_file(tmp_path):
    results = depthlaw.run_sweep(data=(list(X), pandas.Series(Y).astype(str)), **FLAGS, out=tmp_path / "a")
    from_file = depthlaw.run_sweep(data=npz(tmp_path, x=X, y=Y), **FLAGS, out=tmp_path / "b")
    assert results.to_pandas().weights.equals(from_file.to_pandas().weights) and len(results.to_pandas()) == 12
    assert depthlaw.load(tmp_path / "a").to_dict() == results.to_dict()
    assert depthlaw.analyse(results, max_macs=1).recommendation is None


def test_a_dataframe_of_runs_is_analysed():
    results = depthlaw.analyse(pandas.DataFrame(GROWING_RUNS, columns=["n", "depth", "acc"]), size="n")
    assert results.verdict == "grows" and results.to_pandas().seeds.sum() == len(GROWING_RUNS)


def test_results_show_their_table_and_figure_in_a_notebook(tmp_path):
    for name, changes in (("study", {}), ("<b>", {"channels": [2, 3]})):
        results = depthlaw.run_sweep(**SMALL | changes, out=tmp_path / name)
        html = results._repr_html_()
        assert "<svg" in html and "<table>" in html and "Use depth" in html and "<b>" not in html
        assert repr(results).startswith("Use depth") and len(results.variants) == 1 + len(changes)


@pytest.mark.parametrize(
    ("data", "message"),
    [(X, r"\(images, labels\)"), ((X, Y[1:]), "40 images and 39 labels"), (([X[0], X[1, 1:]], [0, 1]), "one array")],
)
def test_bad_arrays_raise_the_one_error(tmp_path, data, message):
    with pytest.raises(depthlaw.DepthlawError, match=message):
        depthlaw.run_sweep(data=data, out=tmp_path)


def test_errors_name_keywords_and_not_flags(tmp_path):
    results = depthlaw.run_sweep(**SMALL, out=tmp_path / "s")
    table = pandas.DataFrame(GROWING_RUNS, columns=["n", "depth", "mystery"])
    calls = {
        "Choose another `out`.": lambda: depthlaw.run_sweep(**SMALL | {"epochs": 7}, out=results.folder),
        "n_train must be a whole number": lambda: sweep(n_train="many"),
        "`max_macs` or `max_values`": lambda: depthlaw.find("sample", max_macs=5, out=tmp_path / "f"),
        "or `lowest=False` if": lambda: depthlaw.analyse(table, size="n", score="mystery"),
        "Give `model` FILE.py:FUNCTION": lambda: results.trained(model="absent.py:build"),
        "`to` must end in": lambda: results.export(tmp_path / "model.txt"),
        "`scale=(black, white)` takes two numbers": lambda: results.predict(X, scale=(1, 1)),
    }
    for expected, call in calls.items():
        with pytest.raises(depthlaw.DepthlawError) as error:
            call()
        assert expected in str(error.value) and "--" not in str(error.value)


def test_a_note_names_keywords_and_warns_at_the_callers_line(tmp_path):
    for outer, inner, number in product("ab", "cd", range(2)):
        (folder := tmp_path / "in" / outer / inner).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(28, k=number, dtype=np.uint8) * 255).save(folder / f"{outer}{inner}{number}.png")
    results = depthlaw.run_sweep(**SMALL, out=tmp_path / "s")
    with pytest.warns(UserWarning, match="`label_column` first") as warned:
        notes = results.predict(tmp_path / "in").attrs["notes"]
    assert warned[0].filename == __file__ and "--" not in " ".join(notes)


@pytest.mark.parametrize(
    "kept",
    ["Make one with: depthlaw export s --to m.onnx", "Run `depthlaw sweep --out s`.", "my--out, a/--lr or --data.csv"],
)
def test_shell_commands_and_file_names_keep_their_dashes(kept):
    assert with_keywords(f"Lower --n-train. {kept}\nGive --lr.") == f"Lower `n_train`. {kept}\nGive `lr`."


@pytest.mark.parametrize(
    "before", ["pass", "import depthlaw.find.plan", "from depthlaw.find import pacing", "import depthlaw.api"]
)
def test_find_is_the_function_whatever_was_imported_before(before):
    program = f"""
{before}
import pydoc, depthlaw
first = depthlaw.find
from depthlaw import find
from depthlaw.find.job import FindJob
assert first is find is depthlaw.find is depthlaw.api.find
print(pydoc.render_doc(depthlaw.find))
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(f"{key}: " in shown for key in FindConfig.model_fields)
