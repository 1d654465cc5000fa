"""Copy experiments from one scale's folder to another, with each run's metrics packed. The source is only read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvfp4_rl.runs.index import ExperimentIndex, indexed_names, read_index, write_index
from nvfp4_rl.runs.record import CURRENT, RunFolder
from nvfp4_rl.spec.errors import InputError

# From the smallest. Where several are published, the largest speaks for the study.
STUDY_SCALES = ("laptop", "gpu", "cluster")


@dataclass(frozen=True)
class Publication:
    """states: of the experiments' runs, as the copy has them. unused: its run folders that no index names."""

    experiments: int
    states: Counter[str]
    unused: list[Path]


def publish_results(source: Path, target: Path, names: Sequence[str], bits: int) -> Publication:
    """The indexes go last, so that none names a run that is still to be copied."""
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{source} cannot be published into itself; name another folder with --out")
    indexes = read_index(source, names)
    for index in indexes:
        _require_no_loss(index, source, target)
    states: Counter[str] = Counter()
    for digest in _digests(indexes):
        run, copy = RunFolder.of(source, digest), RunFolder.of(target, digest)
        if _should_replace(run, copy, bits):
            run.pack_into(copy, bits)
        states["damaged" if run.is_damaged() and copy.state() not in CURRENT else copy.state()] += 1
    for index in indexes:
        write_index(target, index)
    used = set(_digests(read_index(target)))
    unused = [path for path in sorted(target.glob("runs/*/")) if path.name not in used]
    return Publication(len(indexes), states, unused)


def _require_no_loss(index: ExperimentIndex, source: Path, target: Path) -> None:
    """After `--seeds 1`, say, an experiment's index names fewer runs than the one that is published."""

    def results(index: ExperimentIndex, *folders: Path) -> int:
        return sum(
            any(RunFolder.of(at, run).state() in CURRENT for at in folders) for run in _digests([index])
        )

    if index.name in indexed_names(target):
        (published,) = read_index(target, [index.name])
        ours, theirs = results(index, source, target), results(published, target)
        if ours < theirs:
            raise InputError(
                f"{index.name} has {ours} results in {source}, and {theirs} in {target}; nothing was written. "
                f"To replace it all the same, delete {target / 'index' / index.name}.json"
            )


def _should_replace(run: RunFolder, copy: RunFolder, bits: int) -> bool:
    """A result never gives way to a lesser one: failed, stale, or with fewer digits."""
    ours, theirs = run.state(), copy.state()
    if theirs == "running" or run.record() is None or run.is_damaged():
        return False
    if theirs in CURRENT and (held := copy.bits()):
        return ours in CURRENT and not copy.metrics_file.exists() and min(bits, run.bits()) >= held
    return theirs != "stale" or ours != "failed"


def _digests(indexes: Iterable[ExperimentIndex]) -> list[str]:
    return sorted({digest for index in indexes for arm in index.arms for digest in arm.runs.values()})
