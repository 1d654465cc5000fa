"""Which arms share a run, and what `--dry-run` says about them."""

import shutil
from pathlib import Path

import pytest

from nvfp4_rl import InputError, load_results
from nvfp4_rl.cli.main import main
from nvfp4_rl.runs import corrections
from nvfp4_rl.runs.index import indexed_names, read_index
from nvfp4_rl.runs.matrix import Matrix
from nvfp4_rl.runs.record import Record, RunFolder
from nvfp4_rl.runs.request import Request
from nvfp4_rl.spec.locations import PUBLISHED, SHIPPED, find_experiment, listed_experiments

RELEASED = Path(__file__).parents[1] / "released" / "1"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, *arms):
    folder.mkdir(exist_ok=True)
    (folder / "idea.yaml").write_text(
        "question: q\narms:\n" + "".join(f"  a{i}: {arm}\n" for i, arm in enumerate(arms))
    )
    return str(folder / "idea.yaml")


def digests(folder, *arms, scale="smoke"):
    return [
        entry.digest
        for entry in Matrix(Request(experiments=[write(folder, *arms)], scale=scale)).entries["idea"]
    ]


@pytest.mark.parametrize(
    "arms",
    [
        (
            "{recipe: {from: nvfp4-baseline, bf16_last: 0.05}}",
            "{recipe: {from: nvfp4-baseline, bf16_last: 0.15}}",
        ),
        (
            "{recipe: nvfp4-baseline, label: x}",
            "{recipe: {weights: {format: nvfp4, e4m3_max: 448}, activations: nvfp4}}",
        ),
        (
            "{recipe: nvfp4-rollout-only}",
            "{recipe: {rules: [{where: {side: sampler}, weights: nvfp4, activations: nvfp4}]}}",
        ),
        ("{}", "{recipe: {backward: dequantized}, temperature: 1, micro_batch: 32, learning_rate: {sgd: 9}}"),
    ],
)
def test_arms_that_resolve_alike_share_their_runs(tmp_path, arms):
    assert len(set(digests(tmp_path, *arms))) == 1


def test_arms_that_differ_do_not(tmp_path):
    recipes = [
        "bf16",
        "mxfp8",
        "nvfp4-rollout-only",
        "nvfp4-baseline",
        "nvfp4-dequantized",
        "nvfp4-full",
        "quads",
    ]
    arms = [f"{{recipe: {name}}}" for name in recipes] + [
        "{optimizer: sgd}",
        "{steps: 4}",
        "{micro_batch: 8}",
    ]
    arms.append("{verl: {actor_rollout_ref.actor.entropy_coeff: 0.1}}")
    assert len(set(digests(tmp_path, *arms))) == len(arms)


def test_identity_follows_contents_and_not_paths(tmp_path):
    def digest(name, code="def r(a, b): return 1", data="question,answer\n1,2\n", model=""):
        folder = tmp_path / name
        shutil.copytree(SHIPPED / "experiments" / "scales" / "laptop-model", folder / name)
        (folder / name / "notes.txt").write_text(model)
        (folder / f"{name}.py").write_text(code)
        (folder / f"{name}.csv").write_text(data)
        (folder / "own.yaml").write_text(f"from: smoke\nmodel: {name}\ntask: {name}.csv\n")
        return digests(folder, f"{{reward: '{name}.py:r'}}", scale=str(folder / "own.yaml"))[0]

    assert digest("a") == digest("b")
    changed = (
        digest("c", code="def r(a, b): return 2"),
        digest("d", data="question,answer\n1,3\n"),
        digest("e", model="x"),
    )
    assert len({digest("f"), *changed}) == 4


def test_the_published_runs_are_what_the_shipped_experiments_resolve_to():
    """A failure here means that stored runs would be orphaned, or that they are stale."""
    matrix = Matrix(Request(results=PUBLISHED))
    assert len(matrix.runs()) == 42
    assert {entry.folder.state() for entry in matrix.runs()} <= {"finished", "diverged"}


def test_the_published_study_is_what_its_experiments_resolve_to():
    names = indexed_names(PUBLISHED / "gpu")
    matrix = Matrix(Request(experiments=tuple(names), scale="gpu", results=PUBLISHED))
    assert [matrix.index(name) for name in names] == [
        index.model_copy(update={"records": ""}) for index in read_index(PUBLISHED / "gpu")
    ]
    assert {entry.folder.state() for entry in matrix.runs()} <= {"finished", "diverged"}
    tuned, compared = (
        {entry.seed for entry in matrix.entries[name]} for name in ("learning-rate", "backward")
    )
    assert tuned and not tuned & compared


