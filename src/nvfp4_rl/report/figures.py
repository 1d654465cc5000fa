"""An experiment's figure: reward, gradient norm and gap side by side, and under them a row for each claim."""

from collections.abc import Iterable, Sequence
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Transform

from nvfp4_rl.analysis.experiment import select
from nvfp4_rl.analysis.metrics import PANELS
from nvfp4_rl.report.curves import CurvePanel
from nvfp4_rl.report.page import Pen, add_legend, compose, text_inches
from nvfp4_rl.report.scene import Scene, curves_caption
from nvfp4_rl.report.stability import StabilityPanel
from nvfp4_rl.report.style import load_style
from nvfp4_rl.report.sweeps import SweepPanel
from nvfp4_rl.report.text import counted, sentence_case
from nvfp4_rl.report.verdicts import Finding, answer, findings
from nvfp4_rl.spec.claims import COLLAPSED, SweepFigure
from nvfp4_rl.spec.errors import InputError

Panel = CurvePanel | SweepPanel | StabilityPanel

_MOST_ROWS = 8
_VERDICT_COLOURS = {"supported": "#0d6b45", "contradicted": "#a8321c"}
_UNDECIDED = "#6b6b6b"
# In multiples of the font size: an interval's half width, and the least room for a row's parts to stand abreast.
_REACH_EMS, _ABREAST_EMS = 3.2, 60


def plot(table: pd.DataFrame, experiment: str, axes: Iterable[Axes] | None = None) -> Figure:
    """Draw an experiment's reward, gradient norm and log-probability gap, and return the figure.

    `table` comes from `load_results`, filtered or not; any frame with the columns `experiment`, `arm`, `seed`
    and `step` will do. Given three `axes`, it draws into them in the caller's style, with a legend in the
    first and with no title, verdicts or caption.
    """
    scene = Scene(select(table, experiment))
    panels = [CurvePanel(scene, metric) for metric in PANELS]
    if axes is None:
        with load_style("wide").applied():
            return curves_figure(panels, titled=True, judged=True)

    given = list(np.ravel(np.array(list(axes) if isinstance(axes, Iterable) else [axes], dtype=object)))
    if len(given) != len(PANELS) or not all(isinstance(each, Axes) for each in given):
        raise InputError(f"`axes` must be three matplotlib Axes, one each for {', '.join(PANELS)}")
    for panel, each in zip(panels, given, strict=True):
        panel.draw(each)
    figure: Figure = given[0].figure.figure
    if legend := scene.legend():
        add_legend(given[0], legend, room=given[0].bbox.width / figure.dpi)
    return figure


def declared_panel(scene: Scene, figure: SweepFigure) -> Panel:
    """One of an experiment's `figures`."""
    if figure.y == COLLAPSED:
        return StabilityPanel(scene, figure)
    return CurvePanel(scene, figure.y) if figure.is_curve else SweepPanel(scene, figure)


def panel_figure(panel: Panel) -> Figure:
    """One panel alone, in the current style."""
    ems = panel.height_ems if isinstance(panel, StabilityPanel) else 0
    return compose([panel.draw], panel.legend(), panel_ems=ems)


def curves_figure(panels: Sequence[CurvePanel], titled: bool, judged: bool) -> Figure:
    """Panels of one scene in the current style. titled: with question, answer and caption. judged: with claims."""
    scene = panels[0].scene
    found = findings(scene.results) if judged and scene.results.arms else []
    return compose(
        [panel.draw for panel in panels],
        scene.legend(),
        title=scene.results.index.question if titled else "",
        caption=curves_caption(scene, [panel.metric for panel in panels]) if titled else "",
        subtitle=answer(found) if titled else "",
        below=partial(_draw_claims, found) if found else None,
    )


def _draw_claims(found: Sequence[Finding], pen: Pen) -> None:
    """A row is the verdict, the claim, and its effect: abreast on a wide page, and in two tiers on a narrow one."""
    shown, em = found[:_MOST_ROWS], pen.em
    abreast = pen.room >= _ABREAST_EMS * em
    plain = FontProperties(size=mpl.rcParams["legend.fontsize"])
    bold = FontProperties(size=plain.get_size(), weight="bold")
    small = FontProperties(size=0.88 * plain.get_size_in_points())
    verdicts = [sentence_case(each.judged.verdict) for each in shown]
    left = max(text_inches(verdict, bold) for verdict in verdicts) + em
    change = max(text_inches(each.change, plain) for each in shown)
    centre = pen.room - change - (_REACH_EMS + 1) * em
    column = (left, centre - (_REACH_EMS + 1) * em - left) if abreast else (0, pen.room)

    for each, verdict in zip(shown, verdicts, strict=True):
        judged = each.judged
        colour = _VERDICT_COLOURS.get(judged.verdict, _UNDECIDED)
        rule = Line2D([0, pen.room], [pen.y] * 2, color=_UNDECIDED, alpha=0.3, linewidth=0.5)
        pen.figure.add_artist(rule).set_transform(pen.inches)
        pen.y -= 0.35 * em
        if not abreast:
            pen.write(each.says, plain, *column)
        top = pen.y
        pen.write(verdict, bold, color=colour)
        pen.y = top
        pen.write(each.change, plain, pen.room - change, change + em)
        if each.change:
            _draw_interval(pen.figure, pen.inches, each, (centre, (top + pen.y + 0.2 * em) / 2), em, colour)
        if abreast:
            pen.y = top
            pen.write(each.says, plain, *column)
        remarks = [each.contrast, *judged.notes, *["exploratory"] * judged.exploratory]
        pen.write("; ".join(remarks), small, *column, alpha=0.7)
        pen.y -= 0.15 * em
    key = "Effects are paired by seed, with 95% intervals. The upright line is no effect"
    key += ", and the shaded range counts as equal." if any(f.judged.claim.margin for f in shown) else "."
    more = f" claims.csv has {counted(len(found) - len(shown), 'more claim')}." * (len(found) > len(shown))
    pen.write(key + more, FontProperties(size="small"), alpha=0.7)


def _draw_interval(
    figure: Figure, inches: Transform, finding: Finding, null: tuple[float, float], em: float, colour: str
) -> None:
    x, y = null
    value, low, high, margin = (_REACH_EMS * em * place for place in finding.interval_places())
    marks = [
        Rectangle((x - margin, y - 0.4 * em), 2 * margin, 0.8 * em, color=_UNDECIDED, alpha=0.2, linewidth=0),
        Line2D([x, x], [y - 0.55 * em, y + 0.55 * em], color=mpl.rcParams["text.color"], linewidth=0.7),
        Line2D([x + low, x + high], [y, y], color=colour, solid_capstyle="butt"),
        Line2D([x + value], [y], color=colour, marker="o", markersize=0.8 * mpl.rcParams["lines.markersize"]),
    ]
    for mark in marks:
        figure.add_artist(mark).set_transform(inches)
