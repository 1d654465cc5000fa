"""An experiment file: a question, the arms that answer it, and the claims and figures that it asks for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import get_args

from nvfp4_rl.spec.claims import COLLAPSED, Claim, Metric, SweepFigure
from nvfp4_rl.spec.errors import InputError, unknown
from nvfp4_rl.spec.locations import scale_names
from nvfp4_rl.spec.methods import TABLE_COLUMNS
from nvfp4_rl.spec.model import Model
from nvfp4_rl.spec.recipe import RECIPES, RESERVED, Recipe
from nvfp4_rl.spec.recipe_yaml import parse_recipe
from nvfp4_rl.spec.scale import MAX_SEEDS, Scale
from nvfp4_rl.spec.section import Place, Section, describe, unquoted
from nvfp4_rl.spec.settings import SETTING_NAMES, Settings
from nvfp4_rl.spec.sources import LogFile, locate
from nvfp4_rl.spec.sweep import MAX_ARMS, combinations, overlays
from nvfp4_rl.spec.yaml_file import read_yaml

_KEYS = (
    "question",
    "baseline",
    "default",
    "scales",
    "seeds",
    "first_seed",
    "recipes",
    "arms",
    "sweep",
    "claims",
    "figures",
)
_LAST_SEED = 10**6
_TRAINING_KEYS = ("recipe", "model", "revision", *SETTING_NAMES)
# The name becomes a file name, and a wildcard of the workflow.
_NAME = re.compile(r"[^\x00-\x1f{}*?\\]{1,100}")


@dataclass(frozen=True)
class Arm:
    """An arm is trained from its recipe and settings, unless it is a set of `logs`, one for each seed.

    model: its own, or None for the scale's.
    """

    name: str
    label: str
    place: Place
    recipe: Recipe
    settings: Settings
    axes: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    logs: tuple[LogFile, ...] = ()
    model: Model | None = None


@dataclass(frozen=True)
class Experiment:
    name: str
    question: str
    seeds: int
    first_seed: int
    baseline: Arm
    arms: tuple[Arm, ...]
    claims: tuple[Claim, ...]
    figures: tuple[SweepFigure, ...]

    @property
    def own_columns(self) -> tuple[str, ...]:
        """Those that its claims and figures name, and that are not built in."""
        named = {claim.metric for claim in self.claims} | {
            x for each in self.figures for x in (each.x, each.y)
        }
        return tuple(sorted(named - {*TABLE_COLUMNS, COLLAPSED, *_axes_of(self.arms)}))

    @property
    def code_words(self) -> set[str]:
        """Among them are the columns that its code logs, unless it puts their names together."""
        return _code_words(self.arms)


def runs_unnamed(path: Path, scale: Scale, everything: bool) -> bool:
    """Whether a command that names no experiment takes it. everything: `--all` was given."""
    section = read_yaml(path).fields(_KEYS)
    if not isinstance(default := unquoted(section.get("default", True)), bool):
        raise section.at("default").error(f"expected true or false, found {describe(section['default'])}")
    scales = _scale_names(section, scale)
    return (default or everything) and (not scales or scale.name.lower() in scales)


def load_experiment(path: Path, scale: Scale, checked: bool = True) -> Experiment:
    """checked: refuse an arm that our own trainer would."""
    if not _NAME.fullmatch(path.stem) or path.stem.startswith((".", "-")):
        raise InputError(
            f"{path}: an experiment's name is at most 100 characters, without {{}}*?\\ or a leading . or -"
        )
    section = read_yaml(path).fields(_KEYS)
    arms = _arms(section, scale, _recipes(section.section("recipes")))
    for arm in arms.values() if checked else ():
        with arm.place.blame():
            arm.settings.check(arm.recipe)
    baseline = _arm_name(section, "baseline", arms) if "baseline" in section else next(iter(arms))
    claims = [_claim(claim, arms, baseline, scale) for claim in section.sections("claims")]
    experiment = Experiment(
        name=path.stem,
        question=section.text("question"),
        seeds=_seeds(section, scale),
        first_seed=_whole_number(section, "first_seed", 0, _LAST_SEED) if "first_seed" in section else 0,
        baseline=arms[baseline],
        arms=tuple(arms.values()),
        claims=tuple(claim for claim in claims if not claim.scales or scale.name.lower() in claim.scales),
        figures=tuple(_figure(figure, arms) for figure in section.sections("figures")),
    )
    asked = {"columns": experiment.own_columns}
    arms = {
        name: replace(arm, logs=tuple(x.model_copy(update=asked) for x in arm.logs))
        for name, arm in arms.items()
    }
    return replace(experiment, baseline=arms[baseline], arms=tuple(arms.values()))


def _recipes(section: Section) -> dict[str, Recipe]:
    known = dict(RECIPES)
    for name, value in section.fields().items():
        if name in RESERVED:
            raise section.at(name).error(
                f"{name} is a built-in recipe and cannot be redefined; choose another name"
            )
        known[name] = parse_recipe(value, section.at(name), known=known)
    return known


def _seeds(section: Section, scale: Scale) -> int:
    """One number, or one for each scale that needs its own."""
    if not isinstance(section.get("seeds", {}), dict):
        return _whole_number(section, "seeds", 1, MAX_SEEDS)
    by_scale = section.section("seeds").fields()
    counts = {name: _whole_number(by_scale, name, 1, MAX_SEEDS) for name in by_scale}
    for name in by_scale:
        _check_scale_name(name, by_scale.at(name), scale)
    return counts.get(scale.name.lower(), scale.machine.seeds)


def _scale_names(section: Section, scale: Scale) -> list[str]:
    given = section.get("scales", [])
    names = [str(name).lower() for name in (given if isinstance(given, list) else [given])]
    for name in names:
        _check_scale_name(name, section.at("scales"), scale)
    return names


def _check_scale_name(name: str, place: Place, scale: Scale) -> None:
    """A name that is nothing like a known one may be a scale that is given by its path."""
    known = [each.lower() for each in (scale.name, *scale_names())]
    if name not in known and get_close_matches(name, known, cutoff=0.8):
        raise place.error(unknown("scale", name, dict.fromkeys(known)))


def _whole_number(section: Section, key: str, least: int, most: int) -> int:
    number = unquoted(section[key])
    if type(number) is not int or not least <= number <= most:
        raise section.at(key).error(
            f"expected a number from {least} to {most}, found {describe(section[key])}"
        )
    return number


def _arms(section: Section, scale: Scale, recipes: Mapping[str, Recipe]) -> dict[str, Arm]:
    written, builder = section.section("arms"), _Builder(scale, recipes)
    if not written:
        raise section.at("arms").error("an experiment needs at least one arm")
    arms: dict[str, Arm] = {}
    for name in written:
        fields = written.section(name).fields(["label", "sweep", "logs", "axes", *_TRAINING_KEYS])
        label = fields.text("label") if "label" in fields else name
        base = Arm(name, label, written.at(name), RECIPES["bf16"], scale.settings)
        if "logs" in fields:
            family: Iterator[Arm] = iter([replace(base, logs=_logs(fields), axes=_axes(fields))])
        elif "axes" in fields:
            raise fields.at("axes").error("only an arm made of logs has `axes`; a trained arm has a `sweep`")
        else:
            family = _swept(base, fields, section.section("sweep"), builder, len(written) == 1)
        for arm in family:
            if not arm.name.strip() or arm.name in arms:
                raise arm.place.error(f"each arm needs a name of its own, and {arm.name!r} is not one")
            if len(arms) == MAX_ARMS:
                raise arm.place.error(f"the experiment has more arms than the limit of {MAX_ARMS:,}")
            arms[arm.name] = arm
    return arms


class _Builder:
    def __init__(self, scale: Scale, recipes: Mapping[str, Recipe]) -> None:
        self._scale, self._recipes, self._find_model = scale, recipes, cache(Model.find)

    def built(self, arm: Arm, layers: Sequence[Section]) -> Arm:
        """The arm with each layer's changes in turn. With a model of its own, it starts as a child scale would."""
        if model := self._own_model(layers):
            arm = replace(arm, model=model, settings=self._scale.for_any_model)
        for fields in layers:
            if "recipe" in fields:
                recipe = parse_recipe(fields["recipe"], fields.at("recipe"), arm.recipe, self._recipes)
                arm = replace(arm, recipe=recipe)
            arm = replace(arm, settings=arm.settings.changed(fields, self._recipes))
        return arm

    def _own_model(self, layers: Sequence[Section]) -> Model | None:
        last = {key: fields for fields in layers for key in ("model", "revision") if key in fields}
        revision = last["revision"].text("revision") if "revision" in last else None
        if "model" not in last:
            if revision:
                raise last["revision"].at("revision").error("an arm's `revision` goes with its own `model`")
            return None
        name, place, shared = last["model"].text("model"), last["model"].at("model"), self._scale.model
        if name == shared.name and not (shared.folder or revision):  # the scale may have pinned its commit
            return None
        with place.blame():
            model = self._find_model(name, place.file.parent, revision)
        return None if model.fingerprint == shared.fingerprint else model


