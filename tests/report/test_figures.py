import io
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from nvfp4_rl import InputError, load_results, plot
from tests.analysis.synthetic import Arm, write_experiment

QUESTION = r"Is $\nosuch{ worth $5? " + "And does so long a question still fit on the page? " * 4


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    arms = [Arm("bf16", gap=0), Arm("a", label="_first $x^$", gap=1e-4), Arm("b", gap=0.05, fates={1: 8})]
    return load_results(write_experiment(tmp_path_factory.mktemp("results"), arms, question=QUESTION))


@pytest.fixture(scope="module")
def figure(table):
    return plot(table, "trial")


def means(axes):
    return [line for line in axes.lines if line.get_marker() != "x"]


def labels(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_three_panels_show_each_arms_mean(table, figure):
    assert [axes.get_ylabel() for axes in figure.axes] == ["Reward", "Gradient norm", "Log-probability gap"]
    expected = table[table.arm == "a"].groupby("step").grad_norm.mean().dropna()
    assert means(figure.axes[1])[1].get_ydata() == pytest.approx(expected.to_numpy())


def test_a_divergence_lowers_the_mean_reward_and_ends_the_other_means(table, figure):
    reward, norm, gap = (means(axes)[2] for axes in figure.axes)
    assert reward.get_ydata()[-1] == pytest.approx(table.query("arm == 'b' and step == 12").reward.sum() / 3)
    assert norm.get_xdata().max() == gap.get_xdata().max() == 7


def test_a_gap_of_zero_shows_beside_gaps_that_span_decades(figure):
    low, high = figure.axes[2].get_ylim()
    assert (figure.axes[2].get_yscale(), figure.axes[1].get_yscale()) == ("symlog", "linear")
    assert low < 0 < 0.05 < high


def test_names_stay_text_and_everything_fits_the_page(figure):
    assert labels(figure.legends[0]) == ["bf16", "_first $x^$", "b (1 of 3 diverged)"]
    assert figure.texts[0].get_text().split() == QUESTION.split()
    assert "Tiny MoE, path finding; laptop scale; 3 seeds; 12 steps; cpu" in figure.texts[1].get_text()
    figure.savefig(io.BytesIO(), format="svg")
    drawn = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*drawn.min)
    assert figure.bbox_inches.contains(*drawn.max)


def test_a_huge_question_and_legend_are_cut_short():
    arms = [f"arm {n}" for n in range(45)]
    name = "why? " * 10_000
    figure = plot(pd.DataFrame({"experiment": name, "arm": arms, "seed": 0, "step": 1, "reward": 0.5}), name)
    assert labels(figure.legends[0])[-2:] == ["arm 39", "and 5 more"]
    assert figure.texts[0].get_text().endswith("...")
    assert figure.get_figheight() < 10


def test_plot_changes_neither_matplotlib_nor_the_table(table):
    with mpl.rc_context({"font.size": 17}):
        settings, copy = dict(dict.items(mpl.rcParams)), table.copy()
        plot(table, "trial")
        assert dict(dict.items(mpl.rcParams)) == settings
    pd.testing.assert_frame_equal(table, copy)


def test_plot_draws_into_given_axes(table):
    mine = Figure()
    assert plot(table, "trial", mine.subplots(3, 1)) is mine
    assert [len(means(axes)) for axes in mine.axes] == [3, 3, 3]
    assert len(labels(mine.axes[0].get_legend())) == 3


def test_an_arm_keeps_its_look_when_others_are_filtered_away(table, figure):
    (alone,) = means(plot(table[table.arm == "b"], "trial").axes[0])
    assert alone.get_color() == means(figure.axes[0])[2].get_color()


def test_a_table_that_lost_its_description_still_hides_the_survivors(table):
    bare = table.copy()
    bare.attrs.clear()
    figure = plot(bare, "trial")
    assert labels(figure.legends[0]) == ["bf16", "a", "b (1 of 3 diverged)"]
    assert means(figure.axes[1])[2].get_xdata().max() == 7


def test_logs_with_other_steps_and_missing_metrics_are_drawn():
    steps = [0, 2, 4, 1, 3, 5]
    frame = pd.DataFrame({"experiment": "e", "arm": "log", "seed": [0] * 3 + [1] * 3, "step": steps})
    figure = plot(frame.assign(reward=np.array(steps) / 10), "e")
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(
        np.array([[s, s / 10] for s in (1, 2, 3, 4)])
    )
    assert figure.axes[1].texts[0].get_text() == "not recorded"


def test_bad_arguments_are_named(table):
    with pytest.raises(InputError, match="did you mean 'trial'"):
        plot(table, "trail")
    with pytest.raises(InputError, match="no column 'seed'"):
        plot(table.drop(columns="seed"), "trial")
    with pytest.raises(InputError, match="three matplotlib Axes"):
        plot(table, "trial", Figure().subplots())


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    arms = [Arm("bf16"), Arm("fix", label="The fix", gap=0.005), Arm("worse", reward=-0.5)]
    claims = [
        {"says": "It $narrows", "metric": "logprob_gap", "arm": "fix", "is": "lower", "answers": True},
        {"says": "It is harmless", "metric": "reward", "arm": "worse", "is": "equivalent", "margin": 0.1},
    ]
    claims = [claim | {"than": "bf16"} for claim in claims]
    return load_results(write_experiment(tmp_path_factory.mktemp("results"), arms, claims=claims))


def test_the_figure_answers_its_question_with_each_effect_and_verdict(judged):
    figure = plot(judged, "trial")
    gaps = judged.groupby(["arm", "seed"]).logprob_gap.mean()
    change = 100 * np.expm1(np.log(gaps["fix"] / gaps["bf16"]).mean())
    texts = [text for text in figure.texts if text.get_text()]
    said = [text.get_text() for text in texts]
    assert {
        "Yes.",
        "Supported",
        "It $narrows",
        "Contradicted",
        "Mean log-probability gap: The fix vs bf16",
    } <= {*said}
    assert any(text.startswith(f"{change:+.1f}% [") for text in said)
    boxes = [text.get_window_extent() for text in texts] + [axes.get_tightbbox() for axes in figure.axes]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_an_interval_is_drawn_to_scale_beside_no_effect_and_the_margin(judged):
    *_, margin, null, interval, dot = plot(judged, "trial").artists
    rewards = judged.groupby("arm").reward.mean()
    per_inch = 0.1 / (margin.get_width() / 2)
    low, high, value = (
        (x - null.get_xdata()[0]) * per_inch for x in (*interval.get_xdata(), *dot.get_xdata())
    )
    assert value == pytest.approx(rewards["worse"] - rewards["bf16"]) and low < value < high < -0.1


def test_a_collapsed_seed_is_marked(judged):
    figure = plot(judged, "trial")
    assert labels(figure.legends[0])[2] == "worse (3 of 3 collapsed)"
    assert [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_marker() == "x"] == [12] * 3


def test_a_long_runs_spike_shows_whole_under_the_averaged_mean():
    steps = np.tile(np.arange(200), 2)
    frame = pd.DataFrame({"experiment": "e", "arm": "a", "seed": np.repeat([0, 1], 200), "step": steps})
    frame["grad_norm"] = np.where(frame.index == 100, 6.0, 1.0)
    axes = plot(frame, "e").axes[1]
    assert max(path[:, 1].max() for path in axes.collections[0].get_segments()) == 6
    assert axes.lines[0].get_ydata().max() == 1.5
    assert plot(frame[frame.seed == 0], "e").axes[1].lines[0].get_ydata().max() == 6
