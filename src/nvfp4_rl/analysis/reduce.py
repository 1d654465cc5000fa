"""From a run's curve to one number, on which every statistic rests."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.metrics import HELD_OUT, RATIOS, SCORES, find_spikes, metric_label, trailing_median
from nvfp4_rl.spec.claims import Reduce

_PHRASES = {
    "mean": "mean {}",
    "last": "final {}",
    "max": "peak {}",
    "slope": "slope of {}",
    "spikes": "spikes of {}",
    "jitter": "jitter of {}",
}


@dataclass(frozen=True)
class Measure:
    """A metric and how its curve is reduced. `steps` includes both ends."""

    metric: str
    reduce: Reduce = "mean"
    steps: tuple[int, int] | None = None

    @property
    def is_ratio(self) -> bool:
        """Slopes have a sign and counts are often 0, so they never go on a log scale."""
        return self.metric in RATIOS and self.reduce not in ("slope", "spikes")

    @property
    def steps_text(self) -> str:
        return "{} to {}".format(*self.steps) if self.steps else "all"

    @property
    def label(self) -> str:
        if self.steps and self.steps[0] == self.steps[1] and self.reduce in ("mean", "last", "max"):
            return f"{metric_label(self.metric)} at step {self.steps[0]}"
        phrase = _PHRASES[self.reduce].format(metric_label(self.metric))
        return f"{phrase}, steps {self.steps_text}" if self.steps else phrase


@dataclass(frozen=True, eq=False)
class ArmValues:
    """One number for each seed that has one, in ascending order of seeds, of an arm with `runs` results.

    censored: a divergence took away some run's number. The others are survivors, so `values` is empty.
    """

    values: pd.Series
    runs: int
    diverged: int
    censored: bool

    @property
    def diverged_text(self) -> str:
        return f"{self.diverged} of {self.runs} diverged" if self.diverged else ""


def arm_values(results: ExperimentResults, arm: str, measure: Measure) -> ArmValues:
    diverged = results.diverged(arm)
    end = measure.steps[1] if measure.steps else math.inf
    censored = measure.metric not in SCORES and any((run.diverged_at or 0) <= end for run in diverged)
    numbers = {}
    if not censored:
        steps, seeds, grid = results.grid(arm, measure.metric)
        for seed, values in zip(seeds.tolist(), grid.T, strict=True):
            known = ~np.isnan(values)
            if not math.isnan(number := reduce_curve(steps[known], values[known], measure)):
                numbers[seed] = number
    by_seed = pd.Series(np.fromiter(numbers.values(), "float64"), np.fromiter(numbers, "int64"))
    return ArmValues(by_seed, len(results.results_of(arm)), len(diverged), censored)


def reduce_curve(steps: np.ndarray, values: np.ndarray, measure: Measure) -> float:
    """NaN if the range of steps holds too few values. The steps are ascending and the values finite."""
    # The evaluation before training anchors a slope, but it is nothing that the arm achieved.
    start = 1 if measure.metric in HELD_OUT and measure.reduce != "slope" else -math.inf
    first, last = measure.steps or (start, math.inf)
    inside = (steps >= first) & (steps <= last)
    if not inside.any():
        return math.nan
    match measure.reduce:
        case "mean":
            return float(values[inside].mean())
        case "last":
            return float(values[inside][-1])
        case "max":
            return float(values[inside].max())
        case "slope":
            # Measured from the first value, so that a flat curve gives exactly 0.
            rise = values[inside] - values[inside][0]
            return float(np.polyfit(steps[inside], rise, 1)[0]) if inside.sum() > 1 else math.nan
        case "jitter":
            return float(np.abs(np.diff(values[inside])).mean()) if inside.sum() > 1 else math.nan
        case "spikes":
            # A step is judged against those before it, even if they lie before the range.
            medians = trailing_median(values)
            judged = ~np.isnan(medians[inside])
            return float(find_spikes(values, medians)[inside].sum()) if judged.any() else math.nan