def _swept(base: Arm, fields: Section, shared: Section, builder: _Builder, alone: bool) -> Iterator[Arm]:
    """The arm's name leads those of its levels, unless it is the only arm in the file."""
    for levels in combinations(shared, fields.section("sweep")):
        arm = builder.built(base, [fields, *(overlay.fields(_TRAINING_KEYS) for overlay in overlays(levels))])
        for level in levels:
            _check_axis(level.axis, base.place)
        parts = [level.name for level in levels]
        lead = not (alone and levels)
        yield replace(
            arm,
            name="-".join([base.name] * lead + parts),
            label=", ".join([base.label] * lead + parts),
            axes={level.axis: level.value for level in levels},
        )


def _check_axis(axis: str, place: Place) -> None:
    if axis in TABLE_COLUMNS:
        raise place.error(f"the table already has a column {axis!r}; rename the sweep's axis")


def _axes(fields: Section) -> dict[str, bool | int | float | str]:
    """Where an arm made of logs stands in a sweep that was trained elsewhere."""
    axes = fields.section("axes").fields()
    for axis, value in axes.items():
        _check_axis(axis, axes.at(axis))
        if isinstance(value, dict | list):
            raise axes.at(axis).error(f"expected one value, found {describe(value)}")
    return {axis: "none" if value is None else value for axis, value in axes.items()}


