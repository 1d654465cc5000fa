"""A probe's stored result. `docs/probe.md` says how each value is measured.

A `PerPrompt` holds one mean for each prompt, always in the same order, so any two can be paired. One that is
shorter than the rest covers the first prompts. `probe/statistics.py` turns them into intervals.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nvfp4_rl.runs.files import FORMAT_VERSION, Stored, read_stored
from nvfp4_rl.spec.locations import PUBLISHED
from nvfp4_rl.spec.sites import Part

PUBLISHED_PROBES = PUBLISHED / "probes"

Number = Annotated[float, AfterValidator(lambda x: float(f"{x:.4g}"))]
PerPrompt = Annotated[tuple[Number, ...], Field(min_length=1)]
PerBatch = PerPrompt
# A mean over prompts and the ends of its 95% interval, which are None where the prompts show no spread.
Interval = tuple[Number, Number | None, Number | None]


class Stretch(Stored):
    """The gap over response positions `first` to `last`, counted from 1."""

    first: int
    last: int
    gap: Interval


class Mismatch(Stored):
    """A trainer against a sampler, with d = log p_trainer - log p_sampler of a token that the sampler draws.

    gap: |d|. kl: KL(sampler || trainer). truncated: the share with exp(d) above the threshold.
    rms, p99, largest: of |d|, over all tokens. flipped_tokens: the share of tokens that some layer routes
    differently. flipped_routes: the same for each token and layer. Recorded log-probabilities have no routes.
    """

    gap: PerPrompt
    kl: PerPrompt
    truncated: Interval
    rms: Number
    p99: Number
    largest: Number
    flipped_tokens: Interval | None
    flipped_routes: Interval | None
    by_position: tuple[Stretch, ...]


class DriftPoint(Stored):
    drift: float
    gap: PerPrompt


class RecipeResult(Stored):
    """sampler, trainer: what each quantizes, in words. bytes: of the sampler's weights, all of them.

    aligned: the two sides on one engine. It is 0 by construction if they are `symmetric`.
    drifted: the same with the probe's `drift` injected into the trainer.
    error: the sampler against BF16, per prompt. curve: the gap at each drift, on the same prompts.
    against_rollouts: the trainer against the log-probabilities of the user's engine.
    """

    name: str
    sampler: str
    trainer: str
    symmetric: bool
    bytes: int
    bits_per_weight: Number
    aligned: Mismatch
    drifted: Mismatch
    error: PerPrompt
    error_kl: PerPrompt
    curve: tuple[DriftPoint, ...]
    against_rollouts: Mismatch | None = None


class Terms(Stored):
    """Gaps that each switch on one cause in `recipe`'s sampler. They need not add up.

    weights, activations, both: against BF16. activations_given_weights: both, against the weights alone.
    drift: BF16 against itself with injected drift. decoding: BF16 token by token against one pass; None
    when the responses were the user's.
    """

    recipe: str
    weights: PerPrompt
    activations: PerPrompt
    both: PerPrompt
    activations_given_weights: PerPrompt
    drift: PerPrompt
    decoding: PerPrompt | None


class LayerError(Stored):
    """The error against BF16 with only this layer's experts quantized. Layers are counted from 0."""

    layer: int
    gap: Interval
    kl: Interval


class Spending(Stored):
    """The sampler with `layers` kept in BF16, and its gap against BF16 on the prompts that ranked no layer."""

    layers: tuple[int, ...]
    bytes: int
    gap: PerPrompt


class Sensitivity(Stored):
    """none, last, best: no layer in BF16, the last 15%, and as many of those with the largest KL."""

    recipe: str
    prompts: int
    layers: tuple[LayerError, ...]
    none: Spending
    last: Spending
    best: Spending


class Deviation(Stored):
    """Gradients g against reference gradients r of the same batches. Squares are in units of the mean |r|^2.

    cosine: of g and r. slope: g.r / |r|^2. squared_error: |g - r|^2, which is `squared_bias` + `variance`.
    squared_bias: the part that all batches share. variance: the part that changes from batch to batch.
    noise: the variance of g itself, which includes that of the batches.
    The last three are jackknife pseudo-values: their mean is the unbiased estimate, and one may be negative.
    """

    cosine: PerBatch
    slope: PerBatch
    squared_error: PerBatch
    squared_bias: PerBatch
    variance: PerBatch
    noise: PerBatch


class GradientResult(Stored):
    """against_forward: against the dequantized backward pass of the same forward pass; None if this is it."""

    recipe: str
    backward: str
    against_bf16: Deviation
    against_forward: Deviation | None


class Gradients(Stored):
    """coordinates: how many of the experts' weights were compared. bf16_noise: as `Deviation.noise`."""

    batch_prompts: int
    coordinates: int
    bf16_noise: PerBatch
    recipes: tuple[GradientResult, ...]


class Outliers(Stored):
    """For each layer's routed experts or MLP: the largest input channel's mean magnitude over the median one's."""

    prompts: int
    layers: tuple[int, ...]
    gate_up: tuple[Number, ...]
    down: tuple[Number, ...]


class Cost(Stored):
    device: str
    threads: int
    seconds: Number
    cpu_seconds: Number
    peak_bytes: int


class ProbeResult(Stored):
    """model, data: as captions name them. fingerprint: the hub's commit, or a digest of the model's files.

    threshold: above which an importance weight is truncated. entropy: BF16's, in nats a token.
    """

    format_version: int = FORMAT_VERSION
    kind: Literal["probe"] = "probe"
    name: str
    model: str
    fingerprint: str
    parameters: int
    layers: int
    part: Part = "experts"  # whose inputs and gradients were measured
    shared_experts: bool = True  # False if the model is known to have none
    data: str
    data_sha256: str | None
    seed: int
    temperature: float
    drift: float
    threshold: float
    commit: str | None
    versions: dict[str, str]
    numerics: int
    cost: Cost
    notes: tuple[str, ...]
    prompt_tokens: tuple[int, ...]
    response_tokens: PerPrompt
    entropy: PerPrompt
    outliers: Outliers
    recipes: Annotated[tuple[RecipeResult, ...], Field(min_length=1)]
    terms: Terms
    sensitivity: Sensitivity | None
    gradients: Gradients | None

    def recipe(self, name: str) -> RecipeResult:
        return {recipe.name: recipe for recipe in self.recipes}[name]


def probe_json(result: ProbeResult) -> str:
    """Indented, with each list of numbers on one line."""
    text = json.dumps(result.model_dump(mode="json"), indent=1)
    return re.sub(r'\[\n[^"\[\]{}]*\]', lambda found: "".join(found[0].split()), text) + "\n"


def read_probe(path: Path) -> ProbeResult:
    return read_stored(path, ProbeResult)


def stored_probes(folder: Path = PUBLISHED_PROBES) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("[!.]*.json"))}
