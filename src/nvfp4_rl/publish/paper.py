"""From the paper's source and the published results to `claims.csv` and `paper.pdf`.

The source asks for figures by their paths:

figures/EXPERIMENT.svg            reward, gradient norm and gap
figures/EXPERIMENT/N.svg          the experiment's nth declared figure
figures/probes/NAME/FIGURE.svg    one of a probe's

Every number that it may state is one of the facts here. Typst reads them as JSON, so no text in them becomes markup.
"""

import json
import math
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typst
from matplotlib.figure import Figure

from nvfp4_rl.analysis.contrast import Estimate, difference
from nvfp4_rl.analysis.experiment import ExperimentResults
from nvfp4_rl.analysis.reduce import Measure, arm_values
from nvfp4_rl.analysis.stability import declared_stabilities
from nvfp4_rl.analysis.summary import BEFORE_TRAINING, standard_measure
from nvfp4_rl.probe.figures import probe_pages
from nvfp4_rl.probe.result import read_probe
from nvfp4_rl.publish.study import Answer, Published, answer_claims, answers_table, read_study
from nvfp4_rl.report.curves import CurvePanel
from nvfp4_rl.report.figures import PANELS, curves_figure, declared_panel, panel_figure
from nvfp4_rl.report.page import compose, save
from nvfp4_rl.report.scene import Scene
from nvfp4_rl.report.stability import range_text
from nvfp4_rl.report.style import load_style
from nvfp4_rl.report.text import csv_text, effect_text, number_text, percent_text
from nvfp4_rl.runs.files import replacing, write_text
from nvfp4_rl.spec.errors import InputError

UNTRAINED = Measure("eval_bf16", "last", BEFORE_TRAINING)
_CALL = re.compile(r"contrast\(" + r'\s*"([^"]+)",' * 4)


def write_paper(source: Path, results: Path, out: Path) -> list[Answer]:
    """The table is written first, so that it is there to read if a sentence of the paper no longer holds."""
    published = Published(results)
    answers = answer_claims(read_study(source / "claims.yaml"), published)
    write_text(out / "claims.csv", csv_text(answers_table(answers)))
    with tempfile.TemporaryDirectory() as folder:
        pdf = _typeset(source, Path(folder, "paper"), published, answers)
    with replacing(out / "paper.pdf") as scratch:
        scratch.write_bytes(pdf)
    return answers


def _typeset(source: Path, root: Path, published: Published, answers: Sequence[Answer]) -> bytes:
    shutil.copytree(source, root)
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(root.rglob("*.typ")))
    known = facts(published, answers) | {"contrasts": contrasts_in(text, published)}
    write_text(root / "facts.json", json.dumps(known))
    with load_style(str(source / "figures.mplstyle")).applied():
        for name in figures_in(text):
            save(draw(name, published), root / "figures" / f"{name}.svg")
    try:
        pdf = typst.compile(root / "paper.typ", root=root, ignore_system_fonts=True)
    except typst.TypstError as error:
        copy = rf"\S*{re.escape(root.parent.name)}/{root.name}"
        raise InputError(
            re.sub(copy, lambda _: str(source), error.diagnostic.removeprefix("error: "))
        ) from None
    assert isinstance(pdf, bytes)
    return pdf


def figures_in(source: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r'"/figures/([\w/-]+)\.svg"', source)))


def draw(name: str, published: Published) -> Figure:
    """In the current style."""
    match name.split("/"):
        case ["probes", probe, figure]:
            for page in probe_pages(read_probe(published.folder / "probes" / f"{probe}.json"), None):
                if page.name == figure:
                    return compose(page.panels, page.legend)
        case [experiment] if experiment in published.experiments:
            scene = Scene(published.experiments[experiment])
            return curves_figure([CurvePanel(scene, metric) for metric in PANELS], titled=False, judged=False)
        case [experiment, number] if experiment in published.experiments:
            results = published.experiments[experiment]
            for position, declared in enumerate(results.index.figures, 1):
                if str(position) == number:
                    return panel_figure(declared_panel(Scene(results), declared))
    raise InputError(f"the paper asks for figures/{name}.svg, which {published.folder} has no results for")


