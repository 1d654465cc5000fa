"""A recipe is a function from a site to its precision.

Underneath is one mechanism: an ordered list of rules in which the last match wins. The named fields are
shorthands for the first rules of that list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

from nvfp4_rl.spec.errors import InputError, require_choice, unknown
from nvfp4_rl.spec.formats import FP8, INT4, MXFP4, MXFP8, NVFP4, Choice, simplest
from nvfp4_rl.spec.section import Section, describe
from nvfp4_rl.spec.sites import Part, Site, Where
from nvfp4_rl.spec.sources import Code

if TYPE_CHECKING:
    from torch import Tensor

Backward = Literal["high_precision", "dequantized", "quantized"]
Rounding = Literal["nearest", "stochastic"]
Backend = Literal["emulated", "transformer-engine"]
OPERANDS = ("weights", "activations")
FORMAT_FIELDS = (*OPERANDS, "backward_format")  # of a recipe, and of a precision


class Unchanged(Enum):
    UNCHANGED = "unchanged"


UNCHANGED = Unchanged.UNCHANGED
T = TypeVar("T")


class Transform:
    """Applied to both operands of a matmul before they are quantized. Autograd goes through it.

    It must keep each shape and leave x @ w.T as it was. x: (rows, K). w: (experts, N, K), with one expert if dense.
    """

    def activations(self, x: Tensor) -> Tensor:
        return x

    def weights(self, w: Tensor) -> Tensor:
        return w


TransformChoice = Transform | Code | str | None  # the text is `hadamard`


@dataclass(frozen=True)
class Precision:
    """What a recipe comes to at one site. A setting that has nothing to act on is at its default."""

    weights: Choice = None
    activations: Choice = None
    residual: float = 0.0
    backward: Backward = "high_precision"
    gradient_rounding: Rounding = "nearest"
    hadamard: bool = False
    backend: Backend = "emulated"
    transform: TransformChoice = None
    backward_format: Choice = None
    backward_residual: float = 0.0
    bf16_channels: int = 0
    rounding_replay: bool = False
    norm_noise: float = 0.0

    @property
    def quantized(self) -> bool:
        """Whether it is anything but the plain BF16 product."""
        return any(x is not None for x in (self.weights, self.activations, self.transform))

    @property
    def follows_run(self) -> list[str]:
        """Its settings that carry something from one engine to the other, and so need our own training loop."""
        return [name for name in ("bf16_channels", "rounding_replay") if getattr(self, name)]


@dataclass(frozen=True)
class Rule:
    """Sets the formats of the sites that it matches. None is BF16; an operand left out stays as it was."""

    where: Where = field(default_factory=Where)
    weights: Choice | Unchanged = UNCHANGED
    activations: Choice | Unchanged = UNCHANGED
    transform: TransformChoice | Unchanged = UNCHANGED
    # A rule from a file gives its formats as differences from its recipe's, and is read again if those change.
    _written: Section | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        _require_formats(self, Choice | Unchanged, *OPERANDS)
        if self.transform is not UNCHANGED:
            object.__setattr__(self, "transform", _checked_transform(self.transform))

    @property
    def quantizes(self) -> bool:
        return any(x not in (None, UNCHANGED) for x in (self.weights, self.activations))


@dataclass(frozen=True)
class Recipe:
    """The precision of every site, as shorthands and then rules. In Python, BF16 is None."""

    weights: Choice = None
    """The format of each matmul's weights: `bf16`, `nvfp4`, `mxfp8`, `mxfp4`, `fp8`, `int4`, `file.py:name`, or
    settings."""
    activations: Choice = None
    """The same, for its other operand and for the KV cache."""
    trainer: Literal["same", "weights", "nothing"] = "same"
    """What the trainer quantizes: the same as the sampler, only `weights`, or `nothing`."""
    backward: Backward = "high_precision"
    """The operands of [the backward pass](numerics.md#the-backward-pass): unrounded, as the forward pass rounded them
    (`dequantized`), or `quantized` afresh."""
    bf16_last: float = 0.0
    """The share of layers, rounded up, that stay in BF16 at the end."""
    shared_experts: Literal["quantized", "bf16"] = "quantized"
    """Or `bf16`."""
    residual: float = 0.0
    """The share of each token's blocks that get [a second pass](numerics.md#the-residual)."""
    rules: Sequence[Rule] = ()
    """[Rules](#rules), which come after every other field. The list replaces the parent's."""
    gradient_rounding: Rounding = "nearest"
    """Or `stochastic`, where the backward pass quantizes gradients. With `backward_format`, operands too."""
    hadamard: bool = False
    """A `quantized` backward pass in NVFP4 first rotates the operands of the weight gradient."""
    backend: Backend = "emulated"
    """The trainer's kernels: ours, or `transformer-engine`, which is [for Blackwell, and untested](stacks.md)."""
    parts: Sequence[Part] | None = None
    """[What it covers](models.md#the-parts-of-a-model), of `experts`, `mlp`, `attention` and `kv_cache`. With none,
    the experts, or a dense model's MLPs."""
    transform: TransformChoice = None
    """`hadamard` or [`file.py:name`](hooks.md#a-transform), at each quantized matmul. If none is quantized, at each
    that the recipe covers."""
    backward_format: Choice = None
    """The operands that `backward` names, and the gradient, are quantized to it for the backward products."""
    backward_residual: float = 0.0
    """As `residual`, for the gradient and the activations of a backward pass that quantizes."""
    bf16_channels: int = 0
    """The number of input channels that each matmul [keeps in BF16](cures.md)."""
    rounding_replay: bool | float = False
    """The trainer [rounds activations as the sampler did](cures.md): in all layers, or in this share of the last."""
    norm_noise: float = 0.0
    """The deviation of [the noise](cures.md) that is at first added to the sampler's norms."""

    def __post_init__(self) -> None:
        _require_formats(self, Choice, *FORMAT_FIELDS)
        object.__setattr__(self, "transform", _checked_transform(self.transform))
        require_choice("trainer", self.trainer, ("same", "weights", "nothing"))
        require_choice("backward", self.backward, get_args(Backward))
        require_choice("shared_experts", self.shared_experts, ("quantized", "bf16"))
        require_choice("gradient_rounding", self.gradient_rounding, get_args(Rounding))
        require_choice("hadamard", self.hadamard, (True, False))
        require_choice("backend", self.backend, get_args(Backend))
        for name in ("bf16_last", "residual", "backward_residual", "norm_noise", "rounding_replay"):
            share = getattr(self, name)
            is_switch = isinstance(share, bool) and name != "rounding_replay"
            if is_switch or not isinstance(share, int | float) or not 0 <= share <= 1:
                raise InputError(f"{name} must be a share from 0 to 1, such as 0.25; found {describe(share)}")
        if type(self.bf16_channels) is not int or self.bf16_channels < 0:
            raise InputError(
                f"bf16_channels must be a whole number, such as 64; found {describe(self.bf16_channels)}"
            )
        if not isinstance(self.rules, Sequence) or not all(isinstance(rule, Rule) for rule in self.rules):
            raise InputError(f"rules must be a list of Rule, found {self.rules!r}")
        object.__setattr__(self, "rules", tuple(self.rules))
        if self.parts is not None:
            object.__setattr__(self, "parts", _checked_parts(self.parts))

    @staticmethod
    def named(name: str) -> Recipe:
        """One of the built-in recipes. Derive your own from it with `dataclasses.replace`."""
        if name.lower() not in RECIPES:
            raise InputError(unknown("recipe", name, RECIPES))
        return RECIPES[name.lower()]

    @property
    def quantizes(self) -> bool:
        """Whether the recipe names any format at all."""
        return any(rule.quantizes for rule in self._all_rules())

    def _all_rules(self) -> list[Rule]:
        rules = [Rule(Where(), self.weights, self.activations, self.transform)]
        if self.shared_experts == "bf16":
            rules.append(Rule(Where(experts="shared"), None, None))
        if self.bf16_last:
            rules.append(Rule(_last_layers(self.bf16_last), None, None))
        if self.trainer != "same":
            rules.append(Rule(Where(side="trainer"), UNCHANGED if self.trainer == "weights" else None, None))
        return [*rules, *self.rules]

    def parts_of(self, sites: Iterable[Site]) -> Sequence[Part]:
        """What it covers in a model with these sites."""
        return self.parts or (("experts",) if any(site.part == "experts" for site in sites) else ("mlp",))

    def resolve(self, sites: Sequence[Site], layers: int) -> dict[Site, Precision]:
        """The precision of each of a model's sites. It has that many layers."""
        rules, parts, quantizes = self._all_rules(), self.parts_of(sites), self.quantizes

        def precision(site: Site) -> Precision:
            matching = [rule for rule in rules if rule.where.matches(site, layers, parts)]
            forward = self._forward(site, matching, quantizes)
            trains = site.side == "trainer" and site.part != "kv_cache" and forward.quantized
            return self._with_backward(forward) if trains else forward

        resolved, replaying = {site: precision(site) for site in sites}, _last_layers(self.rounding_replay)
        for site in sites:
            if replaying.selects(site.layer, layers) and _can_replay(site, precision):
                resolved[site] = replace(resolved[site], rounding_replay=True)
        return resolved

    def _forward(self, site: Site, matching: list[Rule], quantizes: bool) -> Precision:
        weights = simplest(_last(rule.weights for rule in matching))
        activations = simplest(_last(rule.activations for rule in matching))
        residual = 0.0 if activations is None else float(self.residual)
        if residual and activations and activations.float_scales:
            raise InputError("residual compensation needs activations in NVFP4 or an MX format")
        if site.part == "kv_cache":  # no matmul: it has no weights, and its gradient passes straight through
            return Precision(None, activations, residual)
        transform = _last(rule.transform for rule in matching)
        if weights is None and activations is None:
            return Precision(transform=None if quantizes else transform)
        noise = float(self.norm_noise) if site.side == "sampler" else 0.0
        return Precision(
            weights,
            activations,
            residual,
            transform=transform,
            bf16_channels=self.bf16_channels,
            norm_noise=noise,
        )

    def _with_backward(self, precision: Precision) -> Precision:
        given = simplest(self.backward_format)
        # In a format of its own, a `quantized` backward pass starts from the operands of `high_precision`.
        backward = "high_precision" if given and self.backward == "quantized" else self.backward
        precision = replace(precision, backward=backward, backend=self.backend, backward_format=given)
        fmt = given or (precision.activations if backward == "quantized" else None)
        if fmt and self.backward_residual:
            if fmt.float_scales:
                raise InputError("backward_residual needs a backward pass in NVFP4 or an MX format")
            precision = replace(precision, backward_residual=float(self.backward_residual))
        if type(fmt) is NVFP4:
            return replace(precision, gradient_rounding=self.gradient_rounding, hadamard=self.hadamard)
        if type(given) is MXFP8 and not self.backward_residual:
            return replace(precision, gradient_rounding=self.gradient_rounding)
        return precision


def _last_layers(share: float) -> Where:
    return Where(layers=f"last {100 * share:.12f}%")


def _can_replay(site: Site, precision: Callable[[Site], Precision]) -> bool:
    """Whether both sides hold this site's activations in one NVFP4 term, in the same basis and on the same scale."""
    trainer, sampler = (
        (each.activations, each.residual, each.transform)
        for each in (precision(replace(site, side=side)) for side in ("trainer", "sampler"))
    )
    return trainer == sampler and isinstance(trainer[0], NVFP4) and not trainer[1]


def _last(choices: Iterable[T | Unchanged]) -> T | None:
    return [None, *(choice for choice in choices if not isinstance(choice, Unchanged))][-1]


def _checked_transform(transform: object) -> TransformChoice:
    if isinstance(transform, type) and issubclass(transform, Transform):
        return transform()
    if transform is None or isinstance(transform, Transform | Code):
        return transform
    if isinstance(transform, str) and ":" in transform:
        return Code.find(transform, Path())
    if str(transform).lower() not in ("hadamard", "none"):
        raise InputError(unknown("transform", transform, ["hadamard", "none"]) + ", or file.py:name")
    return "hadamard" if str(transform).lower() == "hadamard" else None


def _checked_parts(parts: object) -> tuple[Part, ...]:
    """In one order, so that two spellings are one recipe."""
    names = [parts] if isinstance(parts, str) else parts
    if not isinstance(names, list | tuple) or not names:
        raise InputError(
            f"parts must name at least one part, such as [mlp, attention]; found {describe(parts)}"
        )
    for name in names:
        require_choice("part", name, get_args(Part))
    return tuple(part for part in get_args(Part) if part in names)


def _require_formats(holder: Rule | Recipe, kinds: object, *names: str) -> None:
    for name in names:
        if not isinstance(getattr(holder, name), get_args(kinds)):
            raise InputError(
                f"{name} must be a format such as NVFP4(), or None; found {getattr(holder, name)!r}"
            )


_BASELINE = Recipe(weights=NVFP4(), activations=NVFP4(scope="token"))

# No file may redefine these.
RESERVED: dict[str, Recipe] = {
    "bf16": Recipe(),
    "mxfp8": Recipe(weights=MXFP8(), activations=MXFP8(), backward="quantized"),
    "nvfp4-rollout-only": replace(_BASELINE, trainer="nothing"),
    "nvfp4-baseline": _BASELINE,
    "nvfp4-dequantized": replace(_BASELINE, backward="dequantized"),
    "nvfp4-full": Recipe(
        weights=NVFP4(four_over_six="mse", fast=True),
        activations=NVFP4(scope="token", four_over_six="mse", fast=True),
        backward="dequantized",
        bf16_last=0.15,
        shared_experts="bf16",
    ),
    "quads": replace(_BASELINE, trainer="weights", backward="dequantized", residual=0.5),
    "nvfp4-pretraining": Recipe(
        NVFP4(scope="tile"), NVFP4(), backward="quantized", gradient_rounding="stochastic", hadamard=True
    ),
    "nvfp4-w4a16": Recipe(NVFP4(), backward="dequantized"),
    "nvfp4-mxfp8": Recipe(NVFP4(), MXFP8(), backward="dequantized"),
    "mxfp4-mxfp8": Recipe(MXFP4(), MXFP8(), backward="dequantized"),
    "int4-w4a16": Recipe(INT4(), backward="dequantized"),
    "fp8": Recipe(FP8(scope="tile"), FP8(), backward="dequantized"),
}

# Published recipes: docs/cures.md gives sources and readings. A file that defines one of these names keeps its meaning.
RECIPES: dict[str, Recipe] = RESERVED | {
    "nemo-rl": replace(  # the first 2 and the last 4 of 48 layers
        _BASELINE,
        backward="dequantized",
        bf16_last=4 / 48,
        shared_experts="bf16",
        rules=[Rule(Where(layers="first 4.166666%"), None, None)],
    ),
    "thinking-machines": Recipe(
        weights=NVFP4(),
        activations=NVFP4(scope="token", four_over_six="mse"),
        backward="dequantized",
        backward_format=MXFP8(),
        gradient_rounding="stochastic",
        rules=[Rule(Where(layers="last 16.666666%"), MXFP8(), MXFP8())],
    ),
    "moeresq": replace(_BASELINE, residual=1.0, backward="quantized", backward_residual=1.0),
    "foursight": replace(_BASELINE, bf16_channels=64),
    "trace": replace(_BASELINE, rounding_replay=0.5),
    "qerl": Recipe(NVFP4(), backward="dequantized", parts=("experts", "mlp", "attention"), norm_noise=0.01),
}
