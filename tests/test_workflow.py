"""The commands, as a user runs them: what they train, what they leave alone, and what they survive."""

import contextlib
import html
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from nvfp4_rl import load_results, snakefile
from nvfp4_rl.spec.locations import PUBLISHED, SHIPPED

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "nvfp4_rl.cli.main"]
TESTS = Path(__file__).parent
TINY = TESTS / "released/1/tiny.yaml"  # a model that trains in a blink


def call(folder, *arguments, status=0, **environment):
    done = subprocess.run(
        [*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done.stdout


def snakemake(folder, *arguments, status=0, **environment):
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "--snakefile", snakefile(), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def beside_ours(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def written(folder, pattern):
    times = {}
    for path in folder.rglob(pattern):
        with contextlib.suppress(FileNotFoundError):  # a worker may have just removed it
            times[path] = path.stat().st_mtime_ns
    return times


def test_only_what_is_new_is_trained_and_only_what_changed_is_drawn(tmp_path):
    (tmp_path / "smoke.yaml").write_text(f"from: {TINY}\nseeds: 1\n")
    arguments = ("run", "backward", "--scale", "smoke.yaml", "--results", "my <results>", "--cores", "1")
    first = [
        subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        for _ in "ab"
    ]
    printed = "".join(process.communicate()[0] for process in first)  # two commands at once, on one folder
    assert [process.returncode for process in first] == [0, 0]
    assert printed.count("finished in") == 3 and "my <results>/smoke/figures/backward.png" in printed
    records, figures = written(tmp_path, "record.json"), written(tmp_path, "*.png")
    pages = written(tmp_path, "index.html")

    assert "0 new runs" in call(tmp_path, *arguments)
    assert written(tmp_path, "*.png") == figures and written(tmp_path, "index.html") == pages

    name = "it's $HOME; `x`<b>"
    (tmp_path / f"{name}.yaml").write_text(
        "question: Is $\\frac{$ text?\narms:\n  =1+1: {recipe: nvfp4-baseline}\n  ../[b]up: {recipe: mxfp8}\n"
    )
    printed = call(tmp_path, "run", f"{name}.yaml", *arguments[2:])
    assert printed.count("finished in") == 1 and "../[b]up" in printed
    assert records.items() < written(tmp_path, "record.json").items()
    assert figures.items() < written(tmp_path, "*.png").items()
    assert (tmp_path / "my <results>/smoke/figures" / f"{name}.png").exists()
    assert set(load_results(tmp_path / "my <results>/smoke").experiment) == {"backward", name}
    assert "../[b]up" in (tmp_path / "my <results>/smoke/index.html").read_text()
    assert ",'=1+1," in (tmp_path / "my <results>/smoke/summary.csv").read_text()


def test_a_failed_run_stops_no_other_under_plain_snakemake(tmp_path):
    (tmp_path / "mine.py").write_text("def broken(response, answer):\n    raise KeyError('oops')\n")
    (tmp_path / "idea.yaml").write_text(
        "question: Is *this* <b>text_?\narms:\n  bad: {reward: 'mine.py:broken'}\n  good: {}\n"
    )
    config = ("--config", f"scale={TINY}", "experiments=idea.yaml", "seeds=1")
    graph = snakemake(tmp_path, "--rulegraph", *config).stdout
    rules = dict(re.findall(r'(\d+)\[label = "(\w+)', graph))
    edges = {(rules[first], rules[second]) for first, second in re.findall(r"(\d+) -> (\d+)", graph)}
    assert edges > {("train", "index"), ("index", "table"), ("index", "figure"), ("figure", "check")}

    done = snakemake(tmp_path, *config, status=1)
    assert re.findall(r"Error in rule (\w+)", done.stderr)[0] == "check"
    assert "Failed: idea/bad, seed 0" in done.stdout and "results/tiny/figures/idea.png" in done.stdout
    assert "KeyError: 'oops'" in (tmp_path / done.stdout.split("Its log: ")[1].splitlines()[0]).read_text()
    assert set(load_results(tmp_path / "results/tiny").arm) == {"good"}

    snakemake(tmp_path, "--report", "report.html", *config)
    report = (tmp_path / "report.html").read_text()
    assert "data:image/png" in report and html.escape("Is *this* <b>text_?") in report


@pytest.mark.parametrize(("scale", "figure"), [("laptop", "backward.svg"), ("study", "shared-experts.png")])
def test_figures_redraws_the_published_bytes_without_torch(tmp_path, scale, figure):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "torch.py").write_text("raise SystemExit('torch was imported')")
    call(
        tmp_path,
        "figures",
        figure.partition(".")[0],
        "--scale",
        scale,
        "--out",
        "out",
        PYTHONPATH=beside_ours(tmp_path / "blocked"),
    )
    assert not (tmp_path / "results").exists()
    for name in ("summary.csv", "claims.csv", "effects.csv", f"figures/{figure}"):
        assert (tmp_path / "out" / name).read_bytes() == (PUBLISHED / scale / name).read_bytes(), name
    assert load_results(tmp_path / "out/metrics.parquet").equals(
        load_results(PUBLISHED / scale / "metrics.parquet")
    )


def test_the_readmes_figure_is_what_its_record_gives(tmp_path):
    call(tmp_path, "probe", str(PUBLISHED / "probes/granite.json"), "--out", "out")
    assert "results/published/probes/granite-drift.png" in (SHIPPED / "README.md").read_text()
    assert (tmp_path / "out/granite-drift.png").read_bytes() == (
        PUBLISHED / "probes/granite-drift.png"
    ).read_bytes()


def test_the_paper_rule_gives_the_published_verdicts_without_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    snakemake(tmp_path, "paper", PYTHONPATH=beside_ours(tmp_path))
    assert (tmp_path / "results/paper/claims.csv").read_bytes() == (PUBLISHED / "claims.csv").read_bytes()
    assert (tmp_path / "results/paper/paper.pdf").read_bytes().startswith(b"%PDF")


def test_arms_made_of_logs_get_figures_and_verdicts(tmp_path):
    noise = random.Random(0)
    for arm, level in (("high", 0.8), ("low", 0.4)):
        for seed in range(3):
            data = [
                {"critic/score/mean": noise.gauss(level, 0.02), "actor/grad_norm": noise.uniform(1, 2)}
                for _ in range(20)
            ]
            lines = (json.dumps({"step": step, "data": values}) for step, values in enumerate(data, 1))
            (tmp_path / f"{arm}{seed}.jsonl").write_text("\n".join(lines) + "\n")
    arms = "".join(
        f"  {arm}: {{logs: [{arm}0.jsonl, {arm}1.jsonl, {arm}2.jsonl]}}\n" for arm in ("high", "low")
    )
    claim = "claims: [{says: It is worse, metric: reward, arm: low, is: lower}]"
    (tmp_path / "cluster.yaml").write_text(f"question: q\narms:\n{arms}{claim}")
    call(tmp_path, "run", "cluster.yaml")
    (row,) = pd.read_csv(tmp_path / "results/laptop/claims.csv").itertuples()
    assert (row.verdict, row.exploratory) == ("supported", False) and row.low < -0.39 and row.high > -0.41
    assert (tmp_path / "results/laptop/figures/cluster.png").exists()

    # What an earlier reader stored is read and drawn again, although the index names the same runs.
    record = min(tmp_path.glob("results/laptop/runs/*/record.json"))
    record.write_text(record.read_text().replace('"reader": 2', '"reader": 1').replace("external", "old"))
    figures = written(tmp_path, "cluster.png")
    call(tmp_path, "run", "cluster.yaml")
    assert "external" in record.read_text() and written(tmp_path, "cluster.png") != figures


def test_a_matrix_that_is_killed_again_and_again_ends_with_the_same_table(tmp_path):
    (tmp_path / "long.yaml").write_text(f"from: {TINY}\nsteps: 15\nprompts_per_step: 4\n")
    arguments = ("full-vs-bf16", "--scale", "long.yaml")
    command = ("run", *arguments, "--cores", "1", "--results", "broken")
    # As Snakemake plans, as its worker starts, and in a run.
    for sign, how in (
        ("todo-*", signal.SIGKILL),
        ("train-*.log", signal.SIGKILL),
        ("log.txt", signal.SIGINT),
    ):
        before = written(tmp_path, sign)
        process = subprocess.Popen(
            [*COMMAND, *command],
            cwd=tmp_path,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        while written(tmp_path, sign) == before and process.poll() is None:
            time.sleep(0.05)
        kill_session(process, how)
        assert process.returncode == (130 if how == signal.SIGINT else -signal.SIGKILL)
    subprocess.run(
        [sys.executable, "-P", TESTS / "killed_workers.py", "7", *arguments], cwd=tmp_path, check=True
    )
    assert written(tmp_path, "checkpoint.safetensors")
    call(tmp_path, *command)
    broken, whole = (load_results(tmp_path / path) for path in ("broken/long/metrics.parquet", "whole/long"))
    pd.testing.assert_frame_equal(
        broken.drop(columns="step_seconds"), whole.drop(columns="step_seconds"), check_exact=True
    )
    assert not [path for path in Path(tmp_path, "broken").rglob("*") if "checkpoint" in path.name]


def test_a_worker_needs_no_snakemake(tmp_path):
    (tmp_path / "snakemake.py").write_text("raise SystemExit('Snakemake was imported')")
    shutil.copytree(TINY.parent / "results/tiny/runs", tmp_path / "results/tiny/runs")
    call(tmp_path, "worker", TINY.with_name("pair.yaml"), "--scale", TINY, PYTHONPATH=beside_ours(tmp_path))
    assert len(load_results(tmp_path / "results/tiny").groupby(["arm", "seed"])) == 8


def kill_session(process, how):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, how)
    process.wait()
