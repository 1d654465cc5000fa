"""A panel of curves: thin lines for the seeds, and a bold line in a band for their mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from nvfp4_rl.analysis.curves import Curve, arm_curve
from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.metrics import RATIOS, SCORES, metric_label
from nvfp4_rl.report.axis import label_axis, log_scale_if_wide, say_instead
from nvfp4_rl.report.captions import curves_caption
from nvfp4_rl.report.looks import NEUTRAL, Look
from nvfp4_rl.report.scene import LegendEntry, Scene, second_set_line
from nvfp4_rl.report.text import sentence_case


@dataclass(frozen=True)
class CurvePanel:
    """One metric against the step."""

    scene: Scene
    metric: str

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return self._curves_of(self.scene.results)

    @cached_property
    def second_curves(self) -> dict[str, Curve]:
        return self._curves_of(self.scene.against) if self.scene.against else {}

    def _curves_of(self, results: ExperimentResults) -> dict[str, Curve]:
        curves = {arm.name: arm_curve(results, arm.name, self.metric) for arm in results.arms}
        return {arm: curve for arm, curve in curves.items() if not curve.seeds.empty}

    def draw(self, axes: Axes) -> None:
        axes.set_xlabel("Step")
        label_axis(axes, "y", sentence_case(metric_label(self.metric)))
        if not self.curves and not self.second_curves:
            say_instead(axes, "not recorded" if self.scene.results.arms else "no finished runs")
            return
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if self.metric in RATIOS:
            values = [curve.seeds.to_numpy().ravel() for curve in self.curves.values()]
            values += [curve.mean.to_numpy() for curve in self.second_curves.values()]
            log_scale_if_wide(axes, "y", np.concatenate(values))
        for arm, curve in self.second_curves.items():
            _line(axes, curve.mean, **second_set_line(self.scene.looks[arm].colour))
        for arm, curve in self.curves.items():
            self._draw_arm(axes, curve, self.scene.looks[arm])
        axes.autoscale_view()

    def _draw_arm(self, axes: Axes, curve: Curve, look: Look) -> None:
        width = 0.4 * mpl.rcParams["lines.linewidth"]
        steps = curve.seeds.index.to_numpy()
        paths = [np.column_stack([steps, values])[~np.isnan(values)] for values in curve.seeds.to_numpy().T]
        # Once a seed has diverged there is no mean, and the seeds are all that shows the arm.
        strength = 0.5 if curve.ended else 0.3
        # Paled and not translucent: hundreds of translucent lines would add up, and hide the means.
        pale = np.average([to_rgb(look.colour), to_rgb(axes.get_facecolor())], 0, [strength, 1 - strength])
        axes.add_collection(LineCollection(paths, colors=[tuple(pale)], linewidths=width, zorder=0.8))
        if curve.error.notna().any():
            at, mean, error = curve.mean.index.to_numpy(), curve.mean.to_numpy(), curve.error.to_numpy()
            axes.fill_between(at, mean - error, mean + error, color=look.colour, alpha=0.16, linewidth=0)
        _line(axes, curve.mean, zorder=3.5 if look.colour == NEUTRAL else 3, **look.line)
        for seed in curve.ended:
            alive = curve.seeds[seed].dropna()
            if self.metric in SCORES:
                alive = alive[alive != 0] if alive.any() else alive.iloc[:1]
            axes.plot(alive.index[-1], alive.iloc[-1], marker="x", color=look.colour, mew=1.5, zorder=4)

    def legend(self) -> list[LegendEntry]:
        return self.scene.legend()

    def caption(self) -> str:
        return (
            f"{sentence_case(metric_label(self.metric))} by step. {curves_caption(self.scene, [self.metric])}"
        )

    def data(self) -> pd.DataFrame:
        """What is drawn: a row per arm and step, with the mean, its standard error and each seed."""
        frames = [pd.DataFrame(columns=["set", "arm", "step", "mean", "standard_error"])]
        for which, curves in (("results", self.curves), ("against", self.second_curves)):
            for arm, curve in curves.items():
                frame = curve.seeds.add_prefix("seed_").assign(mean=curve.mean, standard_error=curve.error)
                frames.append(frame.assign(set=which, arm=arm, step=frame.index).astype(object))
        data = pd.concat(frames, ignore_index=True)
        return data if self.scene.against else data.drop(columns="set")


def _line(axes: Axes, values: pd.Series, **line: Any) -> None:
    """A single step would be a line of no length, so it is a dot."""
    axes.plot(values.index.to_numpy(), values.to_numpy(), marker="o" if len(values) == 1 else "", **line)
