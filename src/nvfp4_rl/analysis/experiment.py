"""One experiment's part of the table, which statistics and figures work on, and an arm's curve of one metric."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from nvfp4_rl.analysis.metrics import HELD_OUT, PANELS, SCORES, has_collapsed
from nvfp4_rl.analysis.table import KEYS, Catalog, RunEntry, metric_columns
from nvfp4_rl.runs.index import ArmIndex, ExperimentIndex
from nvfp4_rl.spec.errors import InputError, unknown

# A long run's bold line is averaged over this share of its steps, or its noise would hide the other arms.
_SMOOTHED_SHARE = 1 / 40


@dataclass(frozen=True, eq=False)
class ExperimentResults:
    """runs: those that have rows, and those that failed or are unfinished; not those filtered away."""

    index: ExperimentIndex
    runs: tuple[RunEntry, ...]
    rows: pd.DataFrame
    _columns: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def arms(self) -> tuple[ArmIndex, ...]:
        """The arms that have results, in the experiment's order."""
        return tuple(arm for arm in self.index.arms if self.results_of(arm.name))

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        """The metrics of which some run has a value."""
        return tuple(name for name in metric_columns(self.rows) if self.rows[name].notna().any())

    @cached_property
    def _rows_by_arm(self) -> dict[str, np.ndarray]:
        """The positions of each arm's rows. Of two rows for one step, the last counts."""
        kept = ~self.rows.duplicated(list(KEYS), keep="last").to_numpy()
        groups = self.rows.groupby("arm", observed=True).indices
        return {str(arm): positions[kept[positions]] for arm, positions in groups.items()}

    def _column(self, name: str) -> np.ndarray:
        """Statistics ask for a column thousands of times, and pandas is slow to hand one out."""
        if name not in self._columns:
            column = self.rows[name]
            self._columns[name] = (
                column.to_numpy() if name in KEYS else column.to_numpy("float64", na_value=np.nan)
            )
        return self._columns[name]

    def results_of(self, arm: str) -> list[RunEntry]:
        """The arm's finished and diverged runs."""
        return [run for run in self.runs if run.arm == arm and run.is_result]

    def diverged(self, arm: str) -> list[RunEntry]:
        return [run for run in self.results_of(arm) if run.status == "diverged"]

    def collapsed(self, arm: str) -> list[int]:
        """The seeds that did not diverge, and yet collapsed."""
        _, seeds, scores = self.grid(arm, "eval_bf16")
        fallen = {seed for seed, curve in zip(seeds.tolist(), scores.T, strict=True) if has_collapsed(curve)}
        return sorted(fallen - {run.seed for run in self.diverged(arm)})

    @cached_property
    def twins(self) -> list[tuple[str, ...]]:
        """Each set of arms that were trained apart and gave the same bits: whatever tells them apart did not act."""
        sets: dict[tuple[bytes, ...], dict[str, str]] = {}
        for arm in self.arms:
            grids = [self.grid(arm.name, metric) for metric in PANELS]
            if all(values.size for *_, values in grids):
                bits = tuple(x.tobytes() for grid in grids for x in grid)
                sets.setdefault(bits, {}).setdefault(str(arm.runs or arm.name), arm.name)
        return [tuple(arms.values()) for arms in sets.values() if len(arms) > 1]

    def grid(self, arm: str, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps and the seeds at which the metric has finite values, and those, of shape (steps, seeds)."""
        rows = self._rows_by_arm.get(arm)
        if rows is None or metric not in self.rows:
            return np.empty(0, "int64"), np.empty(0, "int64"), np.empty((0, 0))
        rows = rows[np.isfinite(self._column(metric)[rows])]
        steps, row = np.unique(self._column("step")[rows], return_inverse=True)
        seeds, column = np.unique(self._column("seed")[rows], return_inverse=True)
        grid = np.full((len(steps), len(seeds)), np.nan)
        grid[row, column] = self._column(metric)[rows]
        return steps, seeds, grid


def experiment_names(table: pd.DataFrame) -> list[str]:
    """Every experiment of the table, those without a finished run included."""
    return list(dict.fromkeys([*Catalog.of(table).experiments, *map(str, table["experiment"].unique())]))


def select(table: pd.DataFrame, experiment: str) -> ExperimentResults:
    """One experiment of a table, which may have been filtered, or made by hand with no catalog."""
    if missing := [key for key in KEYS if key not in table]:
        raise InputError(f"the table has no column {missing[0]!r}; it needs {', '.join(KEYS)}")
    if experiment not in (names := experiment_names(table)):
        raise InputError(unknown("experiment", experiment, names))
    rows = table[table["experiment"].astype(str) == experiment]
    entry = Catalog.of(table).experiments.get(experiment)
    recorded = {(run.arm, run.seed): run for run in entry.runs} if entry else {}
    present = [recorded.get((run.arm, run.seed), run) for run in _runs_in(rows)]
    absent = [run for run in recorded.values() if not run.is_result]

    index = entry.index if entry else _blank_index(experiment)
    known = {arm.name for arm in index.arms}
    added = dict.fromkeys(run.arm for run in present if run.arm not in known)
    arms = (*index.arms, *(ArmIndex(name=name, label=name, runs={}) for name in added))
    return ExperimentResults(index.model_copy(update={"arms": arms}), (*present, *absent), rows)


def _runs_in(rows: pd.DataFrame) -> list[RunEntry]:
    """What the rows alone say about their runs."""
    runs = rows.drop_duplicates(["arm", "seed"]).filter(["arm", "seed", "status", "stale"])
    try:
        return [
            RunEntry(
                arm=str(run["arm"]),
                seed=run["seed"],
                status="diverged" if str(run.get("status")) == "diverged" else "finished",
                stale=run.get("stale") is True,
            )
            for run in runs.to_dict("records")
        ]
    except ValueError:
        raise InputError("the table's column 'seed' must hold whole numbers") from None


def _blank_index(name: str) -> ExperimentIndex:
    return ExperimentIndex(
        name=name, question=name, scale="", model="", task="", planned_seeds=0, baseline="", arms=()
    )


@dataclass(frozen=True, eq=False)
class Curve:
    """All three are indexed by step; `seeds` has a column per seed. ended: the seeds that diverged."""

    seeds: pd.DataFrame
    mean: pd.Series
    error: pd.Series
    ended: tuple[int, ...]


def smoothing_window(results: ExperimentResults, metric: str) -> int:
    """Over how many logged steps a bold line is averaged: an odd number, and 1 for not at all.

    A spike must stay a spike, so a metric other than the reward is averaged only where thin lines show it whole.
    """
    alone = any(len(results.results_of(arm.name)) < 2 for arm in results.arms)
    if metric in HELD_OUT or metric not in results.metrics or (alone and metric != "reward"):
        return 1
    steps = results.rows["step"][results.rows[metric].notna()].nunique()
    return int(steps * _SMOOTHED_SHARE) // 2 * 2 + 1


def arm_curve(results: ExperimentResults, arm: str, metric: str) -> Curve:
    """The mean exists only on steps that every seed reached, so it is never a mean of the survivors."""
    steps, numbers, grid = results.grid(arm, metric)
    seeds = pd.DataFrame(grid, index=steps, columns=numbers)
    diverged = results.diverged(arm)
    # Logs need not report the same steps, so each seed is read between its own reports, but not beyond them.
    aligned = seeds.interpolate(method="index", limit_area="inside") if _has_gaps(seeds) else seeds
    for run in diverged:
        if run.seed not in aligned:
            aligned = aligned.reindex(columns=[*aligned.columns, run.seed])
        if run.diverged_at is not None and metric not in SCORES:
            aligned = aligned[aligned.index < run.diverged_at]
    aligned = aligned.dropna() if _has_gaps(aligned) else aligned
    values, count, unknown = aligned.to_numpy("float64"), aligned.shape[1], np.full(len(aligned), np.nan)
    mean = pd.Series(values.mean(axis=1) if count else unknown, aligned.index)
    error = pd.Series(values.std(axis=1, ddof=1) / np.sqrt(count) if count > 1 else unknown, aligned.index)
    return Curve(seeds, mean, error, tuple(run.seed for run in diverged if run.seed in seeds))


def _has_gaps(frame: pd.DataFrame) -> bool:
    return bool(np.isnan(frame.to_numpy("float64")).any())
