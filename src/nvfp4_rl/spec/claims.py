"""What an experiment asks of its results: claims to test and figures to draw."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nvfp4_rl.spec.value import Value

Metric = Literal[
    "reward",
    "grad_norm",
    "gradient_error",
    "gradient_ratio",
    "update_error",
    "logit_error",
    "logprob_gap",
    "logprob_gap_max",
    "sequence_gap",
    "prob_gap",
    "kl_k3",
    "entropy",
    "truncated_share",
    "clipped_share",
    "rejected_share",
    "filtered_share",
    "gated_share",
    "tail_share",
    "negative_gap",
    "routing_flips",
    "staleness_gap",
    "fresh_gap",
    "response_length",
    "bits_per_weight",
    "step_seconds",
    "eval_bf16",
    "eval_rollout",
]
COLLAPSED = "collapsed"  # as a figure's `y`: no metric, but how each run ended
Direction = Literal["lower", "higher", "equivalent"]
Reduce = Literal["mean", "last", "max", "slope", "spikes", "jitter"]
Steps = tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]


class Reduction(Value):
    """How a run's curve becomes one number."""

    reduce: Reduce = "mean"
    """Or `last`, `max`, `slope`, `spikes` or `jitter`: [see Statistics](statistics.md#from-a-run-to-a-number)."""
    steps: Steps | None = None
    """`[first, last]`, with both ends included. With none, all steps."""

    @model_validator(mode="after")
    def _steps_are_ordered(self) -> Self:
        if self.steps and self.steps[0] > self.steps[1]:
            raise ValueError(f"steps {list(self.steps)} must be [first, last]")
        return self


class Claim(Reduction):
    """One contrast between two arms, on one number per run."""

    says: str
    """The claim in words."""
    metric: str
    """One of [our metrics](runs.md#metrics), or a column that your code or your logs give."""
    arm: str
    """The arm that it speaks of."""
    is_: Direction = Field(alias="is")
    """`lower`, `higher` or `equivalent`."""
    than: str
    """The other arm. In a file it defaults to the baseline."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """What counts as `equivalent`: a share (0.1 is 10%) for a metric that is compared as a ratio, and otherwise in
    its units."""
    healthy: str | None = None
    """For a cure, an arm that is free of the failure. If `than` is not shown to be worse, the claim is not
    testable."""
    answers: bool = False
    """The claim answers the experiment's question. The figure and the printout then say yes, no or in part."""
    scales: tuple[str, ...] = ()
    """The scales at which it is made. With none, at all."""

    @model_validator(mode="after")
    def _is_a_contrast(self) -> Self:
        if (self.is_ == "equivalent") != (self.margin is not None):
            raise ValueError("`margin` goes with `is: equivalent`, and that needs a margin")
        if self.arm == self.than:
            raise ValueError(f"the claim compares {self.arm!r} with itself")
        return self


class SweepFigure(Reduction):
    """One number per run, `y`, drawn against `x`: a swept axis, or another metric's mean. `x: step` draws curves.

    `y: collapsed` draws the level of a swept `x` at which half of the seeds collapse.
    """

    x: str
    y: str

    @property
    def is_curve(self) -> bool:
        return self.x == "step"

    @property
    def reduces(self) -> bool:
        return not self.is_curve and self.y != COLLAPSED

    @model_validator(mode="after")
    def _a_curve_is_whole(self) -> Self:
        if not self.reduces and (self.steps or self.reduce != "mean"):
            what = "`x: step` draws whole curves" if self.is_curve else "`y: collapsed` judges whole runs"
            raise ValueError(f"{what}, so it takes neither `reduce` nor `steps`")
        return self
