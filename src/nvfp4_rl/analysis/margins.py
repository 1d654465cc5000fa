"""Stability margins: how far along a swept axis a recipe goes before training does more harm than good.

A run is broken if its final held-out score is below that of the untrained model in BF16.
"""

from dataclasses import dataclass

from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.metrics import HELD_OUT
from nvfp4_rl.analysis.reduce import Measure, arm_values
from nvfp4_rl.analysis.summary import BEFORE_TRAINING
from nvfp4_rl.analysis.sweeps import is_swept, sweep_points

UNTRAINED = Measure("eval_bf16", "last", BEFORE_TRAINING)


@dataclass(frozen=True)
class Level:
    level: float
    seeds: int
    broken: int


@dataclass(frozen=True)
class Margin:
    """levels: those with results, ascending. holds_to: the last up to which no seed is broken, if there is one."""

    levels: tuple[Level, ...]
    holds_to: float | None


def margins(results: ExperimentResults) -> dict[str, Margin]:
    """For each line of the experiment's first figure of a final held-out score against a numeric axis."""
    figures = [
        figure
        for figure in results.index.figures
        if figure.y in HELD_OUT and figure.reduce == "last" and is_swept(results, figure.x)
    ]
    if not figures:
        return {}
    lines: dict[str, list[Level]] = {}
    for point in sweep_points(results, figures[0]):
        if isinstance(point.x, int | float) and len(final := point.y.values):
            before = arm_values(results, point.arm.name, UNTRAINED).values.reindex(final.index)
            lines.setdefault(point.series, []).append(Level(point.x, len(final), int((final < before).sum())))
    return {series: _margin(sorted(levels, key=lambda each: each.level)) for series, levels in lines.items()}


def _margin(levels: list[Level]) -> Margin:
    sound = next((place for place, each in enumerate(levels) if each.broken), len(levels))
    return Margin(tuple(levels), levels[sound - 1].level if sound else None)
