import pandas as pd
import pytest

from nvfp4_rl.report.write import write_figures
from tests.analysis.synthetic import swept, write_experiment


def test_each_line_gets_its_margin_or_a_bound_on_it(tmp_path):
    def line(name, limit):
        return swept({"rate": [1, 2, 4, 8]}, lambda rate: {"reward": -0.5 * (rate > limit)}, (name,))

    arms = [*line("bf16", 4), *line("$fp4^$", 1), *line("cure", 8)]
    write_experiment(tmp_path, arms, seeds=5, figures=[{"x": "rate", "y": "collapsed"}])
    write_figures(tmp_path, "trial", tmp_path)
    stem = tmp_path / "figures/trial/collapsed-vs-rate"
    rows = pd.read_csv(stem.with_suffix(".csv"), index_col="series")
    assert rows.margin["$fp4^$"] == pytest.approx(0.25, rel=0.02)
    assert list(rows.collapsed_at_2) == ["0 of 5", "5 of 5", "0 of 5"]
    drawn = stem.with_suffix(".svg").read_text()
    assert "$fp4^$" in drawn and "x0.25" in drawn and f"above x{rows.margin_low['cure']:.2f}" in drawn
