"""`figures`."""

from pathlib import Path

from tyro.conf import Suppress

from nvfp4_rl.cli.exits import FAILED
from nvfp4_rl.cli.hooks import print_outcome
from nvfp4_rl.cli.run import Experiments
from nvfp4_rl.runs.index import indexed_names, read_index
from nvfp4_rl.runs.publish import STUDY_SCALES
from nvfp4_rl.runs.request import Request
from nvfp4_rl.runs.workflow import OWN_SNAKEFILE, run_workflow
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.locations import PUBLISHED, name_of


def figures(
    experiments: Experiments = (),
    scale: str = "laptop",
    results: Path = Path("results"),
    style: str = "wide",
    out: Path | None = None,
    against: str | None = None,
    snakemake: Suppress[tuple[str, ...]] = (),
) -> int:
    """Redraw figures, tables and the results page from stored results. It never trains.

    Example: nvfp4-rl figures backward --style column --out paper

    With no results of your own, it draws the published ones. It uses ./Snakefile if there is one, and passes
    whatever follows -- to Snakemake.

    Args:
        experiments: With none, all that are stored, and the probes.
        scale: Whose results to draw.
        results: They are read from RESULTS/SCALE.
        style: wide, column, or a matplotlib style's name or file.
        out: Write here instead of beside the results.
        against: Overlay other results and compare their verdicts: a folder, `published` or `published/SCALE`.
    """
    from nvfp4_rl.cli.redraw import redraw
    from nvfp4_rl.report.style import check_style

    check_style(style)
    scale = name_of(scale)
    if not indexed_names(results / scale):
        if results != Path("results") and not results.is_dir():
            raise InputError(f"{results}: no such folder")
        if indexed_names(results) or not indexed_names(PUBLISHED / scale):
            raise no_results(results, scale)
        print(f"There are no results in {results / scale} yet, so these are the published ones.", flush=True)
        for name in _scales_in(PUBLISHED):
            if name != scale:
                print(f"For those at the {name} scale, add --scale {name}.", flush=True)
        results, out = PUBLISHED, out or results / "from-published" / scale
    other = _other_results(against, scale) if against else None
    names = [index.name for index in read_index(results / scale, [name_of(name) for name in experiments])]
    request = Request.of(
        locals() | {"experiments": names, "all": not experiments, "against": other, "train": False}
    )
    if not (run_workflow(request, snakemake) if snakemake or OWN_SNAKEFILE.is_file() else redraw(request)):
        return FAILED
    print_outcome(request, names)
    return 0


def _other_results(against: str, scale: str) -> Path:
    """One scale's folder; or from a folder of several, this scale's, or the only one, or the largest published."""
    root = PUBLISHED if against == "published" else Path(against)
    if root.parent == Path("published") and not root.exists():
        if not indexed_names(PUBLISHED / root.name):
            raise no_results(PUBLISHED, root.name)
        return PUBLISHED / root.name
    stored = _scales_in(root)
    if against == "published":
        stored = [name for name in STUDY_SCALES if name in stored][-1:]
    for folder in (root, root / scale, *([root / stored[0]] if len(stored) == 1 else [])):
        if indexed_names(folder):
            return folder
    raise no_results(root, scale)


def _scales_in(root: Path) -> list[str]:
    return sorted(folder.name for folder in root.glob("*") if indexed_names(folder))


def no_results(root: Path, scale: str) -> InputError:
    if indexed_names(root):
        return InputError(f"{root} is one scale's folder; pass --results {root.parent} --scale {root.name}")
    stored = _scales_in(root)
    hint = f"there are results for: {', '.join(stored)}" if stored else "`nvfp4-rl run` makes them"
    return InputError(f"there are no results in {root / scale}; {hint}")
