"""Published results: copying a scale's folder with its metrics packed, and finding the results that a user names."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvfp4_rl.runs.index import (
    ExperimentIndex,
    digests_of,
    index_file,
    indexed_names,
    read_index,
    write_index,
)
from nvfp4_rl.runs.record import CURRENT, RunFolder
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.locations import PUBLISHED

# From the smallest. Where several are published, the largest speaks for the study.
STUDY_SCALES = ("laptop", "gpu", "study", "cluster")


@dataclass(frozen=True)
class Publication:
    """states: of the experiments' runs, as the copy has them. unused: its run folders that no index names."""

    experiments: int
    states: Counter[str]
    unused: list[Path]


def publish_results(source: Path, target: Path, names: Sequence[str], bits: int) -> Publication:
    """The source is only read. The indexes go last, so that none names a run that is still to be copied."""
    if not indexed_names(source):
        raise no_results(source.parent, source.name)
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{source} cannot be published into itself; name another folder with --out")
    indexes = read_index(source, names)
    for index in indexes:
        _require_no_loss(index, source, target)
    states: Counter[str] = Counter()
    for digest in digests_of(indexes):
        run, copy = RunFolder.of(source, digest), RunFolder.of(target, digest)
        if _should_replace(run, copy, bits):
            run.pack_into(copy, bits)
        states["damaged" if run.is_damaged() and copy.state() not in CURRENT else copy.state()] += 1
    for index in indexes:
        write_index(target, index)
    used = set(digests_of(read_index(target)))
    unused = [path for path in sorted(target.glob("runs/*/")) if path.name not in used]
    return Publication(len(indexes), states, unused)


def _require_no_loss(index: ExperimentIndex, source: Path, target: Path) -> None:
    """After `--seeds 1`, say, an experiment's index names fewer runs than the one that is published."""

    def results(index: ExperimentIndex, *folders: Path) -> int:
        return sum(
            any(RunFolder.of(at, run).state() in CURRENT for at in folders) for run in digests_of([index])
        )

    if index.name in indexed_names(target):
        (published,) = read_index(target, [index.name])
        ours, theirs = results(index, source, target), results(published, target)
        if ours < theirs:
            raise InputError(
                f"{index.name} has {ours} results in {source}, and {theirs} in {target}; nothing was written. "
                f"To replace it all the same, delete {index_file(target, index.name)}"
            )


def _should_replace(run: RunFolder, copy: RunFolder, bits: int) -> bool:
    """A result never gives way to a lesser one: failed, stale, or with fewer digits."""
    ours, theirs = run.state(), copy.state()
    if theirs == "running" or run.record() is None or run.is_damaged():
        return False
    if theirs in CURRENT and (held := copy.bits()):
        return ours in CURRENT and not copy.metrics_file.exists() and min(bits, run.bits()) >= held
    return theirs != "stale" or ours != "failed"


def needs_published(results: Path, scale: str) -> bool:
    """Whether ours must stand in, because the user has no results at this scale yet."""
    if indexed_names(results / scale):
        return False
    if results != Path("results") and not results.is_dir():
        raise InputError(f"{results}: no such folder")
    if indexed_names(results) or not indexed_names(PUBLISHED / scale):
        raise no_results(results, scale)
    return True


def other_results(against: str, scale: str, experiments: Collection[str] = ()) -> Path:
    """One scale's folder; or from a folder of several, this scale's, or the only one, or our `study_folder`."""
    root = PUBLISHED if against == "published" else Path(against)
    if root.parent == Path("published") and not root.exists():
        if not indexed_names(PUBLISHED / root.name):
            raise no_results(PUBLISHED, root.name)
        return PUBLISHED / root.name
    stored = [study_folder(experiments).name] if against == "published" else scales_in(root)
    for folder in (root, root / scale, *([root / stored[0]] if len(stored) == 1 else [])):
        if indexed_names(folder):
            return folder
    raise no_results(root, scale)


def study_folder(experiments: Collection[str]) -> Path:
    """Of the published scales above the laptop's, the one that has most of these, and among equals the largest."""
    smallest, *larger = (PUBLISHED / scale for scale in STUDY_SCALES)
    held = {folder: names for folder in reversed(larger) if (names := set(indexed_names(folder)))}
    return max(held, key=lambda folder: len(held[folder].intersection(experiments)), default=smallest)


def scales_in(root: Path) -> list[str]:
    return sorted(folder.name for folder in root.glob("*") if indexed_names(folder))


def no_results(root: Path, scale: str) -> InputError:
    if indexed_names(root):
        return InputError(f"{root} is one scale's folder; pass --results {root.parent} --scale {root.name}")
    stored = scales_in(root)
    hint = f"there are results for: {', '.join(stored)}" if stored else "`nvfp4-rl run` makes them"
    return InputError(f"there are no results in {root / scale}; {hint}")
