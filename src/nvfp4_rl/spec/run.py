"""A run is one resolved configuration and one seed, and its identity is a digest of exactly that.

The recipe enters as what it comes to on the model, so arms that resolve alike share their runs. Files enter
by their contents. A field at its default does not enter, so a new option orphans no stored run.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from nvfp4_rl.spec.formats import Choice, UserFormat, format_settings
from nvfp4_rl.spec.model import Model
from nvfp4_rl.spec.recipe import FORMAT_FIELDS, Precision, Recipe
from nvfp4_rl.spec.settings import Settings
from nvfp4_rl.spec.sites import Site
from nvfp4_rl.spec.sources import Code

_BATCHES_AT_AN_END = 5


def digest_of(data: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


@cache
def resolve(recipe: Recipe, model: Model) -> dict[Site, Precision]:
    return recipe.resolve(model.sites(), model.layers)


@cache
def _precisions(recipe: Recipe, model: Model) -> set[Precision]:
    return set(resolve(recipe, model).values())


@dataclass(frozen=True, eq=False)
class Run:
    """same_batch: its scale's. It adds measurements and changes no bit of the rest, so the digest leaves it out."""

    model: Model
    device: str
    recipe: Recipe
    settings: Settings
    seed: int
    same_batch: bool = False

    @cached_property
    def digest(self) -> str:
        return digest_of(self._data(exclude_defaults=True))

    @property
    def recipes(self) -> list[Recipe]:
        return [self.recipe, *(stage.recipe for stage in self.settings.schedule)]

    @cached_property
    def precisions(self) -> set[Precision]:
        """All that it has at any site and step."""
        return {each for recipe in self.recipes for each in _precisions(recipe, self.model)}

    @property
    def installs_late(self) -> bool:
        """Whether its recipe goes in only once its engines stand, since it comes with hooks or is to change."""
        return bool(
            self.settings.schedule or self.settings.hooks or any(x.follows_run for x in self.precisions)
        )

    def recipe_at(self, step: int) -> Recipe:
        begun = [stage.recipe for stage in self.settings.schedule if stage.from_step <= step]
        return begun[-1] if begun else self.recipe

    def batches_compared(self, step: int) -> int:
        """How many batches that step sets beside BF16's, its own first."""
        settings = self.settings
        if every := settings.check_gradient_every:
            return int(step % every == 0)
        at_an_end = self.same_batch and step in (1, settings.steps)
        return _BATCHES_AT_AN_END if at_an_end and not settings.beyond_plain_gradient(self.recipe) else 0

    def config(self) -> dict[str, Any]:
        """What the record stores: the same, with the model's name and with the defaults written out."""
        return {"model_name": self.model.name} | self._data(exclude_defaults=False)

    def _data(self, exclude_defaults: bool) -> dict[str, Any]:
        whole = self.settings.micro_batch == self.settings.batch
        plainest = {"learning_rate": float(self.settings.rate)} | ({"micro_batch": None} if whole else {})
        settings = self.settings.model_copy(update=plainest)
        data = settings.model_dump(mode="json", exclude_defaults=exclude_defaults)
        if settings.schedule:
            data["schedule"] = [
                {"from_step": stage.from_step, "quantized": _quantized_data(stage.recipe, self.model)}
                for stage in settings.schedule
            ]
        return {
            "model": self.model.fingerprint,
            "device": self.device,
            "seed": self.seed,
            "settings": data,
            "quantized": _quantized_data(self.recipe, self.model),
        }


@cache
def _quantized_data(recipe: Recipe, model: Model) -> list[dict[str, Any]]:
    return quantized_data(resolve(recipe, model))


def quantized_data(resolved: Mapping[Site, Precision]) -> list[dict[str, Any]]:
    """Each precision other than BF16, with the layers that have it at each kind of site."""
    groups: dict[Precision, dict[str, list[int]]] = {}
    for site, precision in resolved.items():
        if precision.quantized:
            groups.setdefault(precision, {}).setdefault(site.kind, []).append(site.layer)
    return [_precision_data(precision) | {"layers": layers} for precision, layers in groups.items()]


def _precision_data(precision: Precision) -> dict[str, Any]:
    changed = {key: value for key, value in vars(precision).items() if value != getattr(Precision(), key)}
    if isinstance(precision.transform, Code):
        changed["transform"] = precision.transform.model_dump()
    return changed | {key: _format_data(changed[key]) for key in changed.keys() & FORMAT_FIELDS}


def _format_data(fmt: Choice) -> dict[str, Any]:
    assert fmt is not None
    name = fmt.code.model_dump() if isinstance(fmt, UserFormat) else type(fmt).__name__.lower()
    return {"format": name, **format_settings(fmt)}
