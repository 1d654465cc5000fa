"""A figure's page: the title and the legend above the panels, and the caption below them.

The width is the style's, exactly. So is the height, unless the text would leave the panels too little of it.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from nvfp4_rl.report.fonts import embedding_only_glyphs, text_inches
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


def compose(
    panels: Sequence[Callable[[Axes], None]],
    legend: Sequence[LegendEntry] = (),
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw each panel into its axes on a new figure in the current style. Several panels share their x."""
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

    em = mpl.rcParams["font.size"] / _POINTS
    room = width - 2 * _MARGIN
    title_font = FontProperties(
        size=mpl.rcParams["figure.titlesize"], weight=mpl.rcParams["figure.titleweight"]
    )
    caption_font = FontProperties(size="small")
    heading = figure.text(0.5, 1, _wrap(title, title_font, room), font=title_font, ha="center", va="top")
    footing = figure.text(0, 0, _wrap(caption, caption_font, room), font=caption_font, va="bottom", alpha=0.7)
    heading.set(**LITERAL)
    footing.set(**LITERAL)
    key = add_legend(figure, legend, room) if legend else None

    above_key = _MARGIN + (heading.get_window_extent().height / figure.dpi + 0.6 * em if title else 0)
    top = above_key + (key.get_window_extent().height / figure.dpi if key else 0)
    bottom = _MARGIN + footing.get_window_extent().height / figure.dpi if caption else 0
    height = max(height, top + bottom + (rows * _PANEL_EMS + 2) * em)
    figure.set_figheight(height)
    heading.set_y(1 - _MARGIN / height)
    footing.set_position((_MARGIN / width, _MARGIN / height))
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
        if _legend_width(widths, count) + (count - 1) * _COLUMN_EMS * em <= room:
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


def save(figure: Figure, path: Path) -> None:
    """Write the figure in the format of the path's suffix, with no date. The style must still be applied."""
    kind = path.suffix.removeprefix(".")
    with replacing(path) as scratch, embedding_only_glyphs():
        figure.savefig(scratch, format=kind, **_SAVE_OPTIONS[kind])


def _legend_width(widths: Sequence[float], columns: int) -> float:
    """matplotlib fills column after column, and makes the first ones one longer if need be."""
    rows, longer = divmod(len(widths), columns)
    starts = [column * rows + min(column, longer) for column in range(columns + 1)]
    return sum(max(widths[start:end]) for start, end in pairwise(starts))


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
