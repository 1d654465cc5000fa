"""The matrix: every arm and seed of the requested experiments, as runs in one scale's folder."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean

from nvfp4_rl.runs.fingerprints import Fingerprinter, Fingerprints, agree
from nvfp4_rl.runs.index import ArmIndex, ExperimentIndex
from nvfp4_rl.runs.record import CURRENT, RunFolder
from nvfp4_rl.runs.request import Request, available_cores
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.experiment import Arm, Experiment, load_experiment, runs_unnamed
from nvfp4_rl.spec.locations import find_experiment, listed_experiments
from nvfp4_rl.spec.model import with_outliers
from nvfp4_rl.spec.run import Run, digest_of
from nvfp4_rl.spec.scale import Scale, load_scale
from nvfp4_rl.spec.section import Place
from nvfp4_rl.spec.sources import LogFile
from nvfp4_rl.spec.tasks import Paths, task_text, with_data

MAX_RUNS = 10_000  # of one experiment
_LONG_SECONDS = 600  # work that repays the start-up of one more worker


@dataclass(frozen=True)
class Entry:
    """One seed of one arm. It is a `run` to train, or a `log` to read. place: the arm's."""

    experiment: str
    arm: str
    place: Place
    seed: int
    folder: RunFolder
    run: Run | None = None
    log: LogFile | None = None
    fingerprints: Fingerprints = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return self.folder.path.name

    def is_unverified(self) -> bool:
        """Whether its result does not say what it was trained with, besides what its digest covers."""
        record = self.folder.record() if self.fingerprints else None
        if record is None or record.status == "failed":
            return False
        kept = record.fingerprints or {}
        return any(value and not kept.get(name) for name, value in self.fingerprints.items())

    def __str__(self) -> str:
        return f"{self.experiment}/{self.arm}, seed {self.seed}"


class Matrix:
    """online: a hub dataset's commit is asked of the hub, and not only of the cache. checked: see `load_experiment`."""

    def __init__(self, request: Request, online: bool = False, checked: bool = True) -> None:
        self.request, self.folder, self.scale = request, request.folder, _scale(request)
        self.files = {path.stem: path for path in _paths(request, self.scale)}
        self.experiments = {
            name: load_experiment(path, self.scale, checked) for name, path in self.files.items()
        }
        self._fingerprinter = Fingerprinter(request.fingerprints, online)
        self._owners: dict[str, Fingerprints] = {}
        self.entries = {name: self._entries(experiment) for name, experiment in self.experiments.items()}
        self.request = request.model_copy(update={"fingerprints": self._fingerprinter.taken})

    def only(self, names: Iterable[str]) -> "Matrix":
        part = copy(self)
        part.experiments = {name: self.experiments[name] for name in names}
        part.entries = {name: self.entries[name] for name in part.experiments}
        return part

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
            digest = digest_of({"log": log.sha256} | ({"columns": log.columns} if log.columns else {}))
            folder = RunFolder.of(self.folder, digest)
            return Entry(experiment.name, arm.name, arm.place, seed, folder, log=log)
        model = arm.model or self.scale.model
        if isinstance(arm.settings.task, Paths):
            with arm.place.blame():
                model.require_graph(arm.settings.task)
        machine = self.scale.machine
        run = Run(model, machine.device, arm.recipe, arm.settings, seed, machine.same_batch and not arm.model)
        fingerprints = self._fingerprinter.of(run)
        folder = self._folder_of(run, fingerprints)
        return Entry(experiment.name, arm.name, arm.place, seed, folder, run=run, fingerprints=fingerprints)

    def _folder_of(self, run: Run, fingerprints: Fingerprints) -> RunFolder:
        """That of its digest, unless it belongs to a run with other fingerprints, whose result is then kept."""
        digests = run.digest, digest_of({"run": run.digest, "fingerprints": fingerprints})
        folder, apart = (RunFolder.of(self.folder, digest, run.settings) for digest in digests)
        if apart.path.exists():
            return apart
        owner = self._owners.setdefault(run.digest, folder.fingerprints() or fingerprints)
        return folder if agree(owner, fingerprints) else apart

    def runs(self) -> list[Entry]:
        """The distinct runs. A shared run goes by its first name."""
        distinct: dict[str, Entry] = {}
        for entries in self.entries.values():
            for entry in entries:
                if entry.run:
                    distinct.setdefault(entry.digest, entry)
        return list(distinct.values())

    def pending(self) -> list[Entry]:
        """The runs that have no record, or that failed. Modification times play no part."""
        runs = [entry for entry in self.runs() if self.request.only in (None, entry.digest)]
        if self.request.rerun_stale:
            return [entry for entry in runs if entry.folder.state() not in CURRENT or entry.is_unverified()]
        return [entry for entry in runs if entry.folder.state() not in (*CURRENT, "stale")]

    @property
    def workers(self) -> int:
        return min(self.scale.machine.workers, self.request.cores)

    @property
    def slots(self) -> int:
        """How many jobs to run at once: the cores, or one more if a long run would be left to train alone at the end.

        Only where all of the machine's cores were asked for, since the jobs would otherwise spread to the others.
        """
        cores, machine = self.request.cores, self.scale.machine
        shares = 1 < cores == available_cores() and machine.device == "cpu" and not self.request.slurm
        left_over = len(self.pending()) == cores + 1 <= machine.workers
        return cores + (shares and left_over and (self.seconds_left() or math.inf) > _LONG_SECONDS)

    @property
    def threads(self) -> int:
        """Of each worker. It does not depend on how many there are, because sums depend on it."""
        return self.request.cores if self.scale.machine.workers == 1 else 1

    def timed_pace(self) -> float | None:
        """The seconds a step of the runs that this matrix has finished."""
        records = [record for entry in self.runs() if (record := entry.folder.record())]
        timed = [each.seconds / each.steps for each in records if each.seconds and each.status == "finished"]
        return mean(timed) if timed else None

    def seconds_left(self) -> float | None:
        """At the timed pace, or else at the scale's guess."""
        pace = self.timed_pace() or self.scale.machine.seconds_per_step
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
        models = " and ".join(dict.fromkeys((arm.model or self.scale.model).description for arm in trained))
        return ExperimentIndex(
            name=name,
            question=experiment.question,
            scale=self.scale.name,
            model=with_outliers(models, outliers.pop() if len(outliers) == 1 else 1)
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


def _scale(request: Request) -> Scale:
    scale = load_scale(request.scale)
    if request.data:
        settings, for_any_model = (
            each.model_copy(update={"task": with_data(each.task, request.data)})
            for each in (scale.settings, scale.for_any_model)
        )
        scale = replace(scale, settings=settings, for_any_model=for_any_model)
    if request.device not in (None, scale.machine.device):  # the scale's guess of the time was for its own
        machine = scale.machine.model_copy(update={"device": request.device, "seconds_per_step": None})
        scale = replace(scale, machine=machine)
    return scale


def _paths(request: Request, scale: Scale) -> list[Path]:
    paths = [find_experiment(reference) for reference in request.experiments]
    if request.all or not paths:
        paths += [path for path in listed_experiments(request.all) if runs_unnamed(path, scale, request.all)]
    if not paths:
        raise InputError("no file in experiments/ runs by default; name one, or pass --all")
    by_name: dict[str, Path] = {}
    for path in paths:
        if not by_name.setdefault(path.stem, path).samefile(path):
            raise InputError(
                f"{by_name[path.stem]} and {path} have the same name, and would share one figure"
            )
    return list(by_name.values())
