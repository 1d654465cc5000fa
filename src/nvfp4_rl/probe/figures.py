"""A probe's figures, drawn from its stored result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from nvfp4_rl.probe.result import Gradients, Interval, ProbeResult, RecipeResult, Sensitivity
from nvfp4_rl.probe.statistics import StudiedRange, interval_of
from nvfp4_rl.probe.table import last_layers_text, named_terms, range_text, setting_text
from nvfp4_rl.report.axis import label_axis, log_scale_if_wide
from nvfp4_rl.report.looks import BLUE, GREEN, NEUTRAL, VERMILION, Look, named_looks
from nvfp4_rl.report.page import FORMATS, compose, save
from nvfp4_rl.report.scene import LegendEntry
from nvfp4_rl.report.style import Style
from nvfp4_rl.report.text import LITERAL, counted, one_line, sentence_case

FIGURES = ("gaps", "drift", "position", "terms", "layers", "bias", "variance")
_GAP = "Log-probability gap"
_BAND: dict[str, Any] = {"color": NEUTRAL, "alpha": 0.12, "linewidth": 0}
_LONGEST_NAME = 30
_MOST_LINES = 6

Series = Mapping[str, tuple[Look, Sequence[Interval | None]]]


@dataclass(frozen=True)
class ProbePage:
    name: str
    title: str
    panels: Sequence[Callable[[Axes], None]]
    legend: Sequence[LegendEntry]
    caption: str


def write_probe_figures(
    result: ProbeResult, studied: StudiedRange | None, stem: Path, style: Style
) -> list[Path]:
    """Writes STEM-gaps.png and so on, in each format, and removes those that this result has no values for."""
    drawn = []
    with style.applied():
        pages = {page.name: page for page in probe_pages(result, studied)}
        for name in FIGURES:
            paths = [stem.with_name(f"{stem.name}-{name}.{kind}") for kind in FORMATS]
            if (page := pages.get(name)) is None:
                for path in paths:
                    path.unlink(missing_ok=True)
                continue
            text = (page.title, f"{setting_text(result)} {page.caption}") if style.titled else ()
            figure = compose(page.panels, page.legend, *text)
            for path in paths:
                save(figure, path)
            drawn.append(paths[FORMATS.index("png")])
    return drawn


def probe_pages(result: ProbeResult, studied: StudiedRange | None) -> Iterator[ProbePage]:
    yield _gaps(result, studied)
    curves = [recipe for recipe in result.recipes if recipe.curve]
    if curves:
        yield _drift(curves)
    yield _position(result, curves or result.recipes)
    yield _terms(result)
    if result.sensitivity:
        yield _layers(result.sensitivity)
    if result.gradients:
        yield _gradients(result.gradients, "bias", "squared_bias")
        yield _gradients(result.gradients, "variance", "variance")


def _gaps(result: ProbeResult, studied: StudiedRange | None) -> ProbePage:
    recipes = result.recipes
    series = {
        "no drift": (Look(BLUE, 0), [interval_of(r.aligned.gap) for r in recipes]),
        f"injected drift {result.drift:g}": (
            Look(VERMILION, 1),
            [interval_of(r.drifted.gap) for r in recipes],
        ),
    }
    if recorded := [interval_of(r.against_rollouts.gap) for r in recipes if r.against_rollouts]:
        series["against your engine"] = (Look(GREEN, 2), recorded)

    def draw(axes: Axes) -> None:
        _dots([recipe.name for recipe in recipes], series, _GAP, axes)
        if studied:
            limits = axes.get_xlim()
            axes.axvspan(studied.lowest, studied.highest, **_BAND)
            axes.set_xlim(limits)

    band = [_band_key("trained without a collapse")] if studied else []
    caption = f"Bars are 95% intervals over prompts. {range_text(studied)}"
    return ProbePage("gaps", "How large is each recipe's gap?", [draw], [*_key(series), *band], caption)


def _drift(recipes: Sequence[RecipeResult]) -> ProbePage:
    shares, looks = [point.drift for point in recipes[0].curve], named_looks([r.name for r in recipes])
    series = {_label(r): (looks[r.name], [interval_of(point.gap) for point in r.curve]) for r in recipes}

    def draw(axes: Axes) -> None:
        _lines(shares, series, "Injected drift", axes)
        log_scale_if_wide(axes, "x", shares)

    caption = (
        "Drift is the share of the trainer's attention outputs that are moved by one BF16 ulp. Bands are 95% "
        f"intervals over {counted(len(recipes[0].curve[0].gap), 'prompt')}. At 0, one pass serves both sides of a "
        "symmetric recipe."
    )
    return ProbePage("drift", "How does drift change the gap?", [draw], _key(series, lines=True), caption)


def _label(recipe: RecipeResult) -> str:
    return f"{recipe.name} (symmetric)" if recipe.symmetric and any(recipe.error) else recipe.name


def _position(result: ProbeResult, recipes: Sequence[RecipeResult]) -> ProbePage:
    gaps = {r.name: r.against_rollouts or r.drifted for r in recipes}
    widest = sorted(gaps, key=lambda name: -sum(gaps[name].gap))[:_MOST_LINES]
    found = {name: gap.by_position for name, gap in gaps.items() if name in widest}
    looks, middles = named_looks(list(found)), [(s.first + s.last) / 2 for s in found[widest[0]]]
    series = {name: (looks[name], [s.gap for s in stretches]) for name, stretches in found.items()}
    how = "Against your engine" if recipes[0].against_rollouts else f"With injected drift {result.drift:g}"
    panel = partial(_lines, middles, series, "Position in the response")
    caption = f"{how}. Bands are 95% intervals over the prompts whose responses are that long."
    caption += f" These are the {len(found)} widest gaps of {len(gaps)}." * (len(found) < len(gaps))
    return ProbePage(
        "position", "Does the gap grow along a response?", [panel], _key(series, lines=True), caption
    )


def _terms(result: ProbeResult) -> ProbePage:
    shown = {name: interval_of(gaps) for name, _, gaps in named_terms(result)}
    panel = partial(_dots, list(shown), {"": (Look(BLUE, 0), list(shown.values()))}, _GAP)
    caption = f"Each term switches on one cause in {result.terms.recipe}'s sampler, so they need not add up."
    return ProbePage("terms", "Where does the gap come from?", [panel], [], caption)


def _layers(found: Sensitivity) -> ProbePage:
    groups = {"most sensitive": Look(VERMILION, 1), "other": Look(BLUE, 0)}

    def draw(axes: Axes) -> None:
        for each in found.layers:
            look = groups["most sensitive" if each.layer in found.best.layers else "other"]
            mean, low, high = np.array(each.kl, dtype=float)
            axes.plot([each.layer] * 2, [low, high], color=look.colour)
            axes.plot(each.layer, mean, marker=look.marker, color=look.colour)
        axes.axvspan(found.last.layers[0] - 0.5, found.last.layers[-1] + 0.5, **_BAND)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(bottom=0)
        label_axis(axes, "x", "The one quantized layer")
        label_axis(axes, "y", "KL against BF16")

    legend = _key({name: (look, []) for name, look in groups.items()})
    legend.append(_band_key("last 15%"))
    caption = f"{found.recipe}, ranked on {counted(found.prompts, 'prompt')}. {last_layers_text(found)}"
    return ProbePage("layers", "Which layers are most sensitive?", [draw], legend, caption)


def _gradients(found: Gradients, name: str, part: str) -> ProbePage:
    """Bias and variance have a page each, because one is often a thousand times the other."""
    series = {
        f"against {against}": (
            look,
            [(one := getattr(each, side)) and interval_of(getattr(one, part)) for each in found.recipes],
        )
        for side, against, look in (
            ("against_bf16", "BF16", Look(BLUE, 0)),
            ("against_forward", "own forward", Look(VERMILION, 1)),
        )
    }
    label = sentence_case(part.replace("_", " ")) + " / squared norm"
    panel = partial(_dots, [each.recipe for each in found.recipes], series, label)
    caption = (
        f"Bars are 95% intervals over {len(found.bf16_noise)} batches of {counted(found.batch_prompts, 'prompt')}. "
        "Own forward is the same recipe with the dequantized backward pass."
    )
    return ProbePage(name, f"How much {name} is in each gradient's error?", [panel], _key(series), caption)


def _dots(names: Sequence[str], series: Series, label: str, axes: Axes) -> None:
    """A row for each name, with a mean and its interval for each series."""
    for number, (look, intervals) in enumerate(series.values()):
        rows = np.arange(len(names)) + 0.2 * (number - (len(series) - 1) / 2)
        mean, low, high = _columns(intervals)
        axes.hlines(rows, low, high, color=look.colour)
        axes.plot(mean, rows, linestyle="", marker=look.marker, color=look.colour)
    axes.set_yticks(range(len(names)), [one_line(name)[:_LONGEST_NAME] for name in names], **LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(0, color=NEUTRAL, linewidth=0.5)
    label_axis(axes, "x", label)


def _lines(x: Sequence[float], series: Series, label: str, axes: Axes) -> None:
    for look, intervals in series.values():
        mean, low, high = _columns(intervals)
        low, high = (np.maximum(np.where(np.isnan(end), mean, end), 0) for end in (low, high))
        axes.fill_between(x, low, high, color=look.colour, alpha=0.15, linewidth=0)
        axes.plot(x, mean, marker=look.marker, **look.line)
    label_axis(axes, "x", label)
    label_axis(axes, "y", _GAP)


def _columns(intervals: Sequence[Interval | None]) -> np.ndarray:
    """The means, the low ends and the high ends, with NaN for what is missing."""
    return np.array([each or (None, None, None) for each in intervals], dtype=float).T


def _band_key(label: str) -> LegendEntry:
    return LegendEntry(
        label, Line2D([], [], color=NEUTRAL, alpha=_BAND["alpha"], linewidth=8, solid_capstyle="butt")
    )


def _key(series: Series, lines: bool = False) -> list[LegendEntry]:
    dashes: dict[str, Any] = {} if lines else {"linestyle": ""}
    return [
        LegendEntry(name, Line2D([], [], marker=look.marker, **look.line | dashes))
        for name, (look, _) in series.items()
    ]
