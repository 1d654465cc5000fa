"""The measured half of the page: findings, every run's curves, and how each run was configured."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

import numpy as np

from nvfp4_rl.analysis.contrast import ALPHA, Effect, Estimate
from nvfp4_rl.analysis.experiment import ExperimentResults, arm_curve, smoothing_window
from nvfp4_rl.analysis.metrics import PANELS, RATIOS, metric_label
from nvfp4_rl.analysis.reduce import Measure, arm_values
from nvfp4_rl.analysis.verdicts import Verdict
from nvfp4_rl.report.looks import Look, arm_looks
from nvfp4_rl.report.scene import caveats, mishaps, setting
from nvfp4_rl.report.stability import margin_tables
from nvfp4_rl.report.text import effect_text, one_line
from nvfp4_rl.report.verdicts import Finding, answer, findings
from nvfp4_rl.runs.index import ArmIndex
from nvfp4_rl.runs.record import Record, RunFolder
from nvfp4_rl.simulator.fitted import TOLERANCE

Json = dict[str, Any]

_SERVED = Measure("eval_rollout", "last")
_MISSING = 1000  # no value's three digits
# Indexed by the power, negative ones too. numpy's own differ between processors in the last bit, which decides a tie.
_TENS = np.array([float(f"1e{power}") for power in (*range(128), *range(-128, 0))])


def story(results: ExperimentResults) -> Json:
    """The question and its answer, and each claim with a link to its two arms' curves of its metric."""
    found = findings(results)
    links = [
        _link(results, (claim.arm, claim.than, claim.healthy), metric=claim.metric, claim=number)
        for number, claim in enumerate(results.index.claims, 1)
    ]
    return {
        "name": one_line(results.index.name),
        "question": one_line(results.index.question),
        "answer": answer(found),
        "claims": list(zip(found, links, strict=True)),
        "tally": tally(found),
        "margins": margin_tables(results),
    }


def tally(found: Iterable[Finding]) -> list[tuple[str, int]]:
    counts = Counter(each.judged.verdict for each in found)
    return [(verdict, counts[verdict]) for verdict in get_args(Verdict) if counts[verdict]]


def packed(values: np.ndarray) -> str:
    """Each value as three signed digits and a power of ten, in three planes of bytes, deflated."""
    sizes = np.abs(values.ravel()).clip(max=1e120)
    usual = sizes > 1e-120
    powers = np.floor(np.log10(sizes, where=usual, out=np.full_like(sizes, 2))).astype(int) - 2
    powers += np.rint(sizes / _TENS[powers]) == 1000
    digits = np.nan_to_num(np.rint(np.copysign(sizes, values.ravel()) / _TENS[powers]), nan=_MISSING)
    planes = digits.astype("<i2").view("u1").reshape(-1, 2).T.tobytes() + powers.astype("i1").tobytes()
    return base64.b64encode(zlib.compress(planes, 4)).decode()


@dataclass(frozen=True)
class Recipe:
    """An arm that differs from BF16 in its recipe alone. lead: its final held-out score, less BF16's."""

    label: str
    experiment: str
    link: str
    bits: float
    lead: Estimate

    @property
    def effect(self) -> str:
        return effect_text(Effect(False, self.lead.mean, *self.lead.interval()))


