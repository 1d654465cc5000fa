"""Measuring text, and embedding fonts, without doing the same work for every figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import matplotlib as mpl
from fontTools import subset
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties, findfont

# These say how to choose and place glyphs, which in a PDF is already done. Cutting them down to the glyphs in use
# takes longer than drawing a panel.
_LAYOUT_TABLES = ("GSUB", "GPOS", "GDEF", "MATH", "kern")


def text_inches(text: str, font: FontProperties) -> float:
    """The width of a line in the current style."""
    return _inches(text, font.copy(), findfont(font), mpl.rcParams["text.hinting"])


@lru_cache(maxsize=1024)
def _inches(text: str, font: FontProperties, file: str, hinting: str) -> float:
    """Hinting fits glyphs to pixels, so a text is then a little wider at some resolutions than at others.

    `file` is there for the cache's key.
    """
    renderers = [RendererAgg(1, 1, dpi) for dpi in ((150,) if hinting == "no_hinting" else (100, 150, 600))]
    return max(each.get_text_width_height_descent(text, font, False)[0] / each.dpi for each in renderers)


@contextmanager
def embedding_only_glyphs() -> Iterator[None]:
    """matplotlib passes no options on to fontTools, so for the block its loader leaves the layout tables out."""
    load = subset.load_font

    def load_glyphs(*arguments: Any, **options: Any) -> Any:
        font = load(*arguments, **options)
        for tag in _LAYOUT_TABLES:
            if tag in font:
                del font[tag]
        return font

    subset.load_font = load_glyphs
    try:
        yield
    finally:
        subset.load_font = load
