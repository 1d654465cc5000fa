"""The paper, and what the repository says of the published results."""

import shutil
from pathlib import Path
from string import ascii_lowercase

import pandas as pd
import pytest

from nvfp4_rl import InputError, load_results
from nvfp4_rl.analysis.experiment import select
from nvfp4_rl.publish.paper import facts, write_paper
from nvfp4_rl.publish.study import Published, answer_claims, read_study
from nvfp4_rl.report.stability import margin_tables
from nvfp4_rl.spec.locations import PAPER, PUBLISHED
from tests.analysis.synthetic import Arm, write_experiment

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    """The paper's helpers, with no text and no results but one benchmark."""
    shutil.copytree(PAPER, tmp_path / "paper", ignore=shutil.ignore_patterns("sections"))
    shutil.copytree(PUBLISHED / "bench", tmp_path / "results" / "bench")

    def build(text):
        (tmp_path / "paper" / "paper.typ").write_text(
            f'#import "facts.typ": *\n#import "layout.typ": *\n{text}'
        )
        write_paper(tmp_path / "paper", tmp_path / "results", tmp_path / "out")
        return (tmp_path / "out" / "paper.pdf").read_bytes()

    return build


def test_a_sentence_whose_verdict_has_changed_stops_the_build(source):
    assert source('#effect("9a", "supported")').startswith(b"%PDF")
    with pytest.raises(InputError, match=r"claim 9a is now supported(.|\n)*paper.typ:3"):
        source('#effect("9a", "contradicted")')


def test_a_contrast_whose_interval_has_moved_stops_the_build(source, tmp_path):
    write_experiment(tmp_path / "results" / "gpu", [Arm("a"), Arm("b", reward=0.1)])
    assert source('#contrast("trial", "b", "a", "reward", "higher")').startswith(b"%PDF")
    with pytest.raises(InputError, match="this contrast is now lower"):
        source('#contrast("trial", "a", "b", "reward", "unclear")')
    with pytest.raises(InputError, match="compares the reward of c and a in trial"):
        source('#contrast("trial", "c", "a", "reward", "unclear")')


def test_an_experiment_that_the_study_repeats_is_found_by_its_scale(source, tmp_path):
    write_experiment(tmp_path / "results" / "gpu", [Arm("a"), Arm("b", reward=0.1)])
    write_experiment(tmp_path / "results" / "smollm", [Arm("a", reward=0.1), Arm("b")])
    text = '#contrast("trial", "b", "a", "reward", "higher") #contrast("smollm/trial", "b", "a", "reward", "lower")'
    assert source(text).startswith(b"%PDF")


def test_a_claim_stays_text(source, tmp_path):
    claims = tmp_path / "paper" / "claims.yaml"
    claims.write_text(
        "claims:\n  1: {says: '=#panic() $x', source: '*', evidence: {experiment: x, claim: 1}}"
    )
    assert source("#claims-table()").startswith(b"%PDF")
    assert "'=#panic() $x" in (tmp_path / "out" / "claims.csv").read_text()


def test_a_figure_without_results_is_an_error(source):
    with pytest.raises(InputError, match=r"asks for figures/absent\.svg"):
        source('#image("/figures/absent.svg")')


def test_every_published_claim_has_a_row():
    claims = pd.read_csv(PUBLISHED / "claims.csv", dtype=str).claim
    assert {int(claim.rstrip(ascii_lowercase)) for claim in claims} == set(range(1, 28))


@pytest.mark.parametrize("scale", ["gpu", "study"])
def test_the_paper_leaves_out_no_comparison_that_the_study_declared(scale):
    declared, reported = (
        set(pd.read_csv(path, dtype=str)[["verdict", "effect", "low", "high"]].itertuples(index=False))
        for path in (PUBLISHED / scale / "claims.csv", PUBLISHED / "claims.csv")
    )
    assert declared and declared <= reported


# Claim: its verdict, and the README's words for it. A ratio is given as a change, in percent.
README_QUOTES = {
    "1a": ("not testable here", "the naive pass spiked no more than BF16"),
    "1e": ("inconclusive", "calm the gradient?** No clear effect"),
    "3b": ("supported", "Yes, but only by {size:.1%}"),
    "3bs": ("inconclusive", "with no clear effect on our other small models"),
    "26j": ("supported", "helped with or without its asymmetry"),
    "26k": ("supported", "helped with or without its asymmetry"),
    "4a": ("supported", "in BF16 narrow the gap by {size:.0%}"),
    "4b": ("supported", "and the last layers by {size:.0%}"),
    "5a": ("inconclusive", "the gradient norm changes by {low:+.1%} to {high:+.1%}"),
    "2c": ("inconclusive", "changes the gradient norm by {low:+.1%} to {high:+.1%}"),
    "15b": ("supported", "that cost {size:.2f} of pass@1"),
    "6b": ("supported", "both stay within 0.02 of BF16"),
    "19": ("supported", "both stay within 0.02 of BF16"),
    "6d": ("inconclusive", "they lost {size:.2f} and"),
    "19b": ("inconclusive", "and {size:.2f}, with wide intervals"),
    "11d": ("supported", "cost {size:.2f} of pass@1, even in BF16"),
}


def test_the_readme_gives_the_computed_verdicts():
    published = Published(PUBLISHED)
    answers = answer_claims(read_study(PAPER / "claims.yaml"), published)
    computed, readme = {each.claim.key: each for each in answers}, (ROOT / "README.md").read_text()
    for key, (verdict, words) in README_QUOTES.items():
        effect = computed[key].effect
        change, low, high = (value - effect.is_ratio for value in (effect.value, effect.low, effect.high))
        assert computed[key].verdict == verdict, key
        assert words.format(size=abs(change), low=low, high=high) in " ".join(readme.split()), key
    deep = published.experiments["head-to-head"]
    fallen, *others = (len(deep.collapsed(arm)) for arm in ("sampler-alone", "bf16", "quads", "full"))
    assert f"collapsed in {fallen} of {len(deep.results_of('sampler-alone'))} seeds" in readme
    assert others == [0, 0, 1] and "collapsed in none, and `nvfp4-full` in one" in readme


def test_the_manual_gives_the_computed_results_of_the_cures():
    published, manual = Published(PUBLISHED), (ROOT / "docs/cures.md").read_text()
    arms = facts(published, [])["experiments"]["head-to-head"]["arms"]
    row = "| {label} | {collapsed} of {seeds} | {eval_bf16:.2f} | {eval_rollout:.2f} |"
    for arm in published.experiments["head-to-head"].arms:
        assert row.format(label=arm.label, **arms[arm.name]) in manual


def test_the_manual_gives_the_computed_margins():
    names, manual = ["margins", "margins-experts"], (ROOT / "docs/cures.md").read_text()
    table = load_results(PUBLISHED / "study", names)
    (throughout,), (experts,) = (margin_tables(select(table, name)) for name in names)
    for (arm, first, _), (_, second, _) in zip(throughout[2:], experts[2:], strict=True):
        assert f"| {arm} | {first} | {second} |" in manual.replace("**", "")
