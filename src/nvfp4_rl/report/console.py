"""Results in the terminal. Whatever a user wrote is printed as `Text`, never as markup."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nvfp4_rl.analysis.comparison import ClaimComparison, compare, load_second_set
from nvfp4_rl.analysis.experiment import ExperimentResults, experiment_names, select
from nvfp4_rl.analysis.metrics import SAME_BATCH
from nvfp4_rl.analysis.reduce import Measure, arm_values
from nvfp4_rl.analysis.summary import BEFORE_TRAINING, standard_measure
from nvfp4_rl.analysis.table import load_results
from nvfp4_rl.analysis.verdicts import Judgement
from nvfp4_rl.report.scene import caveats, mishaps, setting
from nvfp4_rl.report.stability import margin_tables
from nvfp4_rl.report.text import UNKNOWN, counted, effect_text, number_text, one_line
from nvfp4_rl.report.verdicts import Finding, answer, findings
from nvfp4_rl.runs.index import read_index
from nvfp4_rl.runs.publish import study_folder

_WIDEST = 100
_VERDICT_STYLES = {"supported": "bold green", "contradicted": "bold red", "inconclusive": "yellow"}
_KEY = (
    "Reward, gradient norm and gap are means over steps and seeds, and spikes are per run. Held-out is "
    "pass@1 in BF16 before and after training. Effects are paired by seed, with 95% intervals; x is a ratio."
)


def print_results(results: Path, experiments: Sequence[str], against: Path | None = None) -> None:
    """Print the named experiments, or all: each arm's numbers, the verdicts and the comparison; then the answers."""
    table = load_results(results, experiments)
    second_set = load_second_set(against, experiment_names(table))
    selected = [select(table, name) for name in experiment_names(table)]
    parts: list[RenderableType] = []
    found = {each: findings(each) if each.arms else [] for each in selected}
    for each in selected:
        parts += _experiment(each, found[each])
        if against is not None:
            parts += _comparison(each, second_set.get(each.index.name))
    if any(each.arms for each in selected):
        parts += ["", plain_text(_KEY, "dim"), *_answers(found), ""]

    console = Console(markup=False, highlight=False, emoji=False)
    options = console.options.update(width=min(console.width, _WIDEST))
    for part in parts:
        for line in console.render_lines(part, options, pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            # A stream that cannot encode a user's letters gets question marks, and not a traceback.
            text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
            console.print(text, soft_wrap=True)


def plain_text(words: str, style: str = "") -> Text:
    return Text(one_line(words), style, overflow="fold")


def plain_table(*headers: str, numbers: bool = False, spaced: bool = False) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, show_lines=spaced
    )
    for position, header in enumerate(headers):
        right = numbers and position > 0
        table.add_column(
            plain_text(header), justify="right" if right else "left", overflow="fold", no_wrap=right
        )
    return table


def _experiment(results: ExperimentResults, found: Sequence[Finding]) -> Iterator[RenderableType]:
    yield ""
    yield Text.assemble(
        plain_text(f"{results.index.name}:", "bold cyan"), " ", plain_text(results.index.question, "bold")
    )
    yield plain_text(setting(results), "dim")
    if warnings := caveats(results):
        yield plain_text(" ".join(warnings), "yellow")
    if not results.arms:
        yield plain_text("No finished runs.")
        return
    yield from ("", _arms(results))
    for header, *rows in margin_tables(results):
        table = plain_table(*header, numbers=True)
        for row in rows:
            table.add_row(*map(plain_text, row))
        yield from ("", table)
    if found:
        yield from ("", _claims(found))


def _arms(results: ExperimentResults) -> Table:
    table = plain_table("arm", "reward", "held-out", "grad norm", "spikes", "gap", numbers=True)
    most = max(len(results.results_of(arm.name)) for arm in results.arms)
    for arm in results.index.arms:
        runs, notes = results.results_of(arm.name), mishaps(results, arm.name)
        notes += [counted(len(runs), "seed")] if len(runs) < most else []
        name = plain_text(arm.label)
        if notes:
            name.append(f" ({', '.join(notes)})", "yellow")
        measures = [
            Measure("reward"),
            Measure("eval_bf16", "last", BEFORE_TRAINING),
            standard_measure("eval_bf16"),
            Measure("grad_norm"),
            Measure("grad_norm", "spikes"),
            Measure("logprob_gap"),
        ]
        reward, before, after, norm, spikes, gap = (
            float(arm_values(results, arm.name, measure).values.mean()) for measure in measures
        )
        scores = [UNKNOWN if math.isnan(score) else f"{score:.3f}" for score in (reward, before, after)]
        held_out = UNKNOWN if scores[1:] == [UNKNOWN] * 2 else f"{scores[1]} -> {scores[2]}"
        count = UNKNOWN if math.isnan(spikes) else f"{round(spikes, 2):g}"
        table.add_row(name, scores[0], held_out, number_text(norm), count, number_text(gap))
    return table


