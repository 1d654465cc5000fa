"""A recipe's stability limit: the level of a sweep, such as a learning rate, at which half of its seeds collapse.

    P(collapse at x) = 1 / (1 + (limit / x)^slope)

Each line of the sweep has its own limit and slope. Its margin is its limit over that of the baseline's line.
Intervals hold the values that a likelihood-ratio test keeps at 5%, with the other parameters at their best. Unlike a
fit's standard error, that still works when every seed holds at one level and collapses at the next, or none ever does.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from nvfp4_rl.analysis.contrast import ALPHA, Effect
from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.sweeps import sweep_points
from nvfp4_rl.spec.claims import COLLAPSED, SweepFigure

Counts = Mapping[float, tuple[int, int]]  # at each level, the runs that collapsed or diverged, and all runs

_KEPT = float(special.chdtri(1, ALPHA)) / 2  # below the best log-likelihood
_TIED = 1e-3
_POINTS = 601
_SLOPES = np.geomspace(0.25, 500, 40)  # per span of the sweep, in logarithms


@dataclass(frozen=True)
class Stability:
    """An end that the runs do not bound is 0 or infinite. A limit outside the levels tried has no value."""

    counts: Counts
    limit: Effect
    margin: Effect | None

    @property
    def side(self) -> int:
        """-1 or 1 if the margin's interval lies below or above 1, and otherwise 0."""
        return (self.margin.low > 1) - (self.margin.high < 1) if self.margin else 0


def declared_stabilities(results: ExperimentResults) -> dict[str, dict[str, Stability]]:
    """By the axis of each figure of collapses that the experiment declares, and that has runs."""
    found = {each.x: stabilities(results, each) for each in results.index.figures if each.y == COLLAPSED}
    return {axis: lines for axis, lines in found.items() if lines}


def stabilities(results: ExperimentResults, figure: SweepFigure) -> dict[str, Stability]:
    """By line of the sweep. The baseline's own has no margin, and nor has any if the baseline is not swept."""
    counts: dict[str, dict[float, tuple[int, int]]] = {}
    reference = None
    for point in sweep_points(results, figure):
        name = point.arm.name
        if point.y.runs and isinstance(point.x, int | float) and point.x > 0:
            fallen = len(results.collapsed(name)) + point.y.diverged
            counts.setdefault(point.series, {})[point.x] = (fallen, point.y.runs)
        if name == results.index.baseline:
            reference = point.series
    return estimate(counts, reference) if counts else {}


def estimate(counts: Mapping[str, Counts], reference: str | None) -> dict[str, Stability]:
    levels = np.log([level for each in counts.values() for level in each])
    span = max(float(np.ptp(levels)), 1.0)
    grid = np.linspace(levels.min() - span, levels.max() + span, _POINTS)
    profiles = {name: _profile(each, grid, span) for name, each in counts.items()}
    limits = {name: _limit(profiles[name], grid, each) for name, each in counts.items()}
    margins = {
        name: _margin((profiles[name], profiles[reference]), grid, limits[name], limits[reference])
        for name in counts
        if reference in counts and reference is not None and name != reference
    }
    return {name: Stability(each, limits[name], margins.get(name)) for name, each in counts.items()}


def _profile(counts: Counts, grid: np.ndarray, span: float) -> np.ndarray:
    """The log-likelihood of each limit of the grid at its best slope, less that of the best limit."""
    fallen, runs = np.array(list(counts.values())).T
    logits = (_SLOPES / span)[:, None, None] * (np.log(list(counts)) - grid[:, None])
    terms = fallen * special.log_expit(logits) + (runs - fallen) * special.log_expit(-logits)
    profile: np.ndarray = terms.sum(-1).max(0)
    return profile - float(profile.max())


def _limit(profile: np.ndarray, grid: np.ndarray, counts: Counts) -> Effect:
    """Where the seeds part cleanly between two levels, all between is equally likely, and the middle is taken."""
    kept, best = profile >= -_KEPT, math.exp(grid[profile >= -_TIED].mean())
    tried = min(max(best, min(counts)), max(counts))  # if half collapse at the last level, that is the limit
    return Effect(
        True,
        tried if abs(math.log(best / tried)) <= grid[1] - grid[0] else math.nan,
        0.0 if kept[0] else math.exp(grid[kept][0]),
        math.inf if kept[-1] else math.exp(grid[kept][-1]),
    )


def _margin(profiles: tuple[np.ndarray, ...], grid: np.ndarray, ours: Effect, theirs: Effect) -> Effect:
    ratios = np.exp(np.subtract.outer(grid, grid)[np.add.outer(*profiles) >= -_KEPT])
    return Effect(
        True,
        ours.value / theirs.value,
        float(ratios.min()) if ours.low > 0 and theirs.high < math.inf else 0.0,
        float(ratios.max()) if ours.high < math.inf and theirs.low > 0 else math.inf,
    )