def _logs(fields: Section) -> tuple[LogFile, ...]:
    place = fields.at("logs")
    if other := [key for key in fields if key not in ("logs", "label", "axes")]:
        raise fields.at(other[0]).error(f"an arm made of logs is not trained, so `{other[0]}` cannot apply")
    paths = fields["logs"] if isinstance(fields["logs"], list) else [fields["logs"]]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise place.error("expected a list with the path of one log for each seed")
    with place.blame():
        logs = tuple(LogFile.at(locate(path, place.file.parent)) for path in paths)
    if len({log.sha256 for log in logs}) < len(logs):
        raise place.error("two of these logs have the same contents, so they are not two seeds")
    return logs


def _arm_name(section: Section, key: str, arms: Mapping[str, Arm]) -> str:
    name = section.text(key)
    matches = [name] if name in arms else [arm for arm in arms if arm.lower() == name.lower()]
    if len(matches) != 1:
        raise section.at(key).error(unknown("arm", name, arms))
    return matches[0]


def _claim(section: Section, arms: Mapping[str, Arm], baseline: str, scale: Scale) -> Claim:
    section = section.fields(field.alias or name for name, field in Claim.model_fields.items())
    for key in ("arm", "than", "healthy"):
        if key in section:
            section[key] = _arm_name(section, key, arms)
    section["metric"] = _column(section, "metric", arms)
    if "scales" in section:
        section["scales"] = _scale_names(section, scale)
    return section.build(Claim, {"than": baseline})


def _figure(section: Section, arms: Mapping[str, Arm]) -> SweepFigure:
    section = section.fields(SweepFigure.model_fields)
    section["x"] = _column(section, "x", arms, ["step", *_axes_of(arms.values())])
    section["y"] = _column(section, "y", arms, [COLLAPSED])
    if section["y"] == COLLAPSED:
        levels = [arm.axes[section["x"]] for arm in arms.values() if section["x"] in arm.axes]
        if not levels or not all(type(level) in (int, float) and float(level) > 0 for level in levels):
            raise section.at("x").error("`y: collapsed` needs a swept axis whose levels are positive numbers")
        if blind := [arm.name for arm in arms.values() if not arm.logs and not arm.settings.eval_prompts]:
            raise section.at("y").error(f"a collapse is told by held-out prompts, and {blind[0]} has none")
    return section.build(SweepFigure)


def _column(section: Section, key: str, arms: Mapping[str, Arm], axes: Sequence[str] = ()) -> str:
    """A log may hold any column, and code may log any. But a name that is nearly a known one is taken for a slip."""
    name = section.text(key)
    own = [code.name for arm in arms.values() for code in arm.settings.metrics]
    known = list(dict.fromkeys([*axes, *get_args(Metric), *own]))
    if matches := [x for x in known if x == name] or [x for x in known if x.lower() == name.lower()]:
        return matches[0]
    if name.lower() not in TABLE_COLUMNS:
        words = _code_words(arms.values())
        if name in words or any(arm.logs for arm in arms.values()):
            return name
        if words and name.isidentifier() and not get_close_matches(name, known, cutoff=0.8):
            return name
    raise section.at(key).error(unknown("axis or metric" if key == "x" else "metric", name, known))


def _code_words(arms: Iterable[Arm]) -> set[str]:
    codes = {code for arm in arms if not arm.logs for code in arm.settings.logging_code}
    return {word for code in codes for word in code.words()}


def _axes_of(arms: Iterable[Arm]) -> list[str]:
    return list(dict.fromkeys(axis for arm in arms for axis in arm.axes))
