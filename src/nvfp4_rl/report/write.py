"""Write the tables and figures of one scale's results. The same results give the same bytes."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.text import Text

from nvfp4_rl.analysis.comparison import comparison_table, load_second_set
from nvfp4_rl.analysis.experiment import experiment_names, select
from nvfp4_rl.analysis.summary import effects_table, summary_table
from nvfp4_rl.analysis.table import TABLE_FILE, load_results, save_table
from nvfp4_rl.analysis.verdicts import claims_table
from nvfp4_rl.report.curves import CurvePanel
from nvfp4_rl.report.figures import PANELS, Panel, curves_figure, declared_panel, panel_figure
from nvfp4_rl.report.page import FORMATS, save
from nvfp4_rl.report.scene import Scene, curves_caption
from nvfp4_rl.report.style import load_style, missing_characters
from nvfp4_rl.report.text import csv_text, one_line
from nvfp4_rl.runs.files import write_text
from nvfp4_rl.spec.claims import SweepFigure
from nvfp4_rl.spec.errors import InputError

# The caption of the three panels together, beside those of the single ones.
_CAPTION = "caption.txt"
# The stems that this module gives its files. Whatever else a user's rule puts beside them is left alone.
_OUR_STEMS = re.compile(
    "|".join(
        [*PANELS, r"\w+-(mean|last|max|slope|spikes|jitter)-vs-.*", r"\w+-vs-step(-\d+)?", "collapsed-vs-.*"]
    )
)
_OUR_SUFFIXES = (*FORMATS, "csv", "txt")


def write_tables(results: Path, out: Path, against: Path | None = None) -> None:
    """Write the table, summary.csv, claims.csv, effects.csv and, given `against`, comparison.csv."""
    table = load_results(results)
    experiments = [select(table, name) for name in experiment_names(table)]
    sheets = {
        "summary.csv": summary_table(experiments),
        "claims.csv": claims_table(experiments),
        "effects.csv": effects_table(experiments),
    }
    if against is not None:
        second_set = load_second_set(against, experiment_names(table))
        sheets["comparison.csv"] = comparison_table(experiments, second_set)
    save_table(table, out / TABLE_FILE)
    for name, sheet in sheets.items():
        write_text(out / name, csv_text(sheet))
    if against is None:
        # An earlier comparison would stand beside newer verdicts as if it were theirs.
        (out / "comparison.csv").unlink(missing_ok=True)


def write_figures(
    results: Path, experiment: str, out: Path, style: str = "wide", against: Path | None = None
) -> None:
    """Write `figures/<experiment>.{svg,pdf,png}`, and each panel alone in `figures/<experiment>/`."""
    chosen = load_style(style)
    if Path(experiment).name != experiment or experiment.startswith("."):
        raise InputError(f"{experiment!r} cannot be the name of an experiment's figure")
    first = select(load_results(results, [experiment]), experiment)
    second = load_second_set(against, [experiment]).get(experiment)
    scene = Scene(first, second if second and second.arms else None)
    curves = [CurvePanel(scene, metric) for metric in PANELS]
    panels: dict[str, Panel] = {}
    if first.arms:
        panels |= {panel.metric: panel for panel in curves}
        panels |= {stem: declared_panel(scene, figure) for stem, figure in _named(first.index.figures)}

    folder = out / "figures" / experiment
    with chosen.applied(), warnings.catch_warnings():
        # One line in place of matplotlib's warning for each character and file.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for stem, panel in panels.items():
            figure = panel_figure(panel)
            for kind in FORMATS:
                save(figure, folder / f"{stem}.{kind}")
            write_text(folder / f"{stem}.csv", csv_text(panel.data()))
            write_text(folder / f"{stem}.txt", one_line(panel.caption()) + "\n")
        _remove_leftovers(folder, keep=list(panels))
        write_text(
            folder / _CAPTION, one_line(f"{first.index.question} {curves_caption(scene, PANELS)}") + "\n"
        )
        # These go last: a workflow takes them as the sign that all the rest is there.
        figure = curves_figure(curves, chosen.titled, chosen.judged)
        for kind in FORMATS:
            save(figure, folder.with_name(f"{experiment}.{kind}"))
        if missing := missing_characters(one_line(" ".join(t.get_text() for t in figure.findobj(Text)))):
            codes = ", ".join(f"U+{ord(character):04X}" for character in missing[:5])
            print(
                f"warning: {experiment}: no font of the style has {codes}{' and more' * (len(missing) > 5)}, "
                "so the figure shows boxes; name a font that does as font.family in a style file",
                flush=True,
            )


def _named(figures: Sequence[SweepFigure]) -> Iterator[tuple[str, SweepFigure]]:
    """Stems such as `logprob_gap-mean-vs-recipe_bf16_last`, which have no dot for LaTeX to trip over."""
    taken: set[str] = set()
    for figure in dict.fromkeys(figures):
        axis, metric = (re.sub(r"[^a-z0-9]+", "_", name.lower())[:80] for name in (figure.x, figure.y))
        steps = "-steps-{}-{}".format(*figure.steps) if figure.steps else ""
        stem = f"{metric}-{figure.reduce}-vs-{axis}{steps}" if figure.reduces else f"{metric}-vs-{axis}"
        if stem in taken:
            stem += f"-{len(taken) + 1}"
        taken.add(stem)
        yield stem, figure


def _remove_leftovers(folder: Path, keep: Sequence[str]) -> None:
    for path in folder.glob("*"):
        ours = _OUR_STEMS.fullmatch(path.stem) and path.suffix[1:] in _OUR_SUFFIXES and path.is_file()
        if ours and path.stem not in keep:
            path.unlink(missing_ok=True)
