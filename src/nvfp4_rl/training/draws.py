"""A run's randomness. Each draw follows from the seed and the step alone, so arms and launchers are paired."""

import numpy as np

ORDER, NOISE, GLOBAL, EVALUATION, SPARE = range(5)  # independent streams of random numbers


def seed_of(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class PromptOrder:
    """A shuffled order of `size` prompts, which is drawn afresh for each pass over them."""

    def __init__(self, seed: int, size: int) -> None:
        self._seed, self._size = seed, size
        self._epoch, self._order = -1, np.empty(0, dtype=int)

    def __getitem__(self, position: int) -> int:
        epoch, place = divmod(position, self._size)
        if epoch != self._epoch:
            random = np.random.RandomState(seed_of(ORDER, self._seed, epoch))
            self._epoch, self._order = epoch, random.permutation(self._size)
        return int(self._order[place])

    def for_step(self, step: int, count: int) -> list[int]:
        """Steps count from 1."""
        return [self[position] for position in range((step - 1) * count, step * count)]
