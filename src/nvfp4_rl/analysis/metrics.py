"""What the analysis knows about each metric: its name in prose, how it is compared, and what a spike is.

A value is a spike when it exceeds `SPIKE_FACTOR` times the median of the `SPIKE_WINDOW` values before it.
Zeros and non-finite values are no spikes and do not enter the median: a step on which every group's rewards
were equal has a zero gradient, and a run of those would make the next ordinary step look like a spike.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

# Scores are what a run achieves, so a diverged run has a score: 0. It has no value of any other metric.
HELD_OUT = ("eval_bf16", "eval_rollout")
SCORES = ("reward", *HELD_OUT)
COLLAPSE = "its held-out score in BF16 fell to under half of its best so far"
# Near a score of 0, chance alone halves it, so a fall this small does not count.
_NOISE = 0.05

# A step beside BF16's on the same weights and batch: what a recipe does, whatever comes of it in training.
SAME_BATCH = ("gradient_error", "gradient_ratio", "update_error", "logit_error")

# These are positive and vary by factors, so they are compared, and often drawn, on a log scale.
RATIOS = (
    "grad_norm",
    *SAME_BATCH,
    "logprob_gap",
    "logprob_gap_max",
    "kl_k3",
    "fresh_gap",
    "negative_gap",
    "step_seconds",
)

# What every figure and the results page show of an experiment.
PANELS = ("reward", "grad_norm", "logprob_gap")

LABELS = {
    "reward": "reward",
    "grad_norm": "gradient norm",
    "gradient_error": "gradient's distance from BF16's",
    "gradient_ratio": "gradient norm over BF16's",
    "update_error": "update's distance from BF16's",
    "logit_error": "logits' distance from BF16's",
    "logprob_gap": "log-probability gap",
    "logprob_gap_max": "largest log-probability gap",
    "kl_k3": "KL (k3)",
    "entropy": "entropy",
    "truncated_share": "share of truncated weights",
    "clipped_share": "share of clipped tokens",
    "rejected_share": "share of rejected tokens",
    "filtered_share": "share of filtered tokens",
    "gated_share": "share of gated tokens",
    "tail_share": "share of tail tokens",
    "negative_gap": "gap at negative advantages",
    "routing_flips": "share of tokens routed differently",
    "staleness_gap": "gap from staleness",
    "fresh_gap": "gap with current weights",
    "response_length": "response length",
    "bits_per_weight": "bits per weight",
    "step_seconds": "seconds per step",
    "eval_bf16": "held-out pass@1 in BF16",
    "eval_rollout": "held-out pass@1 as served",
}

SPIKE_FACTOR = 3.0
SPIKE_WINDOW = 20
# The median of fewer values than this is too noisy to judge by.
SPIKE_HISTORY = 5


def metric_label(metric: str) -> str:
    return LABELS.get(metric, metric.replace("_", " ") if metric.isidentifier() else metric)


def has_collapsed(scores: ArrayLike) -> bool:
    """From one run's `eval_bf16`, in step order. A run that recovers has collapsed all the same."""
    curve = np.asarray(scores, dtype=np.float64)
    best = np.fmax.accumulate(curve)
    return bool((best - curve > np.maximum(np.abs(best) / 2, _NOISE)).any())


def trailing_median(values: ArrayLike) -> NDArray[np.float64]:
    """What each value of a curve, in step order, is judged against; NaN where it is not judged."""
    curve = np.asarray(values, dtype=np.float64)
    usable = np.isfinite(curve) & (curve > 0)
    medians = np.full(curve.shape, np.nan)
    earlier = pd.Series(curve[usable]).rolling(SPIKE_WINDOW, min_periods=SPIKE_HISTORY, closed="left")
    medians[usable] = earlier.median().to_numpy()
    return medians


def find_spikes(values: ArrayLike, medians: NDArray[np.float64] | None = None) -> NDArray[np.bool_]:
    """Which values of a curve, in step order, are spikes. medians: its `trailing_median`, if that is at hand."""
    medians = trailing_median(values) if medians is None else medians
    return np.asarray(values, dtype=np.float64) > SPIKE_FACTOR * medians
