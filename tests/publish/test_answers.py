"""The verdicts on the published claims, from made-up results whose answers are known."""

import json
import math

import pytest
import scipy.stats

from nvfp4_rl import InputError
from nvfp4_rl.bench.result import Comparison, Report, Target
from nvfp4_rl.publish.study import Published, answer_claims, answers_table, read_study
from tests.analysis.synthetic import Arm, write_experiment

GAPS = {"a": [1.0, 2.0, 4.0, 3.0], "half": [0.5, 1.1, 1.9, 1.5], "a-bit-less": [0.9, 1.9, 3.4, 2.9]}
WORSE = {"metric": "reward", "arm": "b", "is": "lower", "than": "a"}


@pytest.fixture
def answer(tmp_path):
    (tmp_path / "probes").mkdir()
    recipes = [{"name": name, "gap": gap} for name, gap in GAPS.items()]
    (tmp_path / "probes" / "mine.json").write_text(json.dumps({"recipes": recipes}))

    def answer_each(*evidence, **keys):
        claims = {
            str(n): {"says": "so", "source": "ours", "evidence": each, **keys}
            for n, each in enumerate(evidence)
        }
        (tmp_path / "claims.yaml").write_text(json.dumps({"claims": claims}))
        return answer_claims(read_study(tmp_path / "claims.yaml"), Published(tmp_path))

    return answer_each


def probed(arm, claimed, **more):
    paths = {"arm": f"recipes/{arm}/gap", "than": "recipes/a/gap"}
    return {"file": "probes/mine.json", "metric": "gap", "is": claimed, **paths, **more}


def test_stored_lists_are_compared_pair_by_pair(answer):
    lower, higher, alike = answer(
        probed("half", "lower"), probed("half", "higher"), probed("half", "equivalent", margin=1.5)
    )
    assert [each.verdict for each in (lower, higher, alike)] == ["supported", "contradicted", "supported"]
    test = scipy.stats.ttest_rel(*([math.log(x) for x in GAPS[name]] for name in ("half", "a")))
    assert (lower.effect.low, lower.effect.high) == pytest.approx(
        [*map(math.exp, test.confidence_interval())]
    )
    assert (lower.arms, lower.count, lower.scale) == (("half", "a"), 4, "mine probe")


def test_claims_that_read_one_file_are_corrected_together(answer):
    claim = probed("a-bit-less", "equivalent", margin=0.2)
    (alone,), among_five = answer(claim), answer(*[claim] * 5)
    assert 0.01 < alone.p < 0.05
    assert (alone.verdict, among_five[0].verdict) == ("supported", "inconclusive")


def test_the_largest_published_scale_answers_and_its_diverged_runs_count(answer, tmp_path):
    claim = {"says": "worse", **WORSE}
    for scale, fates in (("laptop", {}), ("gpu", {1: 5})):
        arms = [Arm("a"), Arm("b", reward=-0.2, fates=fates)]
        write_experiment(tmp_path / scale, arms, name="idea", claims=[claim], scale=scale)
    (row,) = answers_table(answer({"experiment": "idea", "claim": 1})).itertuples()
    assert (row.scale, row.arms, row.seeds, row.diverged) == ("gpu", "b against a", 3, 1)


def test_an_experiment_that_the_studys_scales_lack_is_found_at_another(answer, tmp_path):
    for scale, name in (("gpu", "both"), ("smollm", "both"), ("smollm", "deep")):
        write_experiment(tmp_path / scale, [Arm("a"), Arm("b", reward=-0.2)], name=name, scale=scale)
    found = answer(*({"experiment": name, **WORSE} for name in ("both", "deep")))
    assert [each.scale for each in found] == ["gpu", "smollm"]


def test_a_claim_made_afterwards_is_exploratory_and_leaves_the_declared_alone(answer, tmp_path):
    arms = [Arm("a"), Arm("b", reward=-0.04)]
    write_experiment(tmp_path / "gpu", arms, name="idea", claims=[{"says": "worse", **WORSE}])
    declared, later = {"experiment": "idea", "claim": 1}, {"experiment": "idea", **WORSE}
    first, second = answer(declared, later)
    assert (first.verdict, second.verdict, second.effect) == ("supported", "supported", first.effect)
    assert ("exploratory" in first.notes, "exploratory" in second.notes) == (False, True)

    first, second, *_ = answer(declared, *[later] * math.ceil(0.05 / first.p))
    assert (first.verdict, second.verdict) == ("supported", "inconclusive")
    with pytest.raises(InputError, match=r"claims.0.evidence: idea: unknown arm 'bb'"):
        answer(later | {"arm": "bb"})


def test_a_reported_failure_can_be_shown_but_not_refuted(answer):
    shown, absent = answer(probed("half", "lower"), probed("half", "higher"), failure=True)
    assert (shown.verdict, absent.verdict) == ("supported", "not testable here")
    assert absent.effect == shown.effect
    with pytest.raises(InputError, match=r"claims.0.failure: expected true or false"):
        answer(probed("half", "lower"), failure="perhaps")


def test_a_benchmark_is_held_to_its_bound_and_what_is_missing_has_no_verdict(answer, tmp_path):
    case = Comparison("Peak", "MiB", [], [Target("fewer bytes", 53, unit="%")])
    Report("memory", "NVIDIA H100", {}, [case]).save(tmp_path / "bench")
    figure = {"file": "bench/memory.json", "case": "Peak", "figure": "fewer", "is": "higher"}
    found = answer(figure | {"than": 50}, figure | {"than": 70}, {"experiment": "absent", "claim": 1})
    assert [each.verdict for each in found] == ["supported", "contradicted", "no verdict"]


def test_a_wrong_path_names_its_place_and_the_nearest_name(answer):
    with pytest.raises(InputError, match=r"claims.yaml, line 1, claims.0.evidence: .*did you mean 'half'"):
        answer(probed("halv", "lower"))
