"""Path finding in a fixed random directed graph, which the model has to memorise.

A node is one token. The prompt is a target and a source, and the response is a walk from the source. It earns 1
if it reaches the target, and every step until then is an edge.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from nvfp4_rl.spec.tasks import Paths
from nvfp4_rl.tasks.graph import Graph
from nvfp4_rl.tasks.relay import Relay
from nvfp4_rl.tasks.task import Prompt, Task


class _Prompts(Sequence[Prompt]):
    """Made on demand: a graph has a prompt for every pair of nodes."""

    def __init__(self, pairs: np.ndarray) -> None:
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN204
        if isinstance(index, slice):
            return _Prompts(self._pairs[index])
        target, source = self._pairs[index].tolist()
        return Prompt(
            (target, source), f"{target} {source}", str(target), {"target": target, "source": source}
        )


@cache
def graph_of(spec: Paths) -> Graph:
    return Graph(spec)


def vocabulary(spec: Paths) -> list[str]:
    return [*map(str, range(spec.nodes)), "<stop>", "<unknown>", *["<next>"] * spec.relay]


def demonstrations(
    spec: Paths, count: int, tokens: int, detours: float, random: np.random.Generator
) -> np.ndarray:
    """Training prompts with responses to imitate, (count, 2 + tokens). Padding is -1."""
    graph = graph_of(spec)
    if spec.relay:
        return Relay(graph, tokens).demonstrations(count, detours, random)
    return graph.demonstrations(count, tokens, detours, random)


def path_task(spec: Paths, held_out_count: int, tokens: int) -> Task:
    """tokens: the most that a response has."""
    graph = graph_of(spec)
    reward = Relay(graph, tokens).reward if spec.relay else graph.reward
    return Task(_Prompts(graph.train), _Prompts(graph.held_out[:held_out_count]), reward)
