import math

import numpy as np
import pytest

from nvfp4_rl.analysis.metrics import has_collapsed
from nvfp4_rl.analysis.reduce import Measure, reduce_curve

STEPS = np.array([1, 2, 4, 5, 6, 7, 10])
VALUES = np.array([1.0, 2, 1, 2, 1, 9, 2])


@pytest.mark.parametrize(
    ("reduce", "steps", "expected"),
    [
        ("mean", None, 18 / 7),
        ("mean", (2, 5), 5 / 3),
        ("last", None, 2),
        ("last", (1, 9), 9),
        ("max", (1, 6), 2),
        ("slope", (2, 4), -0.5),
        ("jitter", None, 19 / 6),
        ("jitter", (2, 6), 1),
        ("jitter", (10, 20), math.nan),
        ("spikes", None, 1),
        ("spikes", (7, 10), 1),
        ("spikes", (10, 10), 0),
        ("spikes", (1, 6), math.nan),
        ("slope", (10, 20), math.nan),
        ("mean", (11, 20), math.nan),
    ],
)
def test_reductions(reduce, steps, expected):
    number = reduce_curve(STEPS, VALUES, Measure("grad_norm", reduce, steps))
    assert number == pytest.approx(expected, nan_ok=True)


def test_the_evaluation_before_training_counts_only_in_slopes_or_when_asked_for():
    steps, values = np.array([0, 10]), np.array([0.9, 0.7])
    assert reduce_curve(steps, values, Measure("eval_bf16", "max")) == 0.7
    assert reduce_curve(steps, values, Measure("eval_bf16", "max", (0, 10))) == 0.9
    assert reduce_curve(steps, values, Measure("eval_bf16", "slope")) == pytest.approx(-0.02)


def test_a_flat_curve_has_a_slope_of_exactly_zero():
    assert reduce_curve(STEPS, np.full(7, 0.1), Measure("reward", "slope")) == 0


@pytest.mark.parametrize(
    ("scores", "collapsed"),
    [
        ([0.6, 0.9, 0.4], True),
        ([0.6, 0.25, 0.8], True),
        ([0.6, math.nan, 0.25], True),
        ([-1, -1.6], True),
        ([0.6, 0.31], False),
        ([0.2, 0.9], False),
        ([0.04, 0], False),
        ([-1, -1.2], False),
        ([], False),
    ],
)
def test_a_collapse_is_the_loss_of_half_of_the_best_score_so_far(scores, collapsed):
    assert has_collapsed(scores) == collapsed
