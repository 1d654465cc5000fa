"""Copy experiments from one scale's folder to another, with each run's metrics packed. The source is only read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvfp4_rl.runs.index import ExperimentIndex, read_index, write_index
from nvfp4_rl.runs.record import RunFolder
from nvfp4_rl.spec.errors import InputError

# From the smallest. Where several are published, the largest speaks for the study.
STUDY_SCALES = ("laptop", "gpu", "cluster")
_CURRENT = ("finished", "diverged")


@dataclass(frozen=True)
class Publication:
    """states: of the experiments' runs, as the copy has them. unused: its run folders that no index names."""

    experiments: int
    states: Counter[str]
    unused: list[Path]


def publish_results(source: Path, target: Path, names: Sequence[str], bits: int) -> Publication:
    """The indexes go last, so that none names a run that is still to be copied."""
    if source.resolve() == target.resolve():
        raise InputError(f"{source} cannot be published into itself; name another folder with --out")
    indexes = read_index(source, names)
    states: Counter[str] = Counter()
    for digest in _digests(indexes):
        run, copy = RunFolder.of(source, digest), RunFolder.of(target, digest)
        if _should_replace(run, copy):
            run.pack_into(copy, bits)
        states[copy.state()] += 1
    for index in indexes:
        write_index(target, index)
    used = set(_digests(read_index(target)))
    unused = [path for path in sorted(target.glob("runs/*/")) if path.name not in used]
    return Publication(len(indexes), states, unused)


def _should_replace(run: RunFolder, copy: RunFolder) -> bool:
    """A result never gives way to a lesser one: failed, stale, or rounded where it has all its digits."""
    ours, theirs = run.state(), copy.state()
    if theirs == "running" or run.record() is None:
        return False
    if theirs in _CURRENT:
        return ours in _CURRENT and not copy.metrics_file.exists()
    return theirs != "stale" or ours != "failed"


def _digests(indexes: Iterable[ExperimentIndex]) -> list[str]:
    return sorted({digest for index in indexes for arm in index.arms for digest in arm.runs.values()})