class Measured:
    """Curves and rows of configuration go into one pool, as arms share runs and runs share most settings."""

    def __init__(self, folder: Path, experiments: Sequence[ExperimentResults]) -> None:
        self._experiments = experiments
        digests = {
            arm.runs[run.seed]
            for each in experiments
            for arm in each.arms
            for run in each.results_of(arm.name)
        }
        self._records: dict[str, Record] = {
            digest: record for digest in digests if (record := RunFolder.of(folder, digest).record())
        }
        self._pool: list[Any] = []
        self._places: dict[str, int] = {}

    def data(self) -> Json:
        experiments = [self._experiment(results) for results in self._experiments]
        metrics = sorted({name for each in self._experiments for name in each.metrics})
        return {
            "experiments": experiments,
            "metrics": {
                name: {"label": metric_label(name), "ratio": name in RATIOS, "main": name in PANELS}
                for name in metrics
            },
            "pool": self._pool,
        }

    def advice(self) -> Json | None:
        """frontier: by rising bits, each recipe that beats all before it. best: the smallest that matches BF16.

        tied: the other arms of its size whose scores lie within its interval.
        """
        frontier: list[Recipe] = []
        recipes = sorted(self._recipes(), key=lambda each: (round(each.bits, 1), -each.lead.mean))
        for each in recipes:
            if not frontier or each.lead.mean > frontier[-1].lead.mean:
                frontier.append(each)
        best = next((each for each in recipes if each.lead.p_above(-TOLERANCE) < ALPHA / 2), None)
        tied = [each for each in recipes if best and _ties(each, best)]
        return {"frontier": frontier, "best": best, "tied": tied, "margin": TOLERANCE} if frontier else None

    def _recipes(self) -> Iterator[Recipe]:
        """Those that were trained with the settings of the first BF16 arm. A shared one goes by its first name."""
        distinct: dict[str, tuple[ExperimentResults, ArmIndex]] = {}
        for results in self._experiments:
            for arm in results.arms:
                distinct.setdefault(arm.runs[results.results_of(arm.name)[0].seed], (results, arm))
        arms = [(*named, self._records[digest].config) for digest, named in distinct.items()]
        reference = next((each for each in arms if each[2].get("quantized") == []), None)
        if reference is None:
            return
        scores = arm_values(reference[0], reference[1].name, _SERVED).values
        for results, arm, config in arms:
            if config.get("quantized") and all(
                config[key] == reference[2][key] for key in ("model", "settings")
            ):
                leads = (arm_values(results, arm.name, _SERVED).values - scores).dropna()
                bits = arm_values(results, arm.name, Measure("bits_per_weight")).values
                if len(leads) and len(bits):
                    link = _link(results, (arm.name, "bf16"), metric=_SERVED.metric)
                    yield Recipe(arm.label, results.index.name, link, bits.mean(), Estimate.of(leads))

    def _pooled(self, item: Any) -> int:
        place = self._places.setdefault(json.dumps(item), len(self._pool))
        if place == len(self._pool):
            self._pool.append(item)
        return place

    def _experiment(self, results: ExperimentResults) -> Json:
        looks = arm_looks(results.index.arms)
        windows = {metric: smoothing_window(results, metric) for metric in results.metrics}
        notes = caveats(results)
        if (widest := max(windows.values(), default=1)) > 1:
            notes.append(f"Bold lines are moving averages of up to {widest} steps.")
        return {
            "name": one_line(results.index.name),
            "question": one_line(results.index.question),
            "setting": setting(results),
            "notes": " ".join(notes),
            "windows": windows,
            "arms": [self._arm(results, arm, looks[arm.name]) for arm in results.arms],
        }

    def _arm(self, results: ExperimentResults, arm: ArmIndex, look: Look) -> Json:
        """fell: for a run that diverged or collapsed, the step before which its cross stands."""
        runs, collapsed = [], results.collapsed(arm.name)
        for run in results.results_of(arm.name):
            record = self._records[arm.runs[run.seed]]
            ended, fell = ("collapsed", record.steps + 1) if run.seed in collapsed else (run.status, None)
            if run.diverged_at is not None:
                ended, fell = f"diverged at step {run.diverged_at}", max(run.diverged_at, 1)
            made = record.model_dump(include={"device", "backend", "commit", "numerics", "versions"})
            config = {key: value for key, value in record.config.items() if key != "seed"}
            runs.append(
                {
                    "seed": run.seed,
                    "digest": arm.runs[run.seed],
                    "ended": ended + ", stale" * run.stale,
                    "fell": fell,
                    "rows": self._pooled([self._pooled(row) for row in _rows(config | {"made with": made})]),
                }
            )
        return {
            "name": arm.name,
            "label": one_line(arm.label),
            "note": ", ".join(mishaps(results, arm.name)),
            "colour": look.colour,
            # Dashes are kept for what is simulated, so here a marker tells arms of one colour apart.
            "marker": look.pattern,
            "runs": runs,
            "curves": {metric: self._curve(results, arm.name, metric) for metric in results.metrics},
        }

    def _curve(self, results: ExperimentResults, arm: str, metric: str) -> list[Any]:
        """The steps; a row for the mean, its standard error and each seed; and the seeds."""
        curve = arm_curve(results, arm, metric)
        steps = curve.seeds.index
        rows = np.vstack([curve.mean.reindex(steps), curve.error.reindex(steps), curve.seeds.to_numpy().T])
        return [self._pooled(steps.tolist()), self._pooled(packed(rows)), curve.seeds.columns.tolist()]


def _link(results: ExperimentResults, arms: Sequence[str | None], **more: object) -> str:
    places = ".".join(str(place) for place, arm in enumerate(results.arms) if arm.name in arms)
    return "#curves?" + urlencode({"experiment": one_line(results.index.name), "arms": places, **more})


def _rows(config: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    """A row for each setting, under its dotted name, and for each kind of matmul that is quantized."""
    for key, value in config.items():
        if key == "quantized" and not prefix:
            for group in value:
                how = ", ".join(f"{name}: {_text(x)}" for name, x in group.items() if name != "layers")
                yield from (
                    [site, f"{how}; layers {_text(layers)}"] for site, layers in group["layers"].items()
                )
        elif isinstance(value, dict):
            yield from _rows(value, "" if key in ("settings", "made with") else f"{prefix}{key}.")
        elif value is not None:
            yield [one_line(prefix + key), _text(value)]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(_text(x) if key == "format" else f"{key}={_text(x)}" for key, x in value.items())
    return one_line(value if isinstance(value, str) else json.dumps(value))


def _ties(other: Recipe, best: Recipe) -> bool:
    low, high = best.lead.interval()
    return other is not best and round(other.bits, 1) == round(best.bits, 1) and low < other.lead.mean < high