def facts(published: Published, answers: Sequence[Answer]) -> dict[str, Any]:
    experiments = published.experiments
    described = {results: _experiment(results) for results in dict.fromkeys(experiments.values())}
    runs = {
        (results.index.scale, arm.runs[run.seed]): run
        for results in described
        for arm in results.arms
        for run in results.results_of(arm.name)
    }
    return {
        "runs_at": Counter(scale for scale, _ in runs),
        "diverged": sum(run.status == "diverged" for run in runs.values()),
        "answers": {answer.claim.key: _answer(answer) for answer in answers},
        "experiments": {name: described[results] for name, results in experiments.items()},
        "files": published.files,
    }


def answer_text(answer: Answer) -> str:
    """The effect with its interval, or a benchmark's figure."""
    value = answer.effect.value
    if answer.value_unit == "%":
        return percent_text(value)
    return f"x{number_text(value)}" if answer.value_unit else effect_text(answer.effect)


def _answer(answer: Answer) -> dict[str, Any]:
    claim = answer.claim
    return {
        "says": claim.says,
        "source": ", ".join(filter(None, (claim.source, claim.basis))),
        "quoted": claim.quoted,
        "verdict": answer.verdict,
        "scale": answer.scale,
        "metric": answer.metric,
        "effect": answer_text(answer).replace("x", "\N{MULTIPLICATION SIGN}"),
        "bounds": [None if math.isnan(x) else x for x in (answer.effect.low, answer.effect.high)],
        "count": answer.count,
        "unit": answer.unit,
        "diverged": answer.diverged,
        "notes": answer.notes,
    }


def measures_of(results: ExperimentResults) -> dict[str, Measure]:
    """By the names that the paper's text gives them."""
    return {metric: standard_measure(metric) for metric in results.metrics} | {
        "eval_before": UNTRAINED,
        "served_before": Measure("eval_rollout", "last", BEFORE_TRAINING),
        "final_gap": Measure("logprob_gap", "last"),
        "largest_gap": Measure("logprob_gap_max", "max"),
        "spikes": Measure("grad_norm", "spikes"),
    }


def _experiment(results: ExperimentResults) -> dict[str, Any]:
    measures = measures_of(results)
    return {
        **results.index.model_dump(include={"scale", "model", "planned_seeds"}),
        "steps": max((run.steps or 0 for run in results.runs), default=0),
        "arms": {
            arm.name: {name: _mean(results, arm.name, measure) for name, measure in measures.items()}
            | {"seeds": len(results.results_of(arm.name)), "collapsed": len(results.collapsed(arm.name))}
            for arm in results.arms
        },
        "margins": {
            name: {
                "text": range_text(line.margin, "x").replace("x", ""),
                "side": line.side,
                "low": line.margin.low if line.margin else None,
            }
            for lines in declared_stabilities(results).values()
            for name, line in lines.items()
        },
    }


def _mean(results: ExperimentResults, arm: str, measure: Measure) -> float | None:
    mean = Estimate.of(arm_values(results, arm, measure).values).mean
    return None if math.isnan(mean) else mean


def contrasts_in(source: str, published: Published) -> dict[str, dict[str, Any]]:
    """The comparisons that the text asks for besides its claims: see `contrast` in `facts.typ`."""
    return {" ".join(call): _contrast(published, *call) for call in _CALL.findall(source)}


def _contrast(published: Published, experiment: str, arm: str, than: str, metric: str) -> dict[str, Any]:
    """reading: which side of no effect the interval lies on."""
    results = published.experiments.get(experiment)
    if (
        results is None
        or not {arm, than} <= {each.name for each in results.arms}
        or (measure := measures_of(results).get(metric)) is None
    ):
        raise InputError(
            f"the paper compares the {metric} of {arm} and {than} in {experiment}, "
            f"which {published.folder} has no results for"
        )
    found = difference(results, arm, than, measure)
    low, high = found.estimate.interval()
    reading = "higher" if low > 0 else "lower" if high < 0 else "unclear"
    return {"effect": effect_text(found.effect).replace("x", ""), "reading": reading}
