"""The stored runs that the simulator can learn from: those that differ only in recipe, sync and correction.

It reads the records and not the table, because a run's part in the fit follows from its configuration, whatever
its experiment and its arm are called.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from nvfp4_rl.analysis.metrics import has_collapsed
from nvfp4_rl.runs.index import ExperimentIndex, read_index
from nvfp4_rl.runs.record import Record, RunFolder
from nvfp4_rl.simulator.knobs import Correction
from nvfp4_rl.spec.settings import Settings

_DEFAULTS = Settings().model_dump(mode="json") | {"sync_every": None, "importance_sampling": None}


@dataclass(frozen=True, eq=False)
class Trained:
    folder: RunFolder
    record: Record

    @cached_property
    def _rows(self) -> list[dict[str, float]]:
        return self.folder.metrics()

    def curve(self, metric: str) -> dict[int, float]:
        """The metric's finite values, by step."""
        return {
            int(row["step"]): row[metric] for row in self._rows if math.isfinite(row.get(metric, math.nan))
        }

    @property
    def final(self) -> float:
        """Held-out reward at the end, which is 0 for a run that diverged."""
        return 0.0 if self.record.status == "diverged" else self.curve("eval_bf16")[self.record.steps]

    @cached_property
    def collapsed(self) -> bool:
        return self.record.status == "diverged" or has_collapsed([*self.curve("eval_bf16").values()])

    @property
    def usable(self) -> bool:
        needed = {0} if self.record.status == "diverged" else {0, self.record.steps}
        return bool(self.curve("logprob_gap")) and needed <= set(self.curve("eval_bf16"))


@dataclass(frozen=True, eq=False)
class Arm:
    """runs: by seed. config: that of any one of them."""

    label: str
    experiment: ExperimentIndex
    config: dict[str, Any]
    runs: dict[int, Trained]

    @property
    def quantized(self) -> list[dict[str, Any]]:
        return list(self.config["quantized"])

    @property
    def sync_every(self) -> int:
        return int(self.config["settings"]["sync_every"])

    @property
    def correction(self) -> Correction:
        correction: Correction = self.config["settings"]["importance_sampling"]
        return correction

    @property
    def stale(self) -> bool:
        return self.sync_every > 1

    @property
    def held_out(self) -> bool:
        """An arm with both causes of mismatch tests the fit, and has no part in it."""
        return self.stale and bool(self.quantized)

    @property
    def setup(self) -> str:
        """Everything else. A setting at its default is left out, as an older record may not have it."""
        settings = self.config["settings"] | {"sync_every": None, "importance_sampling": None}
        changed = {name: value for name, value in settings.items() if value != _DEFAULTS.get(name)}
        return json.dumps([self.config["model"], self.config["device"], changed], sort_keys=True)

    @cached_property
    def gap(self) -> float:
        return fmean(fmean(run.curve("logprob_gap").values()) for run in self.runs.values())

    def lag(self, step: int) -> int:
        return (step - 1) % self.sync_every

    @property
    def lags(self) -> list[int]:
        """Those of the steps that `gap` is a mean over."""
        return [self.lag(step) for run in self.runs.values() for step in run.curve("logprob_gap")]

    def losses(self, reference: "Arm") -> dict[Trained, float]:
        """Final held-out reward below the reference's, on the seeds that both have."""
        paired = reference.runs
        return {run: paired[seed].final - run.final for seed, run in self.runs.items() if seed in paired}


def comparable_arms(results: Path) -> list[Arm]:
    """The arms of the setup that has the most stale ones, each once. None are read if no arm is stale."""
    arms = [arm for arm in _arms(results) if arm.correction in get_args(Correction)]
    setups = Counter(arm.setup for arm in arms if arm.stale)
    if not setups:
        return []
    setup, studies = setups.most_common(1)[0][0], staleness_studies(arms)
    distinct: dict[str, Arm] = {}
    for arm in sorted(arms, key=lambda arm: arm.experiment.name not in studies):
        key = json.dumps([arm.quantized, arm.sync_every, arm.correction], sort_keys=True)
        if arm.setup != setup or key in distinct:
            continue
        if runs := {seed: run for seed, run in arm.runs.items() if run.usable}:
            distinct[key] = Arm(arm.label, arm.experiment, arm.config, runs)
    return list(distinct.values())


def staleness_studies(arms: Iterable[Arm]) -> set[str]:
    return {arm.experiment.name for arm in arms if arm.stale}


def _arms(results: Path) -> Iterator[Arm]:
    for index in read_index(results):
        for arm in index.arms:
            runs = {}
            for seed, digest in sorted(arm.runs.items()):
                folder = RunFolder.of(results, digest)
                record = folder.record()
                # An imported log has no settings.
                if record and record.status != "failed" and "settings" in record.config:
                    runs[seed] = Trained(folder, record)
            if runs:
                yield Arm(arm.label, index, next(iter(runs.values())).record.config, runs)