def test_a_dry_run_shows_real_differences_and_warns(tmp_path, capsys):
    path = write(
        tmp_path,
        "{recipe: nvfp4-baseline}",
        "{recipe: {from: nvfp4-baseline, bf16_last: 0.05}}",
        "{recipe: {from: nvfp4-baseline, bf16_last: 0.15}}",
        "{recipe: {from: nvfp4-baseline, rules: [{where: {layers: 9}, weights: bf16}]}, optimizer: sgd}",
    )
    assert main(["run", path, "--dry-run"]) == 0
    out = capsys.readouterr().out
    for line in (
        "weights: nvfp4 -> bf16 (layer 3)",
        "optimizer: adam -> sgd",
        "a1 and a2 coincide",
        "9 new runs of 9",
    ):
        assert line in out
    assert "arm a3: rule 1 changes nothing" in out and "Expected time" in out
    assert not (tmp_path / "results").exists()


def test_a_mistake_exits_with_2_and_no_traceback(tmp_path, capsys):
    for arguments in (
        ["run", write(tmp_path, "{recipe: bf61}")],
        ["run", "backwrd"],
        ["run", "--seeds", "0"],
    ):
        assert main(arguments) == 2
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == 3 and "'bf16'" in errors[0] and "'backward'" in errors[1] and "--seeds" in errors[2]


def test_too_many_runs_are_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is 10,000"):
        Matrix(Request(experiments=[write(tmp_path, *["{}"] * 11)], seeds=1000))


def test_a_scale_that_is_its_own_parent_is_refused(tmp_path):
    (tmp_path / "loop.yaml").write_text("from: loop.yaml")
    with pytest.raises(InputError, match="its own parent"):
        Matrix(Request(scale="loop.yaml"))


def test_states_and_what_is_trained_again(tmp_path, monkeypatch, capsys):
    request = Request(experiments=[write(tmp_path, "{}")], scale="smoke", seeds=5)
    folders = [entry.folder for entry in Matrix(request).runs()]
    for folder, status in zip(folders, ("finished", "diverged", "failed"), strict=False):
        folder.write_metrics([{"step": 0}])
        folder.write_record(Record(status=status, steps=3, numerics=1, device="CPU", error="why", config={}))
    with folders[3].claim():
        folders[3].log.touch()
        assert [folder.state() for folder in folders] == [
            "finished",
            "diverged",
            "failed",
            "running",
            "missing",
        ]
    assert folders[3].state() == "interrupted"
    assert [entry.seed for entry in Matrix(request).pending()] == [2, 3, 4]

    later = corrections.Correction(corrections.NUMERICS + 1, "everything", lambda config: True)
    monkeypatch.setattr(corrections, "CORRECTIONS", [later])
    assert [entry.seed for entry in Matrix(request).pending()] == [2, 3, 4]
    assert len(Matrix(request.model_copy(update={"rerun_stale": True})).pending()) == 5
    assert main(["status", *request.experiments, "--scale", "smoke", "--seeds", "5"]) == 0
    out = capsys.readouterr().out
    assert "Failed: idea/a0, seed 2: why" in out and "Stale: 2 runs" in out
    assert "In 2 of them, everything." in out


def test_a_record_from_a_later_release_is_refused_and_a_damaged_run_has_failed(tmp_path):
    folder = RunFolder(tmp_path)
    folder.record_file.write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="upgrade nvfp4-rl"):
        folder.record()
    whole = '{"status": "finished", "steps": 1, "numerics": 1, "device": "CPU", "config": {}, "new_key": 1}'
    for text, message in ((whole[:20], "record.json is damaged"), (whole, "metrics.jsonl is missing")):
        folder.record_file.write_text(text)
        assert folder.state() == "failed" and message in folder.record().error
    folder.write_metrics([{"step": 0}, {"step": 1}])
    assert folder.state() == "finished"


@pytest.mark.parametrize("kept", [0, 1, 1.5, 3])
def test_a_run_whose_metrics_are_cut_is_damaged_and_is_trained_again(tmp_path, kept):
    """The record is the first release's, which does not say where its metrics end."""
    shutil.copytree(RELEASED / "results", tmp_path / "results")
    request = Request(experiments=[str(RELEASED / "pair.yaml")], scale=str(RELEASED / "tiny.yaml"))
    entry = Matrix(request).runs()[0]
    assert not Matrix(request).pending()
    lines = entry.folder.metrics_file.read_text().splitlines(keepends=True)
    entry.folder.metrics_file.write_text("".join(lines[: int(kept)]) + lines[int(kept)][: int(kept % 1 * 40)])
    assert entry.folder.is_damaged() and "metrics.jsonl" in entry.folder.record().error
    assert [each.digest for each in Matrix(request).pending()] == [entry.digest]
    assert load_results("results/tiny").query("arm == 'bf16'").seed.unique().tolist() == [1]


