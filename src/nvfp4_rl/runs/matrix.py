"""The matrix: every arm and seed of the requested experiments, as runs in one scale's folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from nvfp4_rl.runs.index import ArmIndex, ExperimentIndex
from nvfp4_rl.runs.record import CURRENT, RunFolder
from nvfp4_rl.runs.request import Request
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.experiment import Arm, Experiment, load_experiment, runs_by_default
from nvfp4_rl.spec.locations import default_experiments, find_experiment
from nvfp4_rl.spec.model import with_outliers
from nvfp4_rl.spec.run import Run, digest_of
from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.spec.sources import File
from nvfp4_rl.spec.task_yaml import task_text, with_data
from nvfp4_rl.spec.tasks import Paths

MAX_RUNS = 10_000  # of one experiment


@dataclass(frozen=True)
class Entry:
    """One seed of one arm. It is a `run` to train, or a `log` to read."""

    experiment: str
    arm: str
    seed: int
    folder: RunFolder
    run: Run | None = None
    log: File | None = None

    @property
    def digest(self) -> str:
        return self.folder.path.name

    def __str__(self) -> str:
        return f"{self.experiment}/{self.arm}, seed {self.seed}"


class Matrix:
    def __init__(self, request: Request) -> None:
        self.request, self.folder = request, request.folder
        self.scale = scale = load_scale(request.scale)
        if request.data:
            settings = scale.settings.model_copy(
                update={"task": with_data(scale.settings.task, request.data)}
            )
            self.scale = replace(scale, settings=settings)
        self.experiments = {path.stem: load_experiment(path, self.scale) for path in _paths(request)}
        self.entries = {name: self._entries(experiment) for name, experiment in self.experiments.items()}

    def _entries(self, experiment: Experiment) -> list[Entry]:
        """Seed by seed, so that a matrix that is cut short still has whole pairs."""
        seeds = self.request.seeds or experiment.seeds
        if (count := seeds * len(experiment.arms)) > MAX_RUNS:
            raise experiment.baseline.place.error(
                f"the experiment makes {count:,} runs; the limit is {MAX_RUNS:,}"
            )
        entries = [
            self._entry(experiment, arm, seed)
            for arm in experiment.arms
            for seed in range(experiment.first_seed, experiment.first_seed + (len(arm.logs) or seeds))
        ]
        return sorted(entries, key=lambda entry: entry.seed)

    def _entry(self, experiment: Experiment, arm: Arm, seed: int) -> Entry:
        if arm.logs:
            log = arm.logs[seed - experiment.first_seed]
            folder = RunFolder.of(self.folder, digest_of({"log": log.sha256}))
            return Entry(experiment.name, arm.name, seed, folder, log=log)
        model = self.scale.model
        if isinstance(arm.settings.task, Paths):
            with arm.place.blame():
                model.require_graph(arm.settings.task)
        run = Run(model, self.scale.machine.device, arm.recipe, arm.settings, seed)
        return Entry(experiment.name, arm.name, seed, RunFolder.of(self.folder, run.digest), run=run)

    def runs(self, names: list[str] | None = None) -> list[Entry]:
        """The distinct runs of the named experiments, or of all. A shared run goes by its first name."""
        distinct: dict[str, Entry] = {}
        for name in names or self.entries:
            for entry in self.entries[name]:
                if entry.run:
                    distinct.setdefault(entry.digest, entry)
        return list(distinct.values())

    def pending(self, names: list[str] | None = None) -> list[Entry]:
        """The runs that have no record, or that failed. Modification times play no part."""
        done = CURRENT if self.request.rerun_stale else (*CURRENT, "stale")
        return [entry for entry in self.runs(names) if entry.folder.state() not in done]

    @property
    def workers(self) -> int:
        return min(self.scale.machine.workers, self.request.cores)

    @property
    def threads(self) -> int:
        """Of each worker. It does not depend on how many there are, because sums depend on it."""
        return self.request.cores if self.scale.machine.workers == 1 else 1

    def seconds_left(self) -> float | None:
        """From the runs that this matrix has finished, or else from the scale's guess."""
        records = [record for entry in self.runs() if (record := entry.folder.record())]
        timed = [
            record.seconds / record.steps
            for record in records
            if record.seconds and record.status == "finished"
        ]
        pace = mean(timed) if timed else self.scale.machine.seconds_per_step
        steps = [entry.run.settings.steps for entry in self.pending() if entry.run]
        if not steps:
            return 0.0
        return None if pace is None else pace * sum(steps) / min(self.workers, len(steps))

    def index(self, name: str) -> ExperimentIndex:
        experiment = self.experiments[name]
        runs: dict[str, dict[int, str]] = {arm.name: {} for arm in experiment.arms}
        for entry in self.entries[name]:
            runs[entry.arm][entry.seed] = entry.digest
        trained = [arm for arm in experiment.arms if not arm.logs]
        outliers = {arm.settings.outliers for arm in trained}  # where they differ, the arms' names say so
        return ExperimentIndex(
            name=name,
            question=experiment.question,
            scale=self.scale.name,
            model=with_outliers(self.scale.model.description, outliers.pop() if len(outliers) == 1 else 1)
            if trained
            else "an outside model",
            task=" and ".join(dict.fromkeys(task_text(arm.settings.task) for arm in trained))
            or "imported logs",
            planned_seeds=experiment.seeds if trained else len(experiment.baseline.logs),
            baseline=experiment.baseline.name,
            arms=tuple(
                ArmIndex(name=a.name, label=a.label, axes=dict(a.axes), runs=runs[a.name])
                for a in experiment.arms
            ),
            claims=experiment.claims,
            figures=experiment.figures,
        )


def _paths(request: Request) -> list[Path]:
    paths = [find_experiment(reference) for reference in request.experiments]
    if request.all or not paths:
        paths += [path for path in default_experiments().values() if request.all or runs_by_default(path)]
    if not paths:
        raise InputError("every file in experiments/ is marked `default: false`; name one, or pass --all")
    by_name: dict[str, Path] = {}
    for path in paths:
        if not by_name.setdefault(path.stem, path).samefile(path):
            raise InputError(
                f"{by_name[path.stem]} and {path} have the same name, and would share one figure"
            )
    return list(by_name.values())
