"""What the panels of one figure share: the results, a second set to overlay, the legend and the caption."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib as mpl
from matplotlib.lines import Line2D

from nvfp4_rl.analysis.experiment import ExperimentResults, smoothing_window
from nvfp4_rl.analysis.metrics import COLLAPSE
from nvfp4_rl.report.looks import NEUTRAL, Look, arm_looks
from nvfp4_rl.report.text import counted, one_line
from nvfp4_rl.runs.index import ArmIndex

_MOST_MARKED = 8


@dataclass(frozen=True)
class LegendEntry:
    label: str
    handle: Line2D


@dataclass(frozen=True)
class Scene:
    results: ExperimentResults
    against: ExperimentResults | None = None

    @cached_property
    def arms(self) -> list[ArmIndex]:
        """With or without results, so that an arm's look does not depend on which others have finished."""
        known = {arm.name for arm in self.results.index.arms}
        second = self.against.arms if self.against else ()
        return [*self.results.index.arms, *(arm for arm in second if arm.name not in known)]

    @cached_property
    def looks(self) -> dict[str, Look]:
        return arm_looks(self.arms)

    def markers(self, arm: str) -> dict[str, Any]:
        """They tell arms apart in greyscale, unless there are too many arms for that."""
        if not 1 < len(self.arms) <= _MOST_MARKED:
            return {}
        return {
            "marker": self.looks[arm].marker,
            "markeredgecolor": mpl.rcParams["axes.facecolor"],
            "markeredgewidth": 0.4 * mpl.rcParams["lines.linewidth"],
            "markersize": 1.15 * mpl.rcParams["lines.markersize"],
        }

    def legend(self) -> list[LegendEntry]:
        entries = []
        for arm in self.arms:
            look, runs = self.looks[arm.name], self.results.results_of(arm.name)
            if runs:
                notes = mishaps(self.results, arm.name)
                label = f"{arm.label} ({', '.join(notes)})" if notes else arm.label
                entries.append(LegendEntry(label, Line2D([], [], **look.line, **self.markers(arm.name))))
            elif self.against and self.against.results_of(arm.name):
                entries.append(LegendEntry(arm.label, Line2D([], [], **second_set_line(look.colour))))
        return entries + self.second_set_legend()

    def second_set_legend(self) -> list[LegendEntry]:
        if not self.against:
            return []
        label = f"pale: second set ({self.against.index.scale})"
        return [LegendEntry(label, Line2D([], [], **second_set_line(NEUTRAL)))]


def second_set_line(colour: str) -> dict[str, Any]:
    """A broad pale stroke, which still shows where the first set's line lies exactly on it."""
    width = 2.6 * mpl.rcParams["lines.linewidth"]
    return {"color": colour, "linewidth": width, "alpha": 0.3, "solid_capstyle": "butt", "zorder": 1.5}


def setting(results: ExperimentResults) -> str:
    """As much as is known of `Qwen2-MoE, path finding; laptop scale; 3 seeds; 40 steps; cpu`."""
    index = results.index
    runs = [run for run in results.runs if run.is_result]
    devices = sorted({run.device for run in runs if run.device})
    parts = [
        ", ".join(filter(None, [index.model, index.task])),
        f"{index.scale} scale" if index.scale else "",
        _span(list(Counter(run.arm for run in runs).values()), "seed"),
        _span([run.steps for run in runs if run.steps is not None], "step"),
        ", ".join("imported logs" if device == "external" else device for device in devices),
    ]
    return one_line("; ".join(filter(None, parts)))


def mishaps(results: ExperimentResults, arm: str) -> list[str]:
    """What stands in brackets after an arm's label."""
    runs = results.results_of(arm)
    counts = {"diverged": len(results.diverged(arm)), "collapsed": len(results.collapsed(arm))}
    notes = [f"{count} of {len(runs)} {what}" for what, count in counts.items() if count]
    return notes + ["stale"] * any(run.stale for run in runs)


def caveats(results: ExperimentResults) -> list[str]:
    """A sentence for each way in which the results are less than what was planned."""
    total = counted(len(results.runs), "run")
    counts = {
        "failed and left out": sum(run.status == "failed" for run in results.runs),
        "not finished": sum(run.status == "unfinished" for run in results.runs),
        "stale (made with older numerics)": sum(run.stale for run in results.runs),
    }
    labels = {arm.name: arm.label for arm in results.arms}
    twins = [" and ".join(f'"{labels[name]}"' for name in names) for names in results.twins]
    return [
        *(f"{count} of {total} {what}." for what, count in counts.items() if count),
        *(f"The arms {names} gave the same bits." for names in twins),
    ]


def curves_caption(scene: Scene, metrics: Sequence[str]) -> str:
    results = scene.results
    if not results.arms:
        return caption(scene, ["No finished runs."])
    several = any(len(results.results_of(arm.name)) > 1 for arm in results.arms)
    sentences = [
        "Thin lines are seeds; a bold line is their mean, in a band of one standard error."
    ] * several
    windows = {metric: smoothing_window(results, metric) for metric in metrics}
    if smoothed := [metric for metric in metrics if windows[metric] > 1]:
        which = ["rewards"] * ("reward" in smoothed) + ["bold lines"] * (smoothed != ["reward"])
        sentences.append(
            f"The {' and the '.join(which)} are moving averages of {windows[smoothed[0]]} steps."
        )
    if any(results.collapsed(arm.name) for arm in results.arms):
        sentences.append(f"A cross ends a run that collapsed: {COLLAPSE}.")
    if any(results.diverged(arm.name) for arm in results.arms):
        sentences.append(
            "A cross marks where a run diverged: its reward is 0 from there, and its arm's other means stop."
        )
    return caption(scene, sentences)


def caption(scene: Scene, reading: Sequence[str]) -> str:
    """The setting, then `reading`, which says how to read the marks, then all that qualifies them."""
    sentences = [f"{where}." for where in [setting(scene.results)] if where]
    sentences += [*reading, *caveats(scene.results)]
    if second := scene.against:
        sentences.append(f"Broad pale lines are the means of a second set of results: {setting(second)}.")
        for arm in second.arms:
            if diverged := len(second.diverged(arm.name)):
                runs = len(second.results_of(arm.name))
                sentences.append(f"In it, {diverged} of {runs} runs of {arm.label} diverged.")
    return one_line(" ".join(sentences))


def _span(counts: Sequence[int], noun: str) -> str:
    if not counts:
        return ""
    low, high = min(counts), max(counts)
    return counted(high, noun) if low == high else f"{low} to {counted(high, noun)}"
