"""`figures`: which results it draws, and that its rules make the same files as the library does."""

import pandas as pd
import pytest

from nvfp4_rl.cli.main import main
from nvfp4_rl.report.write import write_figures, write_tables
from nvfp4_rl.runs import publish
from nvfp4_rl.workflow import launch
from tests.analysis.synthetic import Arm, write_experiment

CLAIM = {"metric": "reward", "arm": "b", "is": "higher", "than": "a"}


@pytest.fixture(autouse=True)
def published(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (launch, publish):
        monkeypatch.setattr(module, "PUBLISHED", tmp_path / "shipped")
    for scale in ("laptop", "gpu"):
        store(tmp_path / "shipped" / scale)


def store(folder, name="trial"):
    return write_experiment(folder, [Arm("a"), Arm("b")], name, claims=[CLAIM], scale=folder.name)


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".workflow" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.slow
def test_the_rules_make_the_same_files_as_the_library(tmp_path):
    results = store(tmp_path / "results/laptop")
    assert main(["figures", "--out", "rules", "--", "--quiet"]) == 0
    write_tables(results, tmp_path / "direct")
    write_figures(results, "trial", tmp_path / "direct")
    ruled = files(tmp_path / "rules")
    assert files(tmp_path / "direct").items() < ruled.items()
    assert {"index.html", "figures/trial/reward.pdf"} < set(ruled)


@pytest.mark.slow
def test_with_no_results_it_draws_a_published_scale_and_names_the_other(tmp_path, capsys):
    assert main(["figures", "--scale", "gpu"]) == 0
    assert "add --scale laptop" in capsys.readouterr().out
    assert "gpu scale" in (tmp_path / "results/from-published/gpu/figures/trial/caption.txt").read_text()


@pytest.mark.parametrize(
    ("scale", "against", "compared"),
    [("laptop", "published", "laptop"), ("smoke", "published", "gpu"), ("laptop", "published/gpu", "gpu")],
)
def test_which_published_scale_is_compared_with(tmp_path, scale, against, compared):
    results = store(tmp_path / "results" / scale)
    write_tables(results, results, publish.other_results(against, scale))
    assert list(pd.read_csv(results / "comparison.csv").against_scale) == [compared]


def test_the_published_scale_that_has_the_experiments_is_compared_with(tmp_path):
    store(tmp_path / "shipped/gpu", "shallow")
    store(tmp_path / "shipped/study")
    asked = (["trial"], ["trial", "shallow"], ["mine"])
    assert [publish.other_results("published", "smoke", x).name for x in asked] == ["study", "gpu", "study"]


@pytest.mark.slow
def test_a_damaged_run_is_named_and_left_out_and_stops_no_figure(tmp_path, capsys):
    results = store(tmp_path / "results/laptop", "damaged")
    next(results.glob("runs/*/metrics.jsonl")).write_text("{")
    store(results)
    assert main(["figures", "--against", "published/gpu"]) == 1
    assert "metrics.jsonl, line 1 is damaged" in capsys.readouterr().err
    assert sorted(path.name for path in results.glob("figures/*.png")) == ["damaged.png", "trial.png"]
    runs = pd.read_parquet(results / "metrics.parquet").drop_duplicates(["experiment", "arm", "seed"])
    assert runs.experiment.value_counts().to_dict() == {"trial": 6, "damaged": 5}
    assert set(pd.read_csv(results / "comparison.csv").against_scale.dropna()) == {"gpu"}
