"""Statistics of a probe, whose unit is the prompt, and the gaps at which the published study has trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nvfp4_rl.analysis.contrast import Effect, Estimate
from nvfp4_rl.analysis.metrics import has_collapsed
from nvfp4_rl.analysis.table import load_results
from nvfp4_rl.probe.result import Interval
from nvfp4_rl.runs.publish import scales_in
from nvfp4_rl.spec.locations import PUBLISHED


def interval_of(values: ArrayLike) -> Interval:
    """The mean and its 95% t-interval."""
    estimate = Estimate.of(values)
    low, high = estimate.interval()
    return (estimate.mean, None, None) if math.isnan(low) else (estimate.mean, low, high)


def paired(values: Sequence[float], than: Sequence[float], as_ratio: bool = True) -> tuple[Effect, Estimate]:
    """A ratio, prompt by prompt; or a difference, if asked or if a value is not positive."""
    count = min(len(values), len(than))
    pairs = np.array([values[:count], than[:count]])
    is_ratio = as_ratio and bool((pairs > 0).all())
    first, second = np.log(pairs) if is_ratio else pairs
    estimate = Estimate.of(first - second)
    ends = (estimate.mean, *estimate.interval())
    return Effect(is_ratio, *(map(math.exp, ends) if is_ratio else ends)), estimate


@dataclass(frozen=True)
class StudiedRange:
    """fallen: the runs that collapsed or diverged. Their gaps can run away, so the rest is of the others alone.

    lowest, highest: of their mean gaps. longest: of their mean response lengths, in tokens.
    """

    scales: tuple[str, ...]
    runs: int
    fallen: int
    lowest: float
    highest: float
    longest: float


@cache
def studied_range(published: Path = PUBLISHED) -> StudiedRange | None:
    """From every published run. A stale sampler's run counts with the gap that it has under current weights."""
    frames = {scale: _runs(load_results(published / scale)) for scale in scales_in(published)}
    frames = {scale: frame for scale, frame in frames.items() if len(frame)}
    if not frames:
        return None
    runs = pd.concat(frames.values())
    held = runs[~runs["fell"]]
    return StudiedRange(
        scales=tuple(frames),
        runs=len(runs),
        fallen=len(runs) - len(held),
        lowest=float(held["gap"].min()),
        highest=float(held["gap"].max()),
        longest=float(held["length"].max()),
    )


def _runs(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each run. One that several experiments share has the same values in each, and counts once."""
    metrics = table.reindex(columns=["fresh_gap", "logprob_gap", "response_length", "reward", "eval_bf16"])
    metrics = metrics.replace([np.inf, -np.inf], np.nan)
    steps = table.assign(
        gap=metrics["fresh_gap"].fillna(metrics["logprob_gap"]),
        length=metrics["response_length"],
        reward=metrics["reward"],
        score=metrics["eval_bf16"],
    )
    by_run = steps.groupby(["experiment", "arm", "seed", "status"])
    runs = by_run[["gap", "length", "reward"]].mean().assign(fell=by_run["score"].agg(has_collapsed))
    runs = runs.reset_index(["seed", "status"]).dropna(subset="gap").drop_duplicates()
    return runs.assign(fell=runs["fell"].astype(bool) | (runs["status"] == "diverged"))
