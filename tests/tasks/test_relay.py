import numpy as np
import pytest

from nvfp4_rl.spec.tasks import Paths
from nvfp4_rl.tasks.paths import demonstrations, graph_of, path_task, vocabulary
from nvfp4_rl.tasks.task import Prompt

RELAY = Paths(relay=True)
NEXT = vocabulary(RELAY).index("<next>")


def shown(tokens, detours=0.0):
    rows = demonstrations(RELAY, 50, tokens, detours, np.random.default_rng(0)).tolist()
    return [(Prompt(row[:2], "", "", {}), [token for token in row[2:] if token >= 0]) for row in rows]


@pytest.mark.parametrize("tokens", [16, 256])
def test_shortest_paths_earn_everything_and_detours_do_not(tokens):
    reward = path_task(RELAY, 0, tokens).reward
    assert {reward(*each) for each in shown(tokens)} == {1}
    assert 0.4 < np.mean([reward(*each) for each in shown(tokens, detours=0.3)]) < 0.8


def test_the_whole_response_is_needed():
    reward = path_task(RELAY, 0, 256).reward
    assert all(0.4 < reward(prompt, response[:128]) < 0.6 for prompt, response in shown(256))


def test_a_wrong_step_or_header_costs_its_own_leg():
    reward = path_task(RELAY, 0, 64).reward
    prompt, response = shown(64)[0]
    legs, second = (
        round(1 / (1 - reward(prompt, [NEXT, *response[response.index(NEXT) + 1 :]]))),
        response.index(NEXT),
    )
    assert legs > 5
    for place in (second + 1, second + 2, second + 3):
        spoiled = [*response[:place], graph_of(RELAY).stop_token, *response[place + 1 :]]
        assert reward(prompt, spoiled) == pytest.approx(1 - 1 / legs)


def test_repeating_a_solved_leg_earns_no_more():
    reward = path_task(RELAY, 0, 64).reward
    prompt, response = shown(64)[0]
    first = response[: response.index(NEXT)]
    assert 0 < reward(prompt, [*first, *[NEXT, *prompt.tokens, *first] * 5]) == reward(prompt, first) < 0.2


def test_a_relay_begins_as_a_single_path():
    single = path_task(Paths(), 0, 16).reward
    assert {single(*each) for each in shown(16)} == {1}
