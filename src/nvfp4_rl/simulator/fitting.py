"""Fit the model of stability to one scale's runs and to the probes, and test it on the arms that are held out.

Each recipe's gap under current weights is a product of terms, found by least squares on the logarithms.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np

from nvfp4_rl.probe.result import ProbeResult, read_probe
from nvfp4_rl.report.text import counted
from nvfp4_rl.simulator.evidence import Arm, Trained, comparable_arms, staleness_studies
from nvfp4_rl.simulator.fitted import Check, Collapse, Dynamics, Fit, Gaps, Law, published_fit, read_fit
from nvfp4_rl.simulator.knobs import QUANTIZATIONS, SWITCH_LABELS, SWITCHES_OF, Correction, Quantization
from nvfp4_rl.spec.model import Architecture, Model
from nvfp4_rl.spec.recipe import RECIPES, Recipe
from nvfp4_rl.spec.run import Run
from nvfp4_rl.spec.settings import Settings

RUNS = "runs"  # the name of that source of gaps; a probe's is its file's
_ONSETS, _ENDS = 400, 100


@dataclass(frozen=True)
class _Studied:
    """gap: that of the arm's recipe with current weights. losses: of each run, against BF16's on its seed."""

    arm: Arm
    gap: float
    losses: dict[Trained, float]

    def mismatch(self, law: Law) -> float:
        return law.stability(self.gap, self.arm.lags).mismatch


def fit_results(results: Path, probes: Mapping[str, Path]) -> Fit:
    """Whatever these results cannot determine is taken from the published fit."""
    arms = comparable_arms(results)
    own = fit_dynamics(arms)
    run_gaps = gaps_of_runs(arms, own.setting) if own else None
    gaps = {RUNS: run_gaps or read_fit(published_fit()).gaps[RUNS]}
    for name, path in probes.items():
        if probed := gaps_of_probe(read_probe(path)):
            gaps.setdefault(name, probed)
    return Fit(borrowed=own is None, dynamics=own or read_fit(published_fit()).dynamics, gaps=gaps)


def fit_dynamics(arms: Sequence[Arm]) -> Dynamics | None:
    """It needs BF16 with current weights, and stale BF16 both with and without importance sampling."""
    reference = next((arm for arm in arms if not arm.quantized and not arm.stale), None)
    if reference is None:
        return None
    studies = staleness_studies(arms)
    # A recipe's own gap is taken as measured, and with importance sampling if it was run both ways.
    fresh = sorted((arm for arm in arms if not arm.stale), key=lambda arm: arm.correction == "off")
    studied = [
        _Studied(arm, twin.gap, losses)
        for arm in arms
        if arm.experiment.name in studies and arm is not reference and (losses := arm.losses(reference))
        if (twin := next((each for each in fresh if each.quantized == arm.quantized), None))
    ]
    laws = {}
    for correction in get_args(Correction):
        law = _fit_law(
            [each for each in studied if each.arm.correction == correction and not each.arm.held_out]
        )
        if law is None:
            return None
        laws[correction] = law

    checks = [_check(each, laws[each.arm.correction]) for each in studied]
    curves = [run.curve("reward") for run in reference.runs.values()]
    steps = np.arange(1, reference.config["settings"]["steps"] + 1)
    rewards = [fmean(curve.get(step, 0.0) for curve in curves) for step in steps]
    index = reference.experiment
    seeds = counted(len(curves), "seed")
    return Dynamics(
        setting=f"{index.model}, {index.task}; {index.scale} scale; {seeds}; {len(steps)} steps",
        laws=laws,
        rewards=tuple(rewards),
        trend=tuple(np.polyval(np.polyfit(np.log(steps), rewards, 2), np.log(steps))),
        checks=tuple(checks),
    )


def fit_hinge(mismatches: Sequence[float], losses: Sequence[float]) -> tuple[float, float]:
    """The onset and slope of least squares. Of onsets that fit equally well it takes the first, to be safe."""
    onsets = np.linspace(0, max(mismatches), _ONSETS, endpoint=False)
    excess = np.maximum(0, np.array(mismatches) - onsets[:, None])
    slopes = np.maximum(0, excess @ losses / (excess**2).sum(axis=1))
    best = ((excess * slopes[:, None] - losses) ** 2).sum(axis=1).round(12).argmin()
    return float(onsets[best]), float(slopes[best])


def fit_ramp(mismatches: Sequence[float], collapsed: Sequence[bool]) -> tuple[float, float]:
    """Where the chance leaves 0 and reaches 1, by least squares. Of equal fits it takes the widest."""
    ends = np.union1d(mismatches, np.linspace(0, 2 * max(mismatches), _ENDS))
    low, high = (ends[places] for places in np.triu_indices(len(ends), 1))
    chances = ((np.array(mismatches) - low[:, None]) / (high - low)[:, None]).clip(0, 1)
    errors = ((chances - np.array(collapsed)) ** 2).sum(axis=1).round(12)
    best = np.lexsort((low - high, errors))[0]
    return float(low[best]), float(high[best])


def _fit_law(fitted: Sequence[_Studied]) -> Law | None:
    """Harm is fitted against the mismatch that the model gives, since that is all that a prediction will have."""
    if (powers := _fit_staleness([each.arm for each in fitted])) is None:
        return None
    law = Law(first=powers[0], exponent=powers[1], onset=0, slope=0, largest=1)
    at = {run: mismatch for each in fitted for mismatch in [each.mismatch(law)] for run in each.losses}
    losses = {run: loss for each in fitted for run, loss in each.losses.items()}
    kept, fallen = ([run for run in at if run.collapsed == state] for state in (False, True))
    onset, slope = fit_hinge([at[run] for run in kept], [losses[run] for run in kept]) if kept else (0, 0)
    collapse = None
    if fallen:
        low, high = fit_ramp(list(at.values()), [run.collapsed for run in at])
        collapse = Collapse(onset=low, certain=high, loss=fmean(losses[run] for run in fallen))
    return Law(
        **dict(law) | {"onset": onset, "slope": slope, "largest": max(at.values()), "collapse": collapse}
    )


def _fit_staleness(arms: Sequence[Arm]) -> tuple[float, float] | None:
    """The power law is a line through the logarithms of every stale step."""
    points = [
        (arm.lag(step), gap)
        for arm in arms
        for run in arm.runs.values()
        for step, gap in run.curve("staleness_gap").items()
        if arm.lag(step) and gap > 0
    ]
    if len({lag for lag, _ in points}) < 2:
        return None
    log_lags, log_gaps = np.log(points).T
    exponent, intercept = np.polyfit(log_lags, log_gaps, 1)
    return math.exp(intercept), exponent


def _check(studied: _Studied, law: Law) -> Check:
    arm, mismatch = studied.arm, studied.mismatch(law)
    return Check(
        arm=arm.label,
        held_out=arm.held_out,
        correction=arm.correction,
        runs=len(arm.runs),
        collapsed=sum(run.collapsed for run in arm.runs.values()),
        mismatch=arm.gap,
        predicted_mismatch=mismatch,
        loss=fmean(studied.losses.values()),
        predicted_loss=law.loss(mismatch),
    )


Terms = tuple[str, ...]

# No knob makes the trainer BF16 alone, but probes measure single fixes on such a recipe, so it has a term.
ROLLOUT_ONLY = "rollout_only"
_COLUMNS = (*SWITCHES_OF, *SWITCH_LABELS, ROLLOUT_ONLY)


def _known_recipes() -> dict[Recipe, Terms]:
    """Those with fewer terms come first: where a fix changes nothing in a model, the recipe is read without it."""
    known = {each.recipe: each.terms for each in QUANTIZATIONS}
    for each in QUANTIZATIONS:
        if each.precision == "nvfp4" and not each.dequantized and not each.quads:
            known[replace(each.recipe, trainer="nothing")] = (*each.terms, ROLLOUT_ONLY)
    return dict(sorted(known.items(), key=lambda item: len(item[1])))


_KNOWN = _known_recipes()
# A probe stores only its recipes' names. The last two are those of the files in experiments/probes/.
_PROBED = {name: _KNOWN[recipe] for name, recipe in RECIPES.items() if recipe in _KNOWN} | {
    "four-over-six": (*Quantization("nvfp4", four_over_six=True).terms, ROLLOUT_ONLY),
    "last-15-percent": (*Quantization("nvfp4", bf16_last=True).terms, ROLLOUT_ONLY),
}


def gaps_of_runs(arms: Sequence[Arm], setting: str) -> Gaps | None:
    fresh = [arm for arm in arms if not arm.stale]
    model = _outline(fresh)
    stored = [
        (Run(model, "cpu", recipe, Settings(), 0).config()["quantized"], _KNOWN[recipe]) for recipe in _KNOWN
    ]
    measured: dict[Terms, list[float]] = {}
    for arm in fresh:
        if terms := next((terms for quantized, terms in stored if quantized == arm.quantized), None):
            measured.setdefault(terms, []).append(arm.gap)
    return fit_gaps({terms: fmean(gaps) for terms, gaps in measured.items()}, "training runs", setting)


def gaps_of_probe(probe: ProbeResult) -> Gaps | None:
    """With the probe's injected drift, since on one engine a symmetric recipe has no gap by construction."""
    absent = set() if probe.part == "experts" and probe.shared_experts else {"shared_bf16"}
    measured = {
        tuple(term for term in _PROBED[each.name] if term not in absent): fmean(each.drifted.gap)
        for each in probe.recipes
        if each.name in _PROBED
    }
    # A probe trains nothing, so the backward pass cannot change its gaps.
    if (plain := measured.get(("nvfp4",))) is not None:
        measured.setdefault(("nvfp4", "dequantized"), plain)
    setting = f"{probe.model}, {probe.data}; {len(probe.prompt_tokens)} prompts; drift {probe.drift:g}"
    return fit_gaps(measured, f"{probe.name} probe", setting)