def test_the_five_ablations_run_by_default_and_the_study_is_found(tmp_path):
    five = ["backward", "four-over-six", "mxfp8", "optimizer", "shared-experts"]
    for _ in ("shipped", "in a workspace"):
        assert [path.stem for path in listed_experiments(with_study=False)] == five
        assert {"quads", "staleness", *five} < {path.stem for path in listed_experiments(with_study=True)}
        assert find_experiment("staleness").parent.name == "study"
        main(["init", "."])
    assert find_experiment("experiments/staleness.yaml").samefile("experiments/study/staleness.yaml")
    (tmp_path / "experiments/quads.yaml").touch()  # as in a workspace of the first release
    assert find_experiment("quads").samefile("experiments/quads.yaml")


def test_an_experiment_for_other_scales_runs_only_when_it_is_named():
    def found(scale, **request):
        return set(Matrix(Request.of({"scale": scale, **request})).experiments)

    assert {"quads", "collapse"} & found("smoke", all=True) == {"quads"}
    assert found("smoke", experiments=["collapse"]) == {"collapse"}
    Path("experiments").mkdir(exist_ok=True)
    for name in ("Smoke", "laptop"):
        Path(f"experiments/for-{name}.yaml").write_text(f"question: Q\nscales: {name}\narms: {{a: {{}}}}")
    assert {"for-Smoke", "for-laptop"} & found("smoke") == {"for-Smoke"}


def test_a_device_overrides_the_scales(tmp_path, capsys):
    path = write(tmp_path, "{}")
    (tmp_path / "card.yaml").write_text("from: smoke\ndevice: cuda\n")
    for scale, device, same_as in (("smoke", "cuda", "card.yaml"), ("card.yaml", "cpu", "smoke")):
        (entry,) = Matrix(Request(experiments=[path], scale=scale, device=device)).runs()
        assert entry.run.device == device and [entry.digest] == digests(tmp_path, "{}", scale=same_as)
    assert main(["run", path, "--device", "cuda", "--dry-run"]) == 0
    assert "unknown until one has finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("asked", "available", "slots"),
    [
        ({}, 2, 3),
        ({}, 4, 2),
        ({"seeds": 2}, 2, 2),
        ({"device": "cuda"}, 2, 2),
        ({"scale": "laptop"}, 2, 2),
    ],
)
def test_a_long_run_that_would_be_left_over_shares_the_cores(monkeypatch, asked, available, slots):
    monkeypatch.setattr("nvfp4_rl.runs.matrix.available_cores", lambda: available)
    request = {"experiments": ["collapse"], "scale": "study", "device": "cpu", "seeds": 1, "cores": 2}
    assert Matrix(Request.of(request | asked)).slots == slots


def test_the_time_is_called_a_guess_until_a_run_has_been_timed(tmp_path, capsys):
    arguments = ["run", write(tmp_path, "{steps: 1000}"), "--cores", "1", "--dry-run"]
    (tmp_path / "mine.yaml").write_text("from: laptop\nseconds_per_step: 0.2\n")
    assert main([*arguments, "--scale", "mine.yaml"]) == 0
    assert "10 min to 31 min, a guess" in capsys.readouterr().out
    folder = Matrix(Request(experiments=["idea.yaml"], scale="mine.yaml")).runs()[0].folder
    folder.write_metrics([{"step": 1000}])
    folder.write_record(Record(status="finished", steps=1000, seconds=600, numerics=1, device="", config={}))
    assert main([*arguments, "--scale", "mine.yaml"]) == 0
    assert "about 20 min." in capsys.readouterr().out


def test_arms_that_coincide_are_named_whatever_the_first_seed(tmp_path, capsys):
    (tmp_path / "late.yaml").write_text("question: q\nfirst_seed: 7\narms: {a: {}, b: {recipe: bf16}}\n")
    assert main(["run", "late.yaml", "--dry-run"]) == 0
    assert capsys.readouterr().out.count("a and b coincide") == 1


def test_a_graph_that_the_model_has_not_learned_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"idea.yaml, line 3, arms.a0: .*graph_seed=1.*warm-start"):
        digests(tmp_path, "{task: {graph_seed: 1}}")
