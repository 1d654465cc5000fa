"""Score `nvfp4-rl diagnose` on the runs of a study that last 100 steps or more.

    python tests/diagnose/score_study.py [results/published/gpu]

What counts as a failure is defined here, without any of the tool's code:

    collapsed  the mean reward of the last 10 steps falls below half of its best earlier value; the first such
               step is the step of the collapse
    broken     the final held-out pass@1, as served, is below the untrained model's in BF16
    healthy    neither

A warning is the first finding on the log as it stood at a step, so it knows nothing of later steps. A gradient
spike does not count as one, since many healthy runs have spikes.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from nvfp4_rl.diagnose import diagnose_log
from nvfp4_rl.logs import Log, read_log

FEWEST_STEPS = 100


def collapse_step(log: Log) -> int | None:
    reward = log.metrics["reward"]
    level = pd.Series(reward.values, reward.steps).rolling(10).mean()
    fallen = level.index[level < level.cummax() / 2]
    return int(fallen[0]) if len(fallen) else None


def is_broken(log: Log) -> bool:
    return log.metrics["eval_rollout"].values[-1] < log.metrics["eval_bf16"].values[0]


def kinds_at(log: Log, step: int) -> list[str]:
    logged = {key: series.where(series.steps <= step) for key, series in log.logged.items()}
    so_far = replace(log, logged={key: series for key, series in logged.items() if series.steps.size})
    return [finding.kind for finding in diagnose_log(so_far).findings if finding.kind != "gradient_spike"]


def first_warning(log: Log) -> tuple[int, list[str]]:
    """Of a log that has more than a spike at its end."""
    return next((step, kinds) for step in log.steps[1:].tolist() if (kinds := kinds_at(log, step)))


def runs_of(study: Path) -> Iterator[tuple[str, Log]]:
    """Experiments share runs. Each comes once, under the name of an arm that has it."""
    indexes = [json.loads(path.read_text()) for path in sorted((study / "index").glob("*.json"))]
    arms = {
        digest: f"{index['name']}/{arm['name']}"
        for index in indexes
        for arm in index["arms"]
        for digest in arm["runs"].values()
    }
    for digest, arm in arms.items():
        if (log := read_log(study / "runs" / digest)).steps[-1] >= FEWEST_STEPS:
            yield arm, log


def score_study(study: tyro.conf.Positional[Path] = Path("results/published/gpu"), arms: bool = False):
    """arms: Also list the arms of each group, with their runs' findings."""
    groups = {"collapsed": [], "broken, not collapsed": [], "healthy": []}
    for arm, log in runs_of(study):
        group = (
            "collapsed" if collapse_step(log) else "broken, not collapsed" if is_broken(log) else "healthy"
        )
        groups[group].append((arm, log, [finding.kind for finding in diagnose_log(log).findings]))
    for group, runs in groups.items():
        kinds = Counter(kind for *_, found in runs for kind in found)
        print(
            f"{group}: {len(runs)} runs, {sum(bool(found) for *_, found in runs)} with a finding {dict(kinds)}"
        )
        print(f"  {sum(bool({*found} - {'gradient_spike'}) for *_, found in runs)} with more than a spike")
        listed = Counter((arm, *found) for arm, _, found in runs if found or group != "healthy")
        for line, count in listed.items() if arms else ():
            print(f"    {count} x", *line)
    warnings = [
        (collapse_step(log), *first_warning(log))
        for _, log, found in groups["collapsed"]
        if {*found} - {"gradient_spike"}
    ]
    if leads := [collapse - step for collapse, step, _ in warnings]:
        low, median, high = np.percentile(leads, [25, 50, 75])
        print(
            f"warned before {sum(lead > 0 for lead in leads)} collapses; steps ahead, over all that were found: "
            f"median {median:g}, quartiles {low:g} and {high:g}, range {min(leads)} to {max(leads)}"
        )
    for kind in dict.fromkeys(kinds[0] for *_, kinds in warnings):
        leads = [collapse - step for collapse, step, kinds in warnings if kinds[0] == kind]
        print(f"  the first warning was {kind} in {len(leads)}, a median of {np.median(leads):g} steps ahead")


if __name__ == "__main__":
    tyro.cli(score_study)
