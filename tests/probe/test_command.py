"""The command and the workflow's rules, from a model to its table, JSON and figures."""

import json
import os
import subprocess
import sys

import pytest

from nvfp4_rl.cli.main import main
from nvfp4_rl.probe import figures as probe_figures
from nvfp4_rl.probe.result import PUBLISHED_PROBES, read_probe, stored_probes
from nvfp4_rl.probe.spec import plan_probe
from nvfp4_rl.probe.statistics import StudiedRange, studied_range
from nvfp4_rl.probe.table import print_probe
from nvfp4_rl.spec.locations import snakefile
from tests.analysis.synthetic import Arm, write_experiment

SMALL = "prompts: 4\nmax_tokens: 3\ncurve_prompts: 0\nlayer_prompts: 0\ngradient_batches: 0\n"


def test_json_is_all_that_is_printed_and_names_stay_text(granite, tmp_path, capsys):
    name = r"[red]$\frac{$"
    (tmp_path / "Mine.yaml").write_text(f"model: {granite}\n{SMALL}recipes:\n  '{name}': quads\n")
    (stale := tmp_path / "Mine-layers.png").touch()
    assert main(["probe", str(tmp_path / "Mine.yaml"), "--json", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "Mine.json").read_text() and str(granite.parent) not in printed
    assert json.loads(printed)["format_version"] == 1
    assert name in (tmp_path / "Mine-gaps.svg").read_text() and not stale.exists()
    print_probe(read_probe(tmp_path / "Mine.json"), None)
    assert name in capsys.readouterr().out


def test_a_failure_to_draw_loses_no_result(granite, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(probe_figures, "save", full_disk)
    (tmp_path / "mine.yaml").write_text(f"model: {granite}\n{SMALL}")
    assert main(["probe", str(tmp_path / "mine.yaml"), "--recipe", "quads", "--out", str(tmp_path)]) == 1
    assert len(read_probe(tmp_path / "mine.json").recipe("quads").aligned.gap) == 4


def test_the_table_places_each_gap_beside_the_tested_range(capsys):
    result = read_probe(PUBLISHED_PROBES / "laptop.json")
    print_probe(result, StudiedRange(("laptop",), runs=9, fallen=1, lowest=0.01, highest=0.03, longest=7))
    printed = capsys.readouterr().out
    rows = {line.split()[0]: line for line in reversed(printed.splitlines()) if line.strip()}
    assert "below" in rows["bf16"] and "inside" in rows["quads"] and "above" in rows["nvfp4-rollout-only"]
    assert "safe" not in printed.lower()
    assert studied_range().runs >= 42


def test_the_tested_range_leaves_out_the_runs_that_collapsed(tmp_path):
    write_experiment(tmp_path / "all" / "tiny", [Arm("a"), Arm("b", reward=-0.5, gap=50)])
    write_experiment(tmp_path / "held" / "tiny", [Arm("a")])
    whole, held = (studied_range(tmp_path / name) for name in ("all", "held"))
    assert (whole.runs, whole.fallen, held.fallen) == (6, 3, 0) and whole.highest == held.highest


@pytest.mark.parametrize("name", stored_probes())
def test_a_published_probe_is_that_of_its_file(name):
    spec, result = plan_probe(name), read_probe(stored_probes()[name])
    assert [recipe.name for recipe in result.recipes] == list(spec.recipes)
    assert tuple(recipe.name for recipe in result.recipes if recipe.curve) == (
        spec.curves if spec.sizes.curve_prompts else ()
    )
    assert len(result.entropy) == spec.sizes.prompts and spec.revision in (None, result.fingerprint)


@pytest.mark.slow
def test_the_workflow_measures_a_probe_and_redraws_it_without_torch(granite, tmp_path):
    def snakemake(*arguments, **environment):
        command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile(), "--cores", "1", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | environment
        )
        assert done.returncode == 0, done.stdout + done.stderr

    (tmp_path / "experiments/probes").mkdir(parents=True)
    every_part = "prompts: 6\nmax_tokens: 3\ngradient_batches: 3\nrecipes: {nvfp4-baseline: }\n"
    (tmp_path / "experiments/probes/mine.yaml").write_text(f"model: {granite}\n{every_part}")
    snakemake("results/probes/mine.json")

    (tmp_path / "blocked").mkdir()
    for module in ("torch", "transformers"):
        (tmp_path / "blocked" / f"{module}.py").write_text("raise ImportError('drawing must not need me')")
    snakemake("results/probes/mine-gaps.png", "--config", "train=False", PYTHONPATH=str(tmp_path / "blocked"))
    drawn = {path.stem for path in tmp_path.glob("results/probes/*.pdf")}
    assert drawn == {f"mine-{name}" for name in probe_figures.FIGURES}
