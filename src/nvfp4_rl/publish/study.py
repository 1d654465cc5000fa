"""The study: each published claim, the evidence that `paper/claims.yaml` names for it, and the answer."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from nvfp4_rl.analysis.contrast import ALPHA, Effect, holm
from nvfp4_rl.analysis.experiment import ExperimentResults, select
from nvfp4_rl.analysis.table import load_results
from nvfp4_rl.analysis.verdicts import Judgement, Verdict, judge, leaning, measure_of
from nvfp4_rl.bench.result import Report
from nvfp4_rl.probe.statistics import paired
from nvfp4_rl.runs.index import indexed_names
from nvfp4_rl.runs.publish import STUDY_SCALES, scales_in
from nvfp4_rl.spec.claims import Claim, Direction
from nvfp4_rl.spec.errors import InputError, unknown
from nvfp4_rl.spec.section import Place, Section
from nvfp4_rl.spec.value import Value
from nvfp4_rl.spec.yaml_file import read_yaml


class Trained(Value):
    """One of an experiment's claims, counted from 1."""

    experiment: str
    claim: Annotated[int, Field(ge=1)]


class Afterwards(Claim):
    """A claim that the experiment did not declare, put to its runs once they were known."""

    experiment: str


class Measured(Value):
    """Two lists in a stored JSON file, paired by position. margin: as an experiment's claim has it."""

    file: str
    metric: str
    arm: str
    is_: Direction = Field(alias="is")
    than: str
    margin: float = 0.0
    by: Literal["ratio", "difference"] = "ratio"
    unit: str = "prompts"


class Benchmarked(Value):
    """A benchmark's figure against a bound. `case` and `figure` are parts of their names."""

    file: str
    case: str
    figure: str
    is_: Literal["lower", "higher"] = Field(alias="is")
    than: float


Evidence = Trained | Afterwards | Measured | Benchmarked


@dataclass(frozen=True)
class StudyClaim:
    """key: the claim's number, and a letter if it is split. quoted: the source's own figure.

    failure: the source reports one at its own scale, which smaller runs can show and cannot refute.
    """

    key: str
    says: str
    source: str
    basis: str
    quoted: str
    failure: bool
    evidence: Evidence
    place: Place


def read_study(path: Path) -> list[StudyClaim]:
    claims = read_yaml(path).fields(["claims"]).section("claims")
    return [_claim(key, claims.section(key)) for key in claims]


def _claim(key: str, section: Section) -> StudyClaim:
    section = section.fields(["says", "source", "basis", "quoted", "failure", "evidence"])
    basis, quoted = (section.text(name) if name in section else "" for name in ("basis", "quoted"))
    evidence = section.section("evidence")
    says, source = section.text("says"), section.text("source")
    failure = section.get("failure", False)
    if not isinstance(failure, bool):
        raise section.at("failure").error("expected true or false")
    return StudyClaim(key, says, source, basis, quoted, failure, _evidence(evidence, says), evidence.place)


def _evidence(section: Section, says: str) -> Evidence:
    if "experiment" in section:
        return section.build(Trained) if "claim" in section else section.build(Afterwards, {"says": says})
    return section.build(Benchmarked) if "figure" in section else section.build(Measured)


_NAMING_KEYS = ("name", "recipe")


@dataclass(frozen=True)
class Published:
    """A folder of published results, read once: each scale's runs, the probes, the exports and the benchmarks."""

    folder: Path

    @cached_property
    def experiments(self) -> dict[str, ExperimentResults]:
        """Each at the largest of the study's scales that has it, or else at any other.

        Each is also found as `SCALE/NAME`, but for the laptop's that a larger scale repeats.
        """
        stored = scales_in(self.folder)
        found: dict[str, ExperimentResults] = {}
        for scale in dict.fromkeys((*reversed(STUDY_SCALES), *stored)):
            names = indexed_names(self.folder / scale)
            if names := [name for name in names if scale != STUDY_SCALES[0] or name not in found]:
                table = load_results(self.folder / scale, names)
                for name in names:
                    found[f"{scale}/{name}"] = results = select(table, name)
                    found.setdefault(name, results)
        return found

    @cached_property
    def files(self) -> dict[str, Any]:
        """What the other measurements stored, by paths such as `probes/granite.json`."""
        paths = sorted(self.folder.glob("*/*.json"))
        return {path.relative_to(self.folder).as_posix(): json.loads(path.read_bytes()) for path in paths}

    def pick(self, file: str, path: str) -> Any:
        """`recipes/quads/error`: a part of the path is a key, or the name of a list's item."""
        value = self.files[file]
        for part in path.split("/"):
            if isinstance(value, list):
                value = {item[key]: item for item in value for key in _NAMING_KEYS if key in item}
            if part not in (value or {}):
                raise InputError(f"{file}: {unknown('name', part, value or {})}")
            value = value[part]
        return value


