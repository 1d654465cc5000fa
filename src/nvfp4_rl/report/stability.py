"""The declared figure `y: collapsed`: a row for each line of a sweep, with its stability limit and its margin."""

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from nvfp4_rl.analysis.contrast import Effect
from nvfp4_rl.analysis.metrics import COLLAPSE
from nvfp4_rl.analysis.stability import Stability, stabilities
from nvfp4_rl.analysis.sweeps import level_text
from nvfp4_rl.report.axis import label_axis, say_instead
from nvfp4_rl.report.looks import named_looks
from nvfp4_rl.report.scene import LegendEntry, Scene, caption
from nvfp4_rl.report.sweeps import AXIS_LABELS
from nvfp4_rl.report.text import LITERAL, number_text, one_line
from nvfp4_rl.spec.claims import SweepFigure

_BEYOND = 0.15  # of the sweep's span: how far the axis goes on at either end
_MOST_TICKS = 8


@dataclass(frozen=True)
class StabilityPanel:
    scene: Scene
    figure: SweepFigure

    @cached_property
    def lines(self) -> dict[str, Stability]:
        return stabilities(self.scene.results, self.figure)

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
        looks = named_looks(list(self.lines))
        for row, (name, line) in enumerate(self.lines.items()):
            limit, colour = line.limit, looks[name].colour
            ends = [min(max(end, left), right) for end in (limit.low, limit.high)]
            axes.plot(ends, [row, row], color=colour, solid_capstyle="butt")
            marks = (
                ("<", left, limit.low < left),
                (">", right, limit.high > right),
                ("o", limit.value, True),
            )
            for marker, x, _ in filter(lambda mark: mark[2], marks):
                axes.plot(x, row, marker=marker, color=colour, clip_on=False)
        axes.set(xscale="log", xlim=(left, right), ylim=(len(self.lines) - 0.5, -0.5))
        ticks = levels[:: math.ceil(len(levels) / _MOST_TICKS)]
        axes.set_xticks(ticks, [level_text(level) for level in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        rows = range(len(self.lines))
        axes.set_yticks(rows, [textwrap.fill(one_line(name), 22) for name in self.lines], **LITERAL)
        beside = axes.secondary_yaxis("right")
        beside.set_yticks(rows, [_margin_text(line.margin) for line in self.lines.values()], **LITERAL)
        beside.tick_params(length=0, pad=8)
        beside.spines["right"].set_visible(False)

    def legend(self) -> list[LegendEntry]:
        return []

    def caption(self) -> str:
        reading = [
            f"A run has collapsed if {COLLAPSE}, or if it diverged.",
            "Bars are 95% intervals, and an arrow is an end that lies beyond the levels tried.",
        ]
        if any(line.margin for line in self.lines.values()):
            reading.append("On the right is the stability margin: each limit over the baseline's.")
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


def _margin_text(margin: Effect | None) -> str:
    if margin is None:
        return ""
    value, low, high = map(number_text, (margin.value, margin.low, margin.high))
    if margin.high == math.inf:
        return f"above x{low}" if margin.low else "no bound"
    if not margin.low:
        return f"below x{high}"
    return f"x{low} to x{high}" if math.isnan(margin.value) else f"x{value} [{low}, {high}]"
