import re

import pandas as pd
import pytest

from nvfp4_rl.publish.page.build import page_html
from nvfp4_rl.report.console import print_results
from nvfp4_rl.report.write import write_figures
from nvfp4_rl.simulator.fitted import published_fit, read_fit
from tests.analysis.synthetic import swept, write_experiment


def write_sweep(folder, limits):
    def line(name, limit):
        return swept({"rate": [1, 2, 4, 8]}, lambda rate: {"reward": -0.5 * (rate > limit)}, (name,))

    arms = [arm for name, limit in limits.items() for arm in line(name, limit)]
    return write_experiment(folder, arms, seeds=5, figures=[{"x": "rate", "y": "collapsed"}])


def test_each_line_gets_its_margin_or_a_bound_on_it(tmp_path):
    write_figures(write_sweep(tmp_path, {"bf16": 4, "$fp4^$": 1, "cure": 8}), "trial", tmp_path)
    stem = tmp_path / "figures/trial/collapsed-vs-rate"
    rows = pd.read_csv(stem.with_suffix(".csv"), index_col="series")
    assert rows.margin["$fp4^$"] == pytest.approx(0.25, rel=0.02)
    assert list(rows.collapsed_at_2) == ["0 of 5", "5 of 5", "0 of 5"]
    drawn = stem.with_suffix(".svg").read_text()
    assert "$fp4^$" in drawn and "x0.25" in drawn and f"above x{rows.margin_low['cure']:.2f}" in drawn


def test_the_terminal_and_the_page_list_the_margins(tmp_path, capsys):
    write_sweep(tmp_path, {"bf16": 4, "<fp4>": 1})
    print_results(tmp_path, [])
    assert re.search(r"<fp4> +x0\.25 \[.*\] +1\.4\d \[", capsys.readouterr().out)
    assert re.search(r"&lt;fp4&gt;</th>.*>x0\.25 \[", page_html(tmp_path, read_fit(published_fit())))