def _claims(found: Sequence[Finding]) -> Table:
    table = plain_table("verdict", "claim", spaced=True)
    table.columns[0].no_wrap = True
    for each in found:
        outcome = [Text(effect_text(each.judged.effect))] if each.change else []
        outcome += [plain_text("; ".join(each.notes), "dim")] if each.notes else []
        lines = [plain_text(each.says), plain_text(each.contrast, "dim"), Text("  ").join(outcome)]
        table.add_row(_verdict(each.judged), Text("\n", overflow="fold").join(lines))
    return table


def _answers(experiments: Mapping[ExperimentResults, Sequence[Finding]]) -> Iterator[RenderableType]:
    """Each question with the claims that answer it, or with all its claims if it marks none."""
    if any(experiments.values()):
        yield from ("", plain_text("In short", "bold cyan"))
    models = {results.index.model for results, found in experiments.items() if found and results.index.task}
    if len(models) == 1 and not any(run.device == "external" for each in experiments for run in each.runs):
        yield plain_text(f"These answers hold for {models.pop()}. Another model may give others.", "dim")
    published = _published([results for results, found in experiments.items() if answer(found)])
    for results, found in experiments.items():
        if found:
            yield from ("", *_answer(results.index.question, found))
        if theirs := published.get(results.index.name):
            where = f"Published, at the {theirs.index.scale} scale:"
            yield Padding.indent(_labelled(where, answer(findings(theirs))), 2)


def _answer(question: str, found: Sequence[Finding]) -> Iterator[RenderableType]:
    """What one batch shows of the mechanism comes first, since a few short runs can decide that."""
    deciding = [each for each in found if each.judged.claim.answers] or found
    mechanism = [each for each in found if each.judged.claim.metric in SAME_BATCH and each not in deciding]
    if mechanism:
        yield plain_text(question)
        yield from (Padding.indent(_labelled("On the same batch:", each.sentence), 2) for each in mechanism)
        yield Padding.indent(_labelled("In training:", answer(found)), 2)
    else:
        yield _labelled(question, answer(found))
    yield from (Padding.indent(plain_text(each.sentence), 4 if mechanism else 2) for each in deciding)


def _labelled(label: str, words: str) -> Text:
    return Text(" ").join([plain_text(label), plain_text(words, "bold")])


def _published(experiments: Sequence[ExperimentResults]) -> dict[str, ExperimentResults]:
    """Our study's runs of those experiments, where it asked the same question at another scale."""
    asked = {(each.index.name, each.index.question): each.index.scale for each in experiments}
    indexes = read_index(folder := study_folder([name for name, _ in asked])) if asked else []
    names = [each.name for each in indexes if asked.get((each.name, each.question), each.scale) != each.scale]
    return load_second_set(folder, names) if names else {}


def _verdict(judged: Judgement) -> Text:
    verdict = Text.assemble((judged.verdict, _VERDICT_STYLES.get(judged.verdict, "")))
    return verdict.append("\n(exploratory)", "dim") if judged.exploratory else verdict


def _comparison(first: ExperimentResults, second: ExperimentResults | None) -> Iterator[RenderableType]:
    yield ""
    if second is None:
        yield plain_text("The second set of results does not have this experiment.", "yellow")
        return
    yield plain_text("Against a second set of results", "bold")
    yield plain_text(setting(second), "dim")
    if not (pairs := compare(first, second)):
        yield plain_text("The experiment makes no claim to compare.", "dim")
        return
    if not pairs[0].same_scale:
        yield plain_text("The scales differ, so only signs and verdicts are compared.", "dim")
    table = plain_table("claim", "these results", "second set", "agree", spaced=True)
    for column in table.columns[1:]:
        column.no_wrap = True
    for pair in pairs:
        sides = (_side(judged, pair.same_scale) for judged in (pair.first, pair.second))
        table.add_row(plain_text(pair.claim.says), *sides, _agreement(pair))
    yield from ("", table)


def _side(judged: Judgement | None, sizes: bool) -> Text:
    if judged is None:
        return plain_text("not claimed", "dim")
    effect = effect_text(judged.effect) if sizes else judged.effect.sign or UNKNOWN
    return Text.assemble(_verdict(judged), "\n", effect)


def _agreement(pair: ClaimComparison) -> Text:
    if pair.same_verdict is None:
        return plain_text(UNKNOWN)
    if pair.same_verdict:
        return plain_text("yes", "green")
    return plain_text("in sign", "yellow") if pair.same_sign else plain_text("no", "bold red")
