"""Path finding for as long as a response may be: one leg after another, until the tokens run out.

The first leg is the prompt's. After each, the response writes `<next>`, the next target and source, which are
each one higher, and a walk between them. It earns the share that it solves of the legs that shortest paths would fit.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import numpy as np

from nvfp4_rl.tasks.graph import Graph
from nvfp4_rl.tasks.task import Prompt

_HEADER = 3  # <next>, the target and the source
_LONGEST_WALK = 16  # of a demonstration; one that has not arrived by then gives the leg up


class Relay:
    """tokens: the most that a response has."""

    def __init__(self, graph: Graph, tokens: int) -> None:
        self._graph, self._tokens, self._nodes = graph, tokens, len(graph.successors)
        self.next_token = graph.stop_token + 2
        self._legs = lru_cache(1)(self._find_legs)  # a prompt's samples are graded one after another

    def legs(self, prompt: Prompt) -> list[list[int]]:
        """The target and source of each leg that counts. The first always does."""
        return self._legs(*prompt.tokens)

    def _find_legs(self, *first: int) -> list[list[int]]:
        legs: list[list[int]] = []
        needed = -_HEADER
        for number in count():
            target, source = ((node + number) % self._nodes for node in first)
            needed += _HEADER + int(self._graph.distance[source, target])
            if legs and needed > self._tokens:
                break
            legs.append([target, source])
        return legs

    def reward(self, prompt: Prompt, response: Sequence[int]) -> float:
        written = [list(prompt.tokens)]
        for token in response:
            if token == self.next_token:
                written.append([])
            else:
                written[-1].append(token)
        legs = self.legs(prompt)
        solved = (
            text[:2] == leg and self._graph.arrives(*leg, walk=text[2:])
            for leg, text in zip(legs, written, strict=False)
        )
        return sum(solved) / len(legs)

    def demonstrations(self, rows: int, detours: float, random: np.random.Generator) -> np.ndarray:
        """Training prompts and their responses, (rows, 2 + tokens), with -1 after a response that ends early."""
        graph, width = self._graph, 2 + self._tokens
        legs = 2 + self._tokens // (_HEADER + int(graph.distance.mean()))
        pairs = (graph.draw(rows, random)[:, None] + np.arange(legs)[:, None]) % self._nodes
        walks = graph.walks(pairs.reshape(-1, 2), _LONGEST_WALK, detours, random)
        walks[walks == graph.stop_token] = -1
        texts = np.pad(walks, ((0, 0), (0, 1)), constant_values=self.next_token).reshape(rows, -1)
        tokens = np.full((rows, width), -1)
        for row, text in zip(tokens, texts, strict=True):
            kept = text[text >= 0][:width]
            row[: len(kept)] = kept
        return tokens
