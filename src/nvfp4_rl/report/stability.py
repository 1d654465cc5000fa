"""The declared figure `y: collapsed`: a row for each line of a sweep, with its stability limit and its margin."""

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from nvfp4_rl.analysis.contrast import Effect
from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.metrics import COLLAPSE
from nvfp4_rl.analysis.stability import Stability, declared_stabilities, stabilities
from nvfp4_rl.analysis.sweeps import level_text
from nvfp4_rl.report.axis import label_axis, say_instead
from nvfp4_rl.report.looks import BLUE, NEUTRAL, VERMILION
from nvfp4_rl.report.scene import LegendEntry, Scene, caption
from nvfp4_rl.report.sweeps import AXIS_LABELS
from nvfp4_rl.report.text import LITERAL, number_text, one_line
from nvfp4_rl.spec.claims import SweepFigure

_BEYOND = 0.15  # of the sweep's span: how far the axis goes on at either end
_MOST_CHARACTERS = 20  # of the levels along the axis
_ROW_EMS, _AXIS_EMS = 1.25, 3.5  # heights, in multiples of the font size
_SIDE_COLOURS = {-1: VERMILION, 0: NEUTRAL, 1: BLUE}


@dataclass(frozen=True)
class StabilityPanel:
    scene: Scene
    figure: SweepFigure

    @cached_property
    def lines(self) -> dict[str, Stability]:
        return stabilities(self.scene.results, self.figure)

    @property
    def _has_margins(self) -> bool:
        return any(line.margin for line in self.lines.values())

    @property
    def height_ems(self) -> float:
        return _AXIS_EMS + _ROW_EMS * sum(len(_row_label(name).splitlines()) for name in self.lines)

    def draw(self, axes: Axes) -> None:
        label_axis(
            axes, "x", f"{AXIS_LABELS.get(self.figure.x, self.figure.x)} at which half the seeds collapse"
        )
        if not self.lines:
            say_instead(axes, "no finished runs")
            return
        levels = sorted({level for line in self.lines.values() for level in line.counts})
        room = max(levels[-1] / levels[0], 2) ** _BEYOND
        left, right = levels[0] / room, levels[-1] * room
        for row, line in enumerate(self.lines.values()):
            limit, colour = line.limit, _SIDE_COLOURS[line.side]
            ends = [min(max(end, left), right) for end in (limit.low, limit.high)]
            axes.plot(ends, [row, row], color=colour, solid_capstyle="butt")
            if self._has_margins and not line.margin:
                axes.axvspan(ends[0], ends[1], color=NEUTRAL, alpha=0.12, linewidth=0)
            marks = (
                ("<", left, limit.low < left),
                (">", right, limit.high > right),
                ("o", limit.value, True),
            )
            for marker, x, _ in filter(lambda mark: mark[2], marks):
                axes.plot(x, row, marker=marker, color=colour, clip_on=False)
        axes.set(xscale="log", xlim=(left, right), ylim=(len(self.lines) - 0.5, -0.5))
        ticks = levels[:: math.ceil(sum(len(level_text(level)) + 1 for level in levels) / _MOST_CHARACTERS)]
        axes.set_xticks(ticks, [level_text(level) for level in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        rows = range(len(self.lines))
        axes.set_yticks(rows, [_row_label(name) for name in self.lines], **LITERAL)
        beside = axes.secondary_yaxis("right")
        beside.set_yticks(rows, [range_text(line.margin, "x") for line in self.lines.values()], **LITERAL)
        for label, line in zip(beside.get_yticklabels(), self.lines.values(), strict=True):
            label.set(weight="bold" if line.side else "normal")
        beside.tick_params(length=0, pad=8)
        beside.spines["right"].set_visible(False)

    def legend(self) -> list[LegendEntry]:
        return []

    def caption(self) -> str:
        reading = [
            f"A run has collapsed if {COLLAPSE}, or if it diverged.",
            "Bars are 95% intervals, and an arrow is an end that lies beyond the levels tried.",
        ]
        if self._has_margins:
            reading.append(
                "On the right is the stability margin: each limit over the baseline's, which is shaded."
            )
            reading.append("It is bold, and its bar coloured, if its interval excludes 1.")
        return f"The {self.figure.x} at which half of the seeds collapse. {caption(self.scene, reading)}"

    def data(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "series": name,
                **_columns("limit", line.limit),
                **_columns("margin", line.margin),
                **{f"collapsed_at_{level_text(x)}": "{} of {}".format(*n) for x, n in line.counts.items()},
            }
            for name, line in self.lines.items()
        )


def _columns(name: str, effect: Effect | None) -> dict[str, float]:
    values = (effect.value, effect.low, effect.high) if effect else (math.nan,) * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def _row_label(name: str) -> str:
    return textwrap.fill(one_line(name), 22)


def range_text(effect: Effect | None, sign: str = "") -> str:
    """A limit or a margin with its interval, or the bound that the runs put on it."""
    if effect is None:
        return ""
    value, low, high = (
        f"{x:.2f}" if sign and 0.1 <= x < 10 else number_text(x)
        for x in (effect.value, effect.low, effect.high)
    )
    if effect.high == math.inf:
        return f"above {sign}{low}" if effect.low else "no bound"
    if not effect.low:
        return f"below {sign}{high}"
    return f"{sign}{low} to {sign}{high}" if math.isnan(effect.value) else f"{sign}{value} [{low}, {high}]"


def margin_tables(results: ExperimentResults) -> list[list[tuple[str, str, str]]]:
    """The experiment's figures of collapses as text. Each table's first row is its header."""
    return [
        [("arm", "margin", f"limit of {axis}")]
        + [(one_line(name), range_text(x.margin, "x"), range_text(x.limit)) for name, x in lines.items()]
        for axis, lines in declared_stabilities(results).items()
    ]