_NO_EFFECT = Effect(False, math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Answer:
    """scale: what it holds for. count, unit: what the interval is over. p: before any correction.

    value_unit: set where `effect` is a benchmark's figure, which is no contrast and has no interval.
    """

    claim: StudyClaim
    verdict: Verdict = "no verdict"
    scale: str = ""
    arms: tuple[str, ...] = ()
    metric: str = ""
    effect: Effect = _NO_EFFECT
    count: int = 0
    unit: str = ""
    p: float = math.nan
    diverged: int = 0
    notes: tuple[str, ...] = ()
    value_unit: str = ""


def answer_claims(claims: Sequence[StudyClaim], published: Published) -> list[Answer]:
    """Holm's correction covers the claims of one experiment, or those that read one file.

    Claims made afterwards are corrected together with the declared ones, whose own verdicts stay as they were.
    """
    later = [claim.evidence for claim in claims if isinstance(claim.evidence, Afterwards)]
    answers = {claim.key: _answer(claim, published, later) for claim in claims}
    files = {claim.key: claim.evidence.file for claim in claims if isinstance(claim.evidence, Measured)}
    for file in dict.fromkeys(files.values()):
        family = [answers[key] for key in files if files[key] == file and answers[key].count]
        for answer, p_holm in zip(family, holm([each.p for each in family]), strict=True):
            if p_holm >= ALPHA:
                notes = (f"significant alone, but not among {len(family)} claims",) * (answer.p < ALPHA)
                answers[answer.claim.key] = replace(answer, verdict="inconclusive", notes=notes)
    return [_unless_absent(answer) for answer in answers.values()]


def _unless_absent(answer: Answer) -> Answer:
    if answer.claim.failure and answer.verdict in ("contradicted", "inconclusive"):
        notes = (*answer.notes, "these runs do not show the failure")
        return replace(answer, verdict="not testable here", notes=notes)
    return answer


def answers_table(answers: Sequence[Answer]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "claim": answer.claim.key,
            "says": answer.claim.says,
            "source": answer.claim.source,
            "basis": answer.claim.basis,
            "quoted": answer.claim.quoted,
            "verdict": answer.verdict,
            "scale": answer.scale,
            "evidence": evidence_name(answer.claim),
            "arms": " against ".join(answer.arms),
            "metric": answer.metric,
            **answer.effect.columns(),
            **({"effect_kind": f"value in {answer.value_unit}"} if answer.value_unit else {}),
            "seeds": answer.count if answer.unit == "seeds" else None,
            "units": f"{answer.count} {answer.unit}" if answer.count else "",
            "diverged": answer.diverged if answer.unit == "seeds" else None,
            "note": "; ".join(answer.notes),
        }
        for answer in answers
    )


def evidence_name(claim: StudyClaim) -> str:
    evidence = claim.evidence
    return evidence.experiment if isinstance(evidence, Trained | Afterwards) else evidence.file


def _answer(claim: StudyClaim, published: Published, later: Sequence[Afterwards]) -> Answer:
    if evidence_name(claim) not in {*published.experiments, *published.files}:
        return Answer(claim, notes=("not measured",))
    with claim.place.blame():
        match claim.evidence:
            case Trained():
                return _trained(claim, claim.evidence, published)
            case Afterwards():
                return _afterwards(claim, claim.evidence, published, later)
            case Measured():
                return _measured(claim, claim.evidence, published)
            case Benchmarked():
                return _benchmarked(claim, claim.evidence, published)


def _trained(claim: StudyClaim, evidence: Trained, published: Published) -> Answer:
    results = published.experiments[evidence.experiment]
    if evidence.claim > len(results.index.claims):
        raise InputError(f"{evidence.experiment} has only {len(results.index.claims)} claims")
    return _judged(claim, results, judge(results)[evidence.claim - 1])


def _afterwards(
    claim: StudyClaim, evidence: Afterwards, published: Published, later: Sequence[Afterwards]
) -> Answer:
    results = published.experiments[evidence.experiment]
    names = [arm.name for arm in results.index.arms]
    for arm in filter(None, (evidence.arm, evidence.than, evidence.healthy)):
        if arm not in names:
            raise InputError(f"{evidence.experiment}: {unknown('arm', arm, names)}")
    family = [*results.index.claims, *(each for each in later if each.experiment == evidence.experiment)]
    judged = judge(results, family)[family.index(evidence)]
    return _judged(claim, results, replace(judged, exploratory=True))


def _judged(claim: StudyClaim, results: ExperimentResults, judged: Judgement) -> Answer:
    arms = (judged.claim.arm, judged.claim.than)
    return Answer(
        claim,
        judged.verdict,
        results.index.scale,
        arms,
        measure_of(judged.claim).label,
        judged.effect,
        judged.seeds,
        "seeds",
        judged.p,
        sum(len(results.diverged(arm)) for arm in arms),
        judged.notes + ("exploratory",) * judged.exploratory,
    )


def _measured(claim: StudyClaim, evidence: Measured, published: Published) -> Answer:
    paths, as_ratio = (evidence.arm, evidence.than), evidence.by == "ratio"
    values = np.array([published.pick(evidence.file, path) for path in paths], dtype=np.float64)
    if as_ratio and not (values > 0).all():
        raise InputError("a value is 0, which has no ratio; write `by: difference`")
    effect, estimate = paired(values[0], values[1], as_ratio)
    verdict, p = leaning(estimate, evidence.is_, math.log1p(evidence.margin) if as_ratio else evidence.margin)
    file = PurePosixPath(evidence.file)
    scale = f"{file.stem} {file.parent.name.removesuffix('s')}"
    arms = next(
        parts for parts in zip(*(path.split("/") for path in paths), strict=False) if parts[0] != parts[1]
    )
    return Answer(claim, verdict, scale, arms, evidence.metric, effect, estimate.n, evidence.unit, p)


def _benchmarked(claim: StudyClaim, evidence: Benchmarked, published: Published) -> Answer:
    report = Report.load(published.folder / evidence.file)
    found = [
        (case, target)
        for case in report.comparisons
        for target in case.targets
        if evidence.case in case.title and evidence.figure in target.says
    ]
    if len(found) != 1:
        raise InputError(f"{len(found)} figures of {evidence.file} match, and one must")
    ((case, target),) = found
    holds = target.value >= evidence.than if evidence.is_ == "higher" else target.value <= evidence.than
    return Answer(
        claim,
        "supported" if holds else "contradicted",
        report.hardware.removeprefix("NVIDIA "),
        metric=target.says,
        effect=Effect(False, target.value, math.nan, math.nan),
        notes=(case.title,),
        value_unit=target.unit,
    )
