"""A figure's page: the title and the legend above the panels, and any claims and the caption below them.

The width is the style's, exactly. So is the height, but for the claims, and unless the text would crowd the panels.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from nvfp4_rl.report.scene import LegendEntry
from nvfp4_rl.report.text import LITERAL, one_line
from nvfp4_rl.runs.files import replacing

_POINTS = 72
_MARGIN = 0.06  # inches
# In multiples of the font size: the least height of a panel, and a legend's line sample and its spacing.
_PANEL_EMS, _HANDLE_EMS, _HANDLE_PAD_EMS, _COLUMN_EMS = 12, 2.6, 0.5, 1.4
# A style at least this many times wider than high puts the panels side by side.
_ROW_ASPECT = 1.8
# More than this would crowd the panels off the page. The files beside a figure hold everything.
_MOST_ENTRIES, _MOST_LINES = 40, 12
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},  # half the default's time, for a twentieth more bytes
}
FORMATS = tuple(_SAVE_OPTIONS)


class Pen:
    """Writes down a page whose height is not known yet. Places are inches from the block's top left corner."""

    def __init__(self, figure: Figure) -> None:
        self.figure, self.y, self._origin = figure, 0.0, Affine2D()
        self.inches = self._origin + figure.dpi_scale_trans
        self.room = figure.get_figwidth() - 2 * _MARGIN
        self.em = mpl.rcParams["font.size"] / _POINTS

    def write(self, text: str, font: FontProperties, x: float = 0, room: float = 0, **options: Any) -> None:
        """Wrapped to `room`, or to the page. The pen moves down to the text's end."""
        lines = _wrap(text, font, room or self.room)
        written = self.figure.text(x, self.y, lines, font=font, transform=self.inches, va="top", **options)
        written.set(**LITERAL)
        if lines:
            self.y -= written.get_window_extent().height / self.figure.dpi + 0.2 * self.em

    def place(self, top: float) -> None:
        """Put the block's top this many inches above the foot of the page."""
        self._origin.clear().translate(_MARGIN, top)


def compose(
    panels: Sequence[Callable[[Axes], None]],
    legend: Sequence[LegendEntry] = (),
    title: str = "",
    caption: str = "",
    subtitle: str = "",
    below: Callable[[Pen], None] | None = None,
    panel_ems: float = 0,
) -> Figure:
    """Draw each panel into its axes on a new figure in the current style. Several panels share their x.

    below: writes between the panels and the caption, and the page grows by as much.
    panel_ems: the height that a panel needs, in multiples of the font size, if that is more than usual.
    """
    width, height = mpl.rcParams["figure.figsize"]
    in_a_row = width >= _ROW_ASPECT * height and width > 4
    if len(panels) == 1:
        width, height = (width / 2, height) if in_a_row else (width, min(height, 0.8 * width))
    rows, columns = (1, len(panels)) if in_a_row else (len(panels), 1)
    figure = Figure(figsize=(width, height))
    FigureCanvasAgg(figure)
    grid = figure.subplots(rows, columns, sharex=True, squeeze=False)
    for axes, draw in zip(grid.flat, panels, strict=True):
        draw(axes)
    for axes in grid[:-1].flat:
        axes.set_xlabel("")
    if not any(axes.has_data() for axes in grid.flat):
        grid[0, 0].set_xticks([])

    head, middle, foot = Pen(figure), Pen(figure), Pen(figure)
    size, centre = mpl.rcParams["figure.titlesize"], head.room / 2
    head.write(
        title, FontProperties(size=size, weight=mpl.rcParams["figure.titleweight"]), centre, ha="center"
    )
    foot.write(caption, FontProperties(size="small"), alpha=0.7)
    head.write(subtitle, FontProperties(size=size), centre, ha="center")
    if below:
        below(middle)
    key = add_legend(figure, legend, head.room) if legend else None

    above_key = _MARGIN - head.y + (0.4 * head.em if title else 0)
    top = above_key + (key.get_window_extent().height / figure.dpi if key else 0)
    bottom = _MARGIN - foot.y - middle.y if caption or below else 0
    height = max(height - middle.y, top + bottom + (rows * max(panel_ems, _PANEL_EMS) + 2) * head.em)
    figure.set_figheight(height)
    head.place(height - _MARGIN)
    middle.place(bottom)
    foot.place(_MARGIN - foot.y)
    if key:
        key.set_bbox_to_anchor((0.5, 1 - above_key / height))
    # Laid out once, here, so that saving in three formats does not do it three times more.
    TightLayoutEngine(pad=0.6, w_pad=1.6, rect=(0, bottom / height, 1, 1 - top / height)).execute(figure)
    if rows > 1:
        figure.align_ylabels()
    return figure


def add_legend(owner: Figure | Axes, entries: Sequence[LegendEntry], room: float) -> Legend:
    """A legend in as few rows as fit into `room` inches."""
    font = FontProperties(size=mpl.rcParams["legend.fontsize"])
    em = font.get_size_in_points() / _POINTS
    if (more := len(entries) - _MOST_ENTRIES) > 1:
        rest = LegendEntry(f"and {more} more", Line2D([], [], linestyle=""))
        entries = [*entries[:_MOST_ENTRIES], rest]
    beside = (_HANDLE_EMS + _HANDLE_PAD_EMS) * em
    labels = [_wrap(entry.label, font, room - beside) for entry in entries]
    widths = [beside + max(text_inches(line, font) for line in label.split("\n")) for label in labels]
    columns = 1
    for rows in range(1, len(entries)):
        count = math.ceil(len(entries) / rows)
        # matplotlib fills column after column, and makes the first ones one longer if need be.
        width = sum(column.max() for column in np.array_split(widths, count))
        if width + (count - 1) * _COLUMN_EMS * em <= room:
            columns = count
            break
    # matplotlib drops a label that begins with an underscore, so the labels are set afterwards.
    legend = owner.legend(
        [entry.handle for entry in entries],
        ["label"] * len(entries),
        loc="best" if isinstance(owner, Axes) else "upper center",
        ncols=columns,
        handlelength=_HANDLE_EMS,
        handletextpad=_HANDLE_PAD_EMS,
        columnspacing=_COLUMN_EMS,
        labelspacing=0.3,
        borderpad=0.1,
        borderaxespad=0.1,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)
    return legend


def text_inches(text: str, font: FontProperties) -> float:
    """The width of a line, with a little to spare for a style that fits glyphs to pixels."""
    spare = 1 if mpl.rcParams["text.hinting"] == "no_hinting" else 1.06
    return spare * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / _POINTS


def save(figure: Figure, path: Path) -> None:
    """Write the figure in the format of the path's suffix, with no date. The style must still be applied."""
    kind = path.suffix.removeprefix(".")
    with replacing(path) as scratch:
        figure.savefig(scratch, format=kind, **_SAVE_OPTIONS[kind])


def _wrap(text: str, font: FontProperties, room: float) -> str:
    """Break the text into lines of at most `room` inches, at spaces where it has any."""
    rest = one_line(text)
    lines: list[str] = []
    while len(rest) > 1 and (width := text_inches(rest[:400], font)) > room:
        end = max(1, int(len(rest[:400]) * room / width))
        while end > 1 and text_inches(rest[:end], font) > room:
            end -= 1
        end = space if (space := rest.rfind(" ", 0, end + 1)) > 0 else end
        if len(lines) == _MOST_LINES - 1:
            return "\n".join([*lines, rest[: max(end - 3, 1)] + "..."])
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return "\n".join([*lines, rest])
