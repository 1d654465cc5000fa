"""The one definition of a spike, for claims and for diagnoses alike.

A value is a spike when it exceeds `SPIKE_FACTOR` times the median of the `SPIKE_WINDOW` values before it.
Zeros and non-finite values are no spikes and do not enter the median: a step on which every group's rewards
were equal has a zero gradient, and a run of those would make the next ordinary step look like a spike.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

SPIKE_FACTOR = 3.0
SPIKE_WINDOW = 20
# The median of fewer values than this is too noisy to judge by.
SPIKE_HISTORY = 5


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
