"""The one table: a row per experiment, arm, seed and step.

Its catalog (each experiment's index, and how each run ended) travels in `DataFrame.attrs`, which pandas keeps
through filtering and writes to Parquet. It is one JSON string there because pandas deep-copies `attrs` in every
operation, and copying a string costs nothing.

A diverged run scores 0 from the step at which it diverged to the step at which it would have ended.
The zeros are written into the table, so that any mean of it, a user's too, counts the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pydantic import ValidationError

from nvfp4_rl.analysis.metrics import LABELS, SCORES
from nvfp4_rl.runs.files import replacing
from nvfp4_rl.runs.index import ArmIndex, ExperimentIndex, Level, indexed_names, read_index
from nvfp4_rl.runs.record import RunFolder
from nvfp4_rl.spec.errors import InputError, unknown
from nvfp4_rl.spec.value import Value

_KEY = "nvfp4_rl"
TABLE_FILE = "metrics.parquet"
KEYS = ("experiment", "arm", "seed", "step")
_TYPES = {"experiment": str, "arm": str, "seed": "int64", "step": "int64", "status": str, "stale": bool}


class RunEntry(Value):
    """steps: how many were planned. A run that is failed or unfinished has no rows in the table."""

    arm: str
    seed: int
    status: Literal["finished", "diverged", "failed", "unfinished"]
    stale: bool = False
    steps: int | None = None
    diverged_at: int | None = None
    device: str | None = None

    @property
    def is_result(self) -> bool:
        return self.status in ("finished", "diverged")


class ExperimentEntry(Value):
    index: ExperimentIndex
    runs: tuple[RunEntry, ...]


class Catalog(Value):
    experiments: dict[str, ExperimentEntry] = {}  # noqa: RUF012

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Catalog":
        """The table's catalog, which is empty if the table has lost it or never had one."""
        try:
            return cls.model_validate_json(table.attrs.get(_KEY, "{}"))
        except ValidationError:
            raise InputError(
                "this version of nvfp4-rl cannot read the table's description of its experiments; "
                "upgrade, or load the table from its results folder"
            ) from None

    def attach(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs[_KEY] = self.model_dump_json(by_alias=True)
        return table


@dataclass(frozen=True)
class _Run:
    """metrics: indexed by step."""

    entry: RunEntry
    metrics: pd.DataFrame


def load_results(folder: str | Path, experiments: Sequence[str] = ()) -> pd.DataFrame:
    """Read one scale's results, such as `results/laptop`, or its `metrics.parquet`.

    The columns are `experiment, arm, seed, step`, one per swept axis, the run's `status` (`finished` or
    `diverged`), whether it is `stale`, and one per metric. A metric is NaN on the steps that did not measure
    it. A diverged run has a reward and held-out scores of 0 from the step at which it diverged. Failed and
    unfinished runs have no rows. `experiments` names those to read; the default is all.
    """
    path = Path(folder).expanduser()
    names = list(dict.fromkeys([experiments] if isinstance(experiments, str) else experiments))
    if path.is_file():
        return _read_parquet(path, names)
    if path.name == TABLE_FILE and indexed_names(path.parent):  # a published scale's is not committed
        path = path.parent
    if indexed_names(path):
        return _read_records(path, read_index(path, names))
    if (path / TABLE_FILE).is_file():
        return _read_parquet(path / TABLE_FILE, names)
    raise InputError(_why_no_results(path))


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Floats are split into byte planes, on pages so long that a run which experiments share is stored once."""
    floats = list(table.select_dtypes("float"))
    # Only later releases of pyarrow limit a page's rows.
    rows = {name: 2**20 for name in signature(pq.write_table).parameters if name == "max_rows_per_page"}
    with replacing(path) as scratch:
        table.to_parquet(
            scratch,
            index=False,
            compression="zstd",
            compression_level=9,
            use_dictionary=[name for name in table if name not in floats],
            use_byte_stream_split=floats,
            data_page_size=2**24,
            **rows,
        )


def axis_column(axis: str) -> str:
    """The column of a swept axis: its name, unless that is a key's or a metric's, as `reward` may be."""
    return f"sweep.{axis}" if axis in _TYPES or axis in LABELS else axis


def metric_columns(table: pd.DataFrame) -> list[str]:
    entries = Catalog.of(table).experiments.values()
    axes = {axis_column(axis) for entry in entries for arm in entry.index.arms for axis in arm.axes}
    return [name for name in table.select_dtypes("number") if name not in _TYPES and name not in axes]


def _why_no_results(path: Path) -> str:
    if not path.is_dir():
        return f"{path} does not exist"
    inside = [*sorted(path.glob("*/")), *sorted(path.glob("published/*/"))]
    scales = [str(scale) for scale in inside if indexed_names(scale) or (scale / TABLE_FILE).is_file()]
    if scales:
        return f"{path} holds the results of a scale in each of its folders; name one: {', '.join(scales)}"
    return f"{path} holds no results: it has neither index/*.json nor {TABLE_FILE}"


def _read_parquet(path: Path, names: Sequence[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
    if missing := [key for key in KEYS if key not in table]:
        raise InputError(f"{path} is not a table of results: it has no column {missing[0]!r}")
    if not names:
        return table
    entries = Catalog.of(table).experiments
    stored = sorted({*entries, *table["experiment"].unique()})
    for name in names:
        if name not in stored:
            raise InputError(f"{path}: {unknown('experiment', name, stored)}")
    catalog = Catalog(experiments={name: entries[name] for name in names if name in entries})
    return catalog.attach(table[table["experiment"].isin(names)].reset_index(drop=True))


def _read_records(results: Path, indexes: Sequence[ExperimentIndex]) -> pd.DataFrame:
    axes = list(dict.fromkeys(axis for index in indexes for arm in index.arms for axis in arm.axes))
    taken = {*_TYPES, *map(axis_column, axes)}
    entries, frames = {}, []
    owners: list[tuple[str, ArmIndex, RunEntry]] = []
    for index in indexes:
        runs = [(arm, run) for arm in index.arms for run in _read_arm(results, arm)]
        entries[index.name] = ExperimentEntry(index=index, runs=tuple(run.entry for _, run in runs))
        for arm, run in runs:
            if len(run.metrics):
                owners.append((index.name, arm, run.entry))
                frames.append(run.metrics)

    metrics = pd.concat(frames) if frames else pd.DataFrame()
    order = [*(name for name in LABELS if name in metrics), *sorted(set(metrics) - set(LABELS))]
    metrics = metrics[order].rename(columns={name: f"metric.{name}" for name in taken})
    per_run = pd.DataFrame(
        {
            "experiment": [name for name, _, _ in owners],
            "arm": [arm.name for _, arm, _ in owners],
            "seed": [entry.seed for _, _, entry in owners],
            **{axis_column(axis): _levels([arm.axes.get(axis) for _, arm, _ in owners]) for axis in axes},
            "status": [entry.status for _, _, entry in owners],
            "stale": [entry.stale for _, _, entry in owners],
        }
    )
    keys = per_run.loc[per_run.index.repeat([len(frame) for frame in frames])].reset_index(drop=True)
    keys.insert(KEYS.index("step"), "step", metrics.index)
    table = pd.concat([keys.astype(_TYPES), metrics.reset_index(drop=True)], axis=1)
    return Catalog(experiments=entries).attach(table)


def _levels(levels: Sequence[Level | None]) -> pd.Series:
    """A Parquet column has one type, so an axis whose levels are of several kinds becomes text."""
    kinds = {type(level) for level in levels if level is not None}
    if kinds <= {int, float}:
        return pd.Series(levels, dtype="float64")
    if kinds == {bool}:
        return pd.Series(levels, dtype="boolean")
    return pd.Series([None if level is None else str(level) for level in levels], dtype="string")


def _read_arm(results: Path, arm: ArmIndex) -> list[_Run]:
    runs = [_read_run(RunFolder.of(results, arm.runs[seed]), arm.name, seed) for seed in sorted(arm.runs)]
    finished = [run.metrics for run in runs if run.entry.status == "finished"]
    for position, run in enumerate(runs):
        if run.entry.diverged_at is not None:
            scored = score_zero(run.metrics, run.entry.diverged_at, run.entry.steps or 0, finished)
            runs[position] = _Run(run.entry, scored)
    return runs


def _read_run(folder: RunFolder, arm: str, seed: int) -> _Run:
    record = folder.record()
    if record is None or record.status == "failed":
        status = "failed" if record else "unfinished"
        return _Run(RunEntry(arm=arm, seed=seed, status=status), pd.DataFrame())
    metrics = _read_metrics(folder)
    diverged_at = None
    if record.status == "diverged":
        after_last = int(max(metrics.index, default=0)) + 1
        diverged_at = after_last if record.diverged_at is None else record.diverged_at
    entry = RunEntry(
        arm=arm,
        seed=seed,
        status=record.status,
        stale=folder.state() == "stale",
        steps=record.steps,
        diverged_at=diverged_at,
        device=record.device,
    )
    return _Run(entry, metrics)


def _read_metrics(folder: RunFolder) -> pd.DataFrame:
    """Indexed by step. Where a log reports a step twice, its last value counts."""
    if packed := folder.packed():
        names = packed.header.names
        grid = np.frombuffer(packed.values, "<f8").reshape(len(names), -1)
        metrics = pd.DataFrame(grid[1:].T, pd.Index(grid[0].astype("int64")), _columns(names[1:]))
    elif rows := folder.metrics():
        metrics = pd.DataFrame(rows).set_index("step")
    else:
        return pd.DataFrame()
    return metrics if (np.diff(metrics.index) > 0).all() else metrics.groupby(level=0).last()


@lru_cache(maxsize=64)
def _columns(names: tuple[str, ...]) -> pd.Index:
    """Making an index of strings costs more than reading a run, and frames that share one are joined faster."""
    return pd.Index(names)


def score_zero(run: pd.DataFrame, first: int, last: int, siblings: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The run, indexed by step, with its scores set to 0 on steps `first` to `last`.

    A score gets its zeros on the steps at which the `siblings`, the arm's finished runs, report it, so the
    zeros weigh in a mean what the lost values would have.
    """
    last = max(first, last)
    zeros = {}
    for metric in SCORES:
        own = _reported(run, metric)
        expected = {step for sibling in siblings for step in _reported(sibling, metric)}
        if not expected and (own or (metric == "reward" and first <= 1)):
            expected = _continued(own, last, stride=1 if metric == "reward" else last)
        if steps := sorted(step for step in {*own, *expected} if first <= step <= last):
            zeros[metric] = steps
    scored = run.reindex(sorted({*run.index, first}.union(*zeros.values())))
    for metric, steps in zeros.items():
        scored.loc[steps, metric] = 0.0
    return scored


def _reported(run: pd.DataFrame, metric: str) -> list[int]:
    return list(run[metric].dropna().index) if metric in run else []


def _continued(steps: Sequence[int], last: int, stride: int) -> set[int]:
    """The steps at which a run would have gone on reporting: at its own pace, if it has shown one."""
    if len(steps) > 1:
        stride = int(np.median(np.diff(steps)))
    return {*range(steps[-1] if steps else 0, last, max(stride, 1)), last}
