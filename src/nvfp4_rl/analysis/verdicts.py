"""Verdicts on an experiment's claims. docs/statistics.md states the rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from nvfp4_rl.analysis.contrast import ALPHA, Contrast, Effect, Estimate, difference, holm
from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.reduce import Measure
from nvfp4_rl.spec.claims import Claim, Direction

Verdict = Literal["supported", "contradicted", "inconclusive", "not testable here", "no verdict"]

COLUMNS = (
    *("experiment", "says", "metric", "reduce", "steps", "arm", "is", "than", "margin", "healthy"),
    *("verdict", "exploratory", "seeds", "planned_seeds", "effect_kind", "effect", "low", "high"),
    *("p", "p_holm", "detectable", "note"),
)


@dataclass(frozen=True)
class Judgement:
    """seeds: the pairs that it rests on. detectable: the smallest such effect, a ratio if `effect` is one."""

    claim: Claim
    verdict: Verdict
    exploratory: bool
    seeds: int
    effect: Effect
    p: float
    p_holm: float
    detectable: float
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Test:
    """leaning: the verdict, provided that `p` survives the correction. p: NaN if no test was made."""

    leaning: Verdict
    p: float = math.nan
    notes: tuple[str, ...] = ()


def measure_of(claim: Claim) -> Measure:
    return Measure(claim.metric, claim.reduce, claim.steps)


def judge(results: ExperimentResults, claims: Sequence[Claim] = ()) -> list[Judgement]:
    """By default the experiment's own claims. Each counts in Holm's correction, whether it can be tested or not."""
    claims = claims or results.index.claims
    contrasts = [difference(results, claim.arm, claim.than, measure_of(claim)) for claim in claims]
    tests = [_test(results, claim, found) for claim, found in zip(claims, contrasts, strict=True)]
    corrected = holm([1.0 if math.isnan(test.p) else test.p for test in tests])
    judgements = []
    for claim, found, test, p_holm in zip(claims, contrasts, tests, corrected, strict=True):
        tested = not math.isnan(test.p)
        verdict: Verdict = "inconclusive" if tested and p_holm >= ALPHA else test.leaning
        notes = (*found.notes, *test.notes)
        if test.p < 1 and found.estimate.constant:
            notes += ("judged by the sign test",)
        if test.p < ALPHA <= p_holm:
            notes += (f"significant alone, but not among {len(claims)} claims",)
        judgements.append(
            Judgement(
                claim=claim,
                verdict=verdict,
                exploratory=verdict != "no verdict" and found.estimate.n != results.index.planned_seeds,
                seeds=found.estimate.n,
                effect=found.effect,
                p=test.p,
                p_holm=p_holm if tested else math.nan,
                detectable=found.reported(found.estimate.detectable(ALPHA / len(claims))),
                notes=notes,
            )
        )
    return judgements


def claim_columns(claim: Claim) -> dict[str, object]:
    return claim.model_dump(by_alias=True) | {"steps": measure_of(claim).steps_text}


def claims_table(experiments: Sequence[ExperimentResults]) -> pd.DataFrame:
    rows = [
        {
            "experiment": results.index.name,
            **claim_columns(judged.claim),
            "verdict": judged.verdict,
            "exploratory": judged.exploratory,
            "seeds": judged.seeds,
            "planned_seeds": results.index.planned_seeds,
            **judged.effect.columns(),
            "p": judged.p,
            "p_holm": judged.p_holm,
            "detectable": judged.detectable,
            "note": "; ".join(judged.notes),
        }
        for results in experiments
        for judged in judge(results)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _test(results: ExperimentResults, claim: Claim, found: Contrast) -> _Test:
    estimate = found.estimate
    if estimate.n < 2:
        return _Test("no verdict")
    if reason := _nothing_to_cure(results, claim, found):
        return _Test("not testable here", notes=(reason,))
    if claim.margin is None:
        return _Test(*leaning(estimate, claim.is_))
    if found.shares_runs:
        return _Test("inconclusive")
    margin = claim.margin
    if found.on_log_scale:
        margin = math.log1p(claim.margin)
    elif measure_of(claim).is_ratio:
        margin = claim.margin * abs(found.paired[claim.than].mean())
    return _Test(*leaning(estimate, claim.is_, margin))


def leaning(estimate: Estimate, claimed: Direction, margin: float = 0.0) -> tuple[Verdict, float]:
    """The verdict that paired differences point to, and the p-value on which it stands or falls."""
    if claimed != "equivalent":
        as_claimed = (estimate.mean > 0) == (claimed == "higher")
        return "supported" if as_claimed else "contradicted", estimate.p_nonzero()
    if abs(estimate.mean) <= margin:
        return "supported", estimate.p_within(margin)
    return "contradicted", estimate.p_outside(margin)


def _nothing_to_cure(results: ExperimentResults, claim: Claim, found: Contrast) -> str | None:
    """Why the control does not show the failure that the claim is about, if it does not."""
    if claim.reduce == "spikes" and not found.paired[claim.than].any():
        if not found.paired[claim.arm].any():
            return "neither arm has a spike"
        # That an arm causes spikes is best shown beside a control that has none.
        if claim.is_ == "lower":
            return f"{claim.than} has no spike"
    if claim.healthy is None:
        return None
    if claim.healthy == claim.than:
        return f"{claim.than} is itself the healthy arm"
    harm = difference(results, claim.than, claim.healthy, measure_of(claim)).estimate
    worse = claim.is_ == "equivalent" or (harm.mean > 0) == (claim.is_ == "lower")
    if worse and harm.p_nonzero() < ALPHA:
        return None
    return f"{claim.than} is not shown to be worse than {claim.healthy}"