def fit_gaps(measured: Mapping[Terms, float], label: str, setting: str) -> Gaps | None:
    """None unless the measurements determine the gap of every precision."""
    positive = {terms: gap for terms, gap in measured.items() if gap > 0}
    if not positive:
        return None
    design = np.array([[column in terms for column in _COLUMNS] for terms in positive], dtype=float)
    logs = np.log(list(positive.values()))
    inverse = np.linalg.pinv(design, rcond=1e-9)
    # A term is determined if projecting it onto the measurements leaves it whole.
    assumed = [
        name for name, kept in zip(_COLUMNS, np.diag(inverse @ design), strict=True) if kept < 1 - 1e-6
    ]
    if any(precision in assumed for precision in SWITCHES_OF):
        return None
    solution = inverse @ logs
    worst = float(np.abs(np.expm1(design @ solution - logs)).max())
    return Gaps(
        label=label,
        setting=setting,
        terms={name: math.exp(value) for name, value in zip(_COLUMNS, solution, strict=True)},
        assumed=tuple(assumed),
        recipes=len(positive),
        worst=round(worst, 6) if len(positive) > np.linalg.matrix_rank(design) else None,
    )


def _outline(arms: Sequence[Arm]) -> Model:
    """As much of the model as a recipe resolves on, from the sites that the arms quantize."""
    sites = [site for arm in arms for group in arm.quantized for site in group["layers"].items()]
    layers = [layer for _, listed in sites for layer in listed] or [0]
    shared = any(".shared." in kind for kind, _ in sites)
    shape = Architecture(max(layers) + 1, tuple(range(min(layers), max(layers) + 1)), shared)
    return Model(
        name="", folder=None, fingerprint="", description="", architecture=shape, graph=None, family=""
    )
