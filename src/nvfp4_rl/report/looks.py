"""How an arm is drawn. Its colour follows from its label, so it is the same in every figure that has room."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import matplotlib as mpl
from matplotlib.colors import to_hex

from nvfp4_rl.analysis.sweeps import cells_of, levels_of
from nvfp4_rl.runs.index import ArmIndex

REFERENCE = "bf16"
NEUTRAL = "#555555"
# Okabe and Ito's palette for colour blindness, with a darker purple, and a gold that is further from vermilion.
BLUE, VERMILION, GREEN, PURPLE, GOLD, SKY = PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#882255",
    "#ddb310",
    "#56b4e9",
)
# The named recipes meet each other most often, so they never compete for a colour.
_RECIPE_COLOURS = {
    "baseline": VERMILION,
    "naive": VERMILION,
    "symmetric": VERMILION,
    "dequantized": BLUE,
    "full": GREEN,
    "rollout-only": GOLD,
    "sampler alone": GOLD,
    "asymmetric": GOLD,
    "mxfp8": PURPLE,
    "quads": SKY,
}
# Other arms take these in order, so that the two most common recipes keep their colours to themselves.
_FREE = (GREEN, PURPLE, GOLD, SKY, VERMILION, BLUE)
_DASHES = ((), (7, 1), (3, 1), (5, 1, 1, 1), (1.2, 0.8), (4, 0.8, 1, 0.8, 1, 0.8), (2.2, 2.2))
_MARKERS = "osD^v><"


@dataclass(frozen=True)
class Look:
    """pattern: which line style and which marker."""

    colour: str
    pattern: int

    @property
    def line(self) -> dict[str, Any]:
        """Keyword arguments for a matplotlib line."""
        dashes = _DASHES[self.pattern % len(_DASHES)]
        return {"color": self.colour, "linestyle": (0, dashes) if dashes else "-"}

    @property
    def marker(self) -> str:
        return _MARKERS[self.pattern % len(_MARKERS)]


def arm_looks(arms: Sequence[ArmIndex]) -> dict[str, Look]:
    """By arm name. A sweep with more arms than there are colours is shaded along its longest axis."""
    cells = cells_of(arms)
    if len(cells) <= len(PALETTE):
        return _looks({arm.name: arm.label for arm in arms})
    looks = _looks({arm.name: arm.label for arm in arms if not arm.axes})
    axis, levels = max(levels_of(cells).items(), key=lambda item: len(item[1]))
    others = [tuple(level for name, level in cell.levels.items() if name != axis) for cell in cells]
    kinds = list(dict.fromkeys(others))
    for cell, kind in zip(cells, others, strict=True):
        position = levels.index(cell.levels.get(axis, levels[0]))
        shade = mpl.colormaps["plasma"](0.04 + 0.82 * position / max(len(levels) - 1, 1))
        colour = NEUTRAL if str(levels[position]).lower() == REFERENCE else to_hex(shade)
        looks[cell.arm.name] = Look(colour, kinds.index(kind) if len(kinds) > 1 else position)
    return looks


def named_looks(names: Sequence[str]) -> dict[str, Look]:
    return _looks({name: name for name in names})


def _looks(labels: Mapping[str, str]) -> dict[str, Look]:
    """By name. Each takes its own colour, or the next free one."""
    reference = [name for name, label in labels.items() if REFERENCE in (name.lower(), label.lower())][:1]
    others = [name for name in labels if name not in reference]
    looks = {name: Look(NEUTRAL, 0) for name in reference}
    for start in range(0, len(others), len(PALETTE)):
        for name, colour in _colours({name: labels[name] for name in others[start:][: len(PALETTE)]}).items():
            # Beside BF16, which is solid, a colour has one line style. If it comes round again it takes the next.
            earlier = [look.pattern for look in looks.values() if look.colour == colour]
            first = 1 + PALETTE.index(colour) if reference else len(looks)
            looks[name] = Look(colour, earlier[-1] + 1 if earlier else first)
    return looks


def _colours(labels: Mapping[str, str]) -> dict[str, str]:
    """A recipe's colour goes to the arm of that name, or else to the first whose label has the word."""
    exact = [(name, _RECIPE_COLOURS.get(name.removeprefix("nvfp4-"))) for name in labels]
    worded = [
        (name, next((colour for word, colour in _RECIPE_COLOURS.items() if _says(label, word)), None))
        for name, label in labels.items()
    ]
    drawn = [(name, _FREE[zlib.crc32(label.encode()) % 3]) for name, label in labels.items()]
    colours: dict[str, str] = {}
    for name, colour in (*exact, *worded, *drawn, *product(labels, _FREE)):
        if colour and name not in colours and colour not in colours.values():
            colours[name] = colour
    return {name: colours[name] for name in labels}


def _says(label: str, words: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){words}(?![\w-])", label.lower()))
