"""A fixed random directed graph, and walks on it. A node is one token."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from nvfp4_rl.spec.tasks import Paths
from nvfp4_rl.tasks.task import Prompt

HELD_OUT_SHARE = 1 / 16


class Graph:
    """successors: (nodes, edges). distance[a, b]: steps from a to b. train, held_out: rows of (target, source)."""

    def __init__(self, spec: Paths) -> None:
        # RandomState's stream is frozen across NumPy versions, and a warm start is useless on any other graph.
        random, nodes = np.random.RandomState(spec.graph_seed), spec.nodes
        # The first edges form one cycle, so every node can reach every other.
        tour = random.permutation(nodes)
        self.successors = np.empty((nodes, spec.edges), dtype=np.int64)
        for node, following in zip(tour, np.roll(tour, -1), strict=True):
            others = np.setdiff1d(np.arange(nodes), [node, following])
            self.successors[node] = [following, *random.choice(others, spec.edges - 1, replace=False)]
        self.is_edge = np.zeros((nodes, nodes), dtype=bool)
        np.put_along_axis(self.is_edge, self.successors, True, axis=1)
        self.distance = shortest_path(csr_array(self.is_edge), unweighted=True)
        pairs = random.permutation(np.argwhere(~np.eye(nodes, dtype=bool)))
        self.held_out, self.train = np.split(pairs, [int(len(pairs) * HELD_OUT_SHARE)])
        self.stop_token = nodes

    def reward(self, prompt: Prompt, walk: Sequence[int]) -> float:
        return float(self.arrives(*prompt.tokens, walk=walk))

    def arrives(self, target: int, source: int, *, walk: Sequence[int]) -> bool:
        """Whether the walk reaches the target, and every step until then is an edge."""
        for node in walk:
            if node >= self.stop_token or not self.is_edge[source, node]:
                return False
            if node == target:
                return True
            source = node
        return False

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Training prompts, (count, 2)."""
        pairs: np.ndarray = self.train[random.integers(len(self.train), size=count)]
        return pairs

    def demonstrations(
        self, count: int, steps: int, detours: float, random: np.random.Generator
    ) -> np.ndarray:
        return self.walks(self.draw(count, random), steps, detours, random)

    def walks(self, pairs: np.ndarray, steps: int, detours: float, random: np.random.Generator) -> np.ndarray:
        """Each target and source with its walk, (pairs, 2 + steps). The stop token follows the target, then -1.

        Each step is on a shortest path or, with probability `detours`, along any edge.
        """
        count = len(pairs)
        tokens = np.pad(pairs, ((0, 0), (0, steps)), constant_values=-1)
        target, here = tokens[:, 0], tokens[:, 1]
        for step in range(2, 2 + steps):
            choices = self.successors[here.clip(0, self.stop_token - 1)]
            cost = self.distance[choices, target[:, None]] * (random.random((count, 1)) >= detours)
            chosen = choices[np.arange(count), (cost + random.random(choices.shape)).argmin(1)]
            over = (here == self.stop_token) | (here == -1)
            here = tokens[:, step] = np.where(over, -1, np.where(here == target, self.stop_token, chosen))
        return tokens
