"""Names and questions stay text: never mathematics in a figure, a formula in a CSV, or a terminal's codes."""

import csv
import io
import math
from typing import Any

import pandas as pd

# Keyword arguments for any matplotlib text that holds a user's words.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def one_line(text: str) -> str:
    """Without line breaks and control characters, which SVG forbids and terminals obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def csv_text(frame: pd.DataFrame) -> str:
    """A text cell that a spreadsheet would run as a formula gets a leading apostrophe. Numbers never do."""
    text = io.StringIO()
    rows = [frame.columns, *frame.astype(object).to_numpy().tolist()]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        # Ten digits hide the last bits, in which two machines' logarithms may differ.
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str):
        formula = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if formula else value
    return "" if pd.isna(value) else str(value)
