import math

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

from nvfp4_rl import load_results
from nvfp4_rl.analysis.experiment import select
from nvfp4_rl.analysis.stability import estimate, stabilities
from nvfp4_rl.spec.claims import SweepFigure
from tests.analysis.synthetic import swept, write_experiment

RATES = 1e-3 * 1.5 ** np.arange(6)


def counts(*fallen, runs=8):
    return {float(rate): (int(count), runs) for rate, count in zip(RATES, fallen, strict=True)}


def test_the_limit_and_its_interval_are_those_of_a_direct_fit():
    fallen = (0, 1, 2, 5, 7, 8)

    def misfit(limit):
        def at(slope):
            return -scipy.stats.binom.logpmf(fallen, 8, 1 / (1 + (limit / RATES) ** slope)).sum()

        return scipy.optimize.minimize_scalar(at, bounds=(0.1, 20)).fun

    best = scipy.optimize.minimize_scalar(misfit, bounds=RATES[[0, -1]], options={"xatol": 1e-7})
    ends = [
        scipy.optimize.brentq(lambda x: misfit(x) - best.fun - 1.9207, best.x, end) for end in RATES[[0, -1]]
    ]
    found = estimate({"a": counts(*fallen)}, None)["a"].limit
    assert [found.value, found.low, found.high] == pytest.approx([best.x, *ends], rel=0.015)


def test_seeds_that_part_cleanly_put_the_limit_between_those_levels():
    lines = estimate({"bf16": counts(0, 0, 0, 0, 8, 8), "fp4": counts(0, 8, 8, 8, 8, 8)}, "bf16")
    limit, margin = lines["bf16"].limit, lines["fp4"].margin
    assert [limit.low, limit.value, limit.high] == pytest.approx(np.geomspace(*RATES[3:5], 3), rel=0.02)
    assert [margin.low, margin.value, margin.high] == pytest.approx([1.5**-4, 1.5**-3, 1.5**-2], rel=0.04)
    assert lines["bf16"].margin is None and [line.side for line in lines.values()] == [0, -1]


def test_half_of_the_seeds_at_the_last_level_make_it_the_limit():
    half = estimate({"a": counts(0, 0, 0, 0, 0, 4)}, None)["a"].limit
    assert half.value == pytest.approx(RATES[-1], rel=0.01) and half.low < half.value < half.high


def test_a_line_that_never_or_always_collapses_has_only_a_bound():
    never, always = counts(*[0] * 6), counts(*[8] * 6)
    lines = estimate({"bf16": counts(0, 0, 0, 8, 8, 8), "never": never, "always": always}, "bf16")
    above, below = lines["never"].margin, lines["always"].margin
    assert math.isnan(above.value) and (above.low, above.high) == (pytest.approx(1.5**2, rel=0.04), math.inf)
    assert math.isnan(below.value) and (below.low, below.high) == (0, pytest.approx(1.5**-2, rel=0.04))
    unknown = estimate({"bf16": never, "a": never}, "bf16")["a"]
    assert (unknown.margin.low, unknown.margin.high, unknown.side) == (0, math.inf, 0)
    assert (lines["never"].side, lines["always"].side) == (1, -1)


@pytest.mark.parametrize(("runs", "slope"), [(5, 3), (8, 6)])
def test_the_interval_covers_the_true_margin(runs, slope):
    generator, covered = np.random.default_rng(0), []
    for _ in range(200):
        limits = {"bf16": generator.uniform(3e-3, 5e-3), "a": generator.uniform(1.5e-3, 3e-3)}
        chances = {name: 1 / (1 + (limit / RATES) ** slope) for name, limit in limits.items()}
        drawn = {name: counts(*generator.binomial(runs, p), runs=runs) for name, p in chances.items()}
        margin = estimate(drawn, "bf16")["a"].margin
        covered.append(margin.low <= limits["a"] / limits["bf16"] <= margin.high)
    print(f"{runs} seeds: {sum(covered)} of {len(covered)} intervals covered the margin")
    assert 0.9 <= np.mean(covered) < 1


def test_runs_that_fell_or_diverged_count_and_failed_ones_do_not(tmp_path):
    fates = {1: {}, 2: {"fates": {0: 3, 1: "failed"}}, 4: {"reward": -0.5}}
    arms = swept({"rate": [1, 2, 4]}, lambda _: {}, ("bf16",)) + swept(
        {"rate": [1, 2, 4]}, fates.get, ("fp4",)
    )
    results = select(load_results(write_experiment(tmp_path, arms)), "trial")
    lines = stabilities(results, SweepFigure(x="rate", y="collapsed"))
    assert lines["fp4"].counts == {1: (0, 3), 2: (1, 2), 4: (3, 3)}
    assert lines["fp4"].limit.value == pytest.approx(2, rel=0.02) and lines["bf16"].margin is None
