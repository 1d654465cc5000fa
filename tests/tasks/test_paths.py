import numpy as np
import pytest
from transformers import AutoTokenizer

from nvfp4_rl import InputError
from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.spec.sources import Code
from nvfp4_rl.spec.tasks import Paths
from nvfp4_rl.tasks.paths import graph_of, path_task
from nvfp4_rl.tasks.task import Prompt
from nvfp4_rl.tasks.text import load_task

GRAPH = graph_of(Paths())


def prompt(target, source):
    return Prompt((target, source), "", "", {})


def test_held_out_prompts_are_never_trained_on_or_imitated():
    task = path_task(Paths(), 2048, 7)
    held_out = {each.tokens for each in task.held_out}
    assert len(held_out) == 2048 and not held_out & {each.tokens for each in task.train}
    walks = GRAPH.demonstrations(20_000, 7, 0.3, np.random.default_rng(0))
    assert not held_out & set(map(tuple, walks[:, :2].tolist()))


def test_without_detours_demonstrations_are_shortest_paths_and_earn_the_reward():
    for target, source, *walk in GRAPH.demonstrations(200, 9, 0.0, np.random.default_rng(0)).tolist():
        assert walk.index(target) + 1 == walk.index(GRAPH.stop_token) == GRAPH.distance[source, target]
        assert GRAPH.reward(prompt(target, source), walk) == 1


def test_a_jump_or_an_early_stop_earns_nothing():
    target, near = int(np.flatnonzero(GRAPH.distance[0] == 3)[0]), int(GRAPH.successors[0, 0])
    for walk in ([target], [near, target], [near, GRAPH.stop_token], []):
        assert GRAPH.reward(prompt(target, 0), walk) == 0


def test_a_users_reward_gets_text_and_what_it_asks_for(tmp_path):
    scale, near = load_scale("smoke"), int(GRAPH.successors[0, 0])
    tokenizer = AutoTokenizer.from_pretrained(scale.model.fetch())
    source = "def r(response, answer, score): return score + int(response)\ndef bad(text, answer): raise SystemExit\n"
    (tmp_path / "mine.py").write_text(source)
    good, bad = (
        load_task(
            scale.settings.model_copy(update={"reward": Code.find(f"mine.py:{name}", tmp_path)}), tokenizer
        )
        for name in ("r", "bad")
    )
    assert good.reward(prompt(near, 0), [near, GRAPH.stop_token]) == 1 + near
    with pytest.raises(InputError, match=r"mine\.py: bad failed on the response '5': SystemExit"):
        bad.reward(prompt(near, 0), [5])
