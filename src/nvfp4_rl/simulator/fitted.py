"""The model of stability, and its coefficients as `simulator.json` stores them.

    gap of a recipe = gap of its precision * a factor for each fix
    staleness(lag)  = first * lag ^ exponent
    mismatch        = mean over batches of sqrt(gap^2 + staleness(lag)^2)
    loss of reward  = slope * max(0, mismatch - onset), in a run that does not collapse
    chance to collapse: 0 up to one mismatch, rising evenly to 1 at another

Gaps and mismatches are mean |log p_trainer - log p_sampler|, in nats a token. A collapse widens the gap in its turn,
and the model has no term for that.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from nvfp4_rl.probe.result import Number, stored_probes
from nvfp4_rl.runs.files import FORMAT_VERSION, Stored, read_stored
from nvfp4_rl.runs.publish import STUDY_SCALES
from nvfp4_rl.simulator.knobs import SWITCH_LABELS, Correction
from nvfp4_rl.spec.locations import PUBLISHED

FIT_FILE = "simulator.json"
# A stable run loses at most this much held-out reward. The experiments' claims of equivalence use the same.
TOLERANCE = 0.02
# A fix's factor this close to 1 is within what the seeds differ by, and its sign is chance.
NO_EFFECT = 0.02

State = Literal["stable", "unstable", "unknown"]
Positive = Annotated[Number, Field(gt=0)]


class Gaps(Stored):
    """The gap of each recipe under current weights, from one source of measurements.

    terms: each precision's gap, and each fix's factor. assumed: the fixes that the source does not measure
    alone. They share equally what was measured of them together, and otherwise have a factor of 1.
    recipes: how many were measured. worst: the largest share by which the product misses one of them; None if
    they are so few that it cannot miss.
    """

    label: str
    setting: str
    terms: dict[str, Positive]
    assumed: tuple[str, ...]
    recipes: int
    worst: Number | None

    def of(self, terms: Iterable[str]) -> float:
        """A fix counts only as it was measured: alone, or with all those that it was never measured without."""
        chosen = set(terms)
        together = all(term in chosen for term in self.assumed if term in SWITCH_LABELS and self._acts(term))
        counted = [term for term in chosen if self._acts(term) and (together or term not in self.assumed)]
        return math.prod(self.terms[term] for term in sorted(counted))

    def evidence(self, fix: str) -> str:
        """What this source says of a fix, in words."""
        if fix == "dequantized":
            return "acts on cost alone, as it changes no forward pass"
        if fix in self.assumed:
            return (
                "counts only with the fixes that it was measured with" if self._acts(fix) else "not measured"
            )
        if not self._acts(fix):
            return f"changes the gap by under {NO_EFFECT:.0%}, which counts as nothing"
        change = self.terms[fix] - 1
        return f"{'widens' if change > 0 else 'narrows'} the gap by {abs(change):.0%}"

    def _acts(self, term: str) -> bool:
        factor = self.terms.get(term, 1.0)
        return term in self.terms and (
            term not in SWITCH_LABELS or (term != "dequantized" and abs(factor - 1) >= NO_EFFECT)
        )


@dataclass(frozen=True)
class Stability:
    """margin: the share of the threshold that is left. loss: a mean over runs, those that collapse included.

    It and collapse_chance are None where no run says anything about them.
    """

    gap: float
    staleness: float
    mismatch: float
    margin: float
    loss: float | None
    state: State
    extrapolated: bool
    collapse_chance: float | None


class Collapse(Stored):
    """The mismatches at which runs begin to collapse and at which all do, and the reward that a collapse costs."""

    onset: Number
    certain: Number
    loss: Number

    def chance(self, mismatch: float) -> float:
        if mismatch >= self.certain:
            return 1.0
        return (mismatch - self.onset) / (self.certain - self.onset) if mismatch > self.onset else 0.0


class Law(Stored):
    """What staleness does under one kind of importance sampling.

    largest: the mismatch of the worst fitted arm. collapse: None if no fitted run collapsed.
    """

    first: Positive
    exponent: Number
    onset: Number
    slope: Number
    largest: Positive
    collapse: Collapse | None = None

    @property
    def is_bound(self) -> bool:
        """No arm was harmed, so the threshold is only known to lie beyond them all."""
        return self.loss(self.largest) <= TOLERANCE

    @property
    def threshold(self) -> float:
        return self.largest if self.is_bound else _threshold(self)

    def staleness(self, lag: int) -> float:
        return self.first * math.pow(lag, self.exponent) if lag else 0.0

    def loss(self, mismatch: float) -> float:
        gradual = self.slope * max(0.0, mismatch - self.onset)
        if self.collapse is None:
            return gradual
        chance, most = self.collapse.chance(mismatch), self.collapse.loss
        return (1 - chance) * min(gradual, most) + chance * most

    def collapse_chance(self, mismatch: float) -> float | None:
        if self.collapse is None:
            return None if mismatch > self.largest else 0.0
        return self.collapse.chance(mismatch)

    def stability(self, gap: float, lags: Sequence[int]) -> Stability:
        stale = _stalenesses(self, tuple(lags))
        mismatch = fmean(map(math.hypot, repeat(gap), stale))
        state: State = "stable" if mismatch <= self.threshold else "unknown" if self.is_bound else "unstable"
        loss = None if state == "unknown" else self.loss(mismatch)
        margin, beyond = 1 - mismatch / self.threshold, mismatch > self.largest
        chance = self.collapse_chance(mismatch)
        return Stability(gap, fmean(stale), mismatch, margin, loss, state, beyond, chance)


@cache
def _threshold(law: Law) -> float:
    """By bisection, as the loss never falls."""
    low, high = 0.0, law.largest
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if law.loss(middle) > TOLERANCE else (middle, high)
    return high


@cache
def _stalenesses(law: Law, lags: tuple[int, ...]) -> list[float]:
    return [law.staleness(lag) for lag in lags]


class Check(Stored):
    """One arm beside the model. collapsed: its runs that diverged or collapsed."""

    arm: str
    held_out: bool
    correction: Correction
    runs: int
    collapsed: int
    mismatch: Number
    predicted_mismatch: Number
    loss: Number
    predicted_loss: Number


class Dynamics(Stored):
    """All that is fitted to runs with a stale sampler.

    rewards: the mean reward of each step in BF16 with current weights.
    trend: a parabola through them, in the logarithm of the step, since learning slows down.
    """

    setting: str
    laws: dict[Correction, Law]
    rewards: Annotated[tuple[Number, ...], Field(min_length=1)]
    trend: Annotated[tuple[Number, ...], Field(min_length=1)]
    checks: tuple[Check, ...]


class Fit(Stored):
    """borrowed: the results had too few stale runs, so `dynamics` are those of the published ones."""

    format_version: int = FORMAT_VERSION
    borrowed: bool
    dynamics: Dynamics
    gaps: Annotated[dict[str, Gaps], Field(min_length=1)]


def probes_beside(results: Path) -> dict[str, Path]:
    """The published probes, and those beside one scale's folder, which replace any of the same name."""
    return stored_probes() | stored_probes(results.parent / "probes")


def read_fit(path: Path) -> Fit:
    return read_stored(path, Fit)


def published_fit(published: Path = PUBLISHED) -> Path:
    """That of the largest published scale whose own runs determine one."""
    smallest, *larger = (published / scale / FIT_FILE for scale in STUDY_SCALES)
    return next(
        (path for path in reversed(larger) if path.exists() and not read_fit(path).borrowed), smallest
    )
