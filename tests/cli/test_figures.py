"""`figures`: which results it draws, and that it makes the same files with Snakemake and without."""

import pandas as pd
import pytest

from nvfp4_rl.cli import figures
from nvfp4_rl.cli.main import main
from tests.analysis.synthetic import Arm, write_experiment

CLAIM = {"metric": "reward", "arm": "b", "is": "higher", "than": "a"}


@pytest.fixture(autouse=True)
def published(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(figures, "PUBLISHED", tmp_path / "shipped")
    for scale in ("laptop", "gpu"):
        store(tmp_path / "shipped" / scale)


def store(folder, name="trial"):
    return write_experiment(folder, [Arm("a"), Arm("b")], name, claims=[CLAIM], scale=folder.name)


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".workflow" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.slow
def test_snakemake_makes_the_same_files(tmp_path):
    store(tmp_path / "results/laptop")
    assert main(["figures", "--out", "direct"]) == 0
    assert main(["figures", "--out", "rules", "--", "--quiet"]) == 0
    direct = files(tmp_path / "direct")
    assert direct == files(tmp_path / "rules") and {"index.html", "figures/trial/reward.pdf"} < set(direct)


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
    assert main(["figures", "--scale", scale, "--against", against]) == 0
    assert list(pd.read_csv(results / "comparison.csv").against_scale) == [compared]


def test_a_damaged_run_is_named_and_stops_no_other_figure(tmp_path, capsys):
    results = store(tmp_path / "results/laptop", "damaged")
    next(results.glob("runs/*/metrics.jsonl")).write_text("{")
    store(results)
    assert main(["figures"]) == 2
    assert "metrics.jsonl, line 1 is damaged" in capsys.readouterr().err
    assert [path.name for path in results.glob("figures/*.png")] == ["trial.png"]
