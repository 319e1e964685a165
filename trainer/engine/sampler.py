"""Which record stands at each position of an endless, shuffled stream. Resuming is a seek."""

from collections.abc import Mapping, Sequence

import numpy as np

from schemas.runtime.hashing import permutation, stable_hash

RUN = 8  # neighbours that stay together, so that one range read fetches them


class EpochSampler:
    """Goes over some numbers again and again, each pass in another order."""

    def __init__(self, ranges: Sequence[range], *salt: object, run: int = RUN) -> None:
        self._ranges, self._salt, self._run = ranges, salt, run
        self.size = sum(map(len, ranges))
        self._pass, self._order = -1, np.empty(0, np.int64)

    def __getitem__(self, position: int) -> int:
        number, place = divmod(position, self.size)
        if number != self._pass:
            self._pass, self._order = number, self._shuffled(number)
        return int(self._order[place])

    def _shuffled(self, number: int) -> np.ndarray:
        records = np.concatenate([np.arange(r.start, r.stop) for r in self._ranges])
        shift = stable_hash(*self._salt, number) % self._run  # other neighbours on each pass
        runs = permutation(-(-(self.size + shift) // self._run), *self._salt, number)
        places = (runs[:, None] * self._run + np.arange(self._run) - shift).ravel()
        return records[places[(places >= 0) & (places < self.size)]]


class SourceMixture:
    """Interleaves sources evenly, in exact proportion to their weights."""

    def __init__(self, weights: Mapping[str, int]) -> None:
        self._weights = weights

    def taken(self, count: int) -> dict[str, int]:
        """How many of the first `count` positions each source has."""
        taken, remaining = {}, sum(self._weights.values())
        for source, weight in self._weights.items():
            taken[source] = count * weight // remaining
            count, remaining = count - taken[source], remaining - weight
        return taken

    def __getitem__(self, position: int) -> tuple[str, int]:
        """The source at this position, and the position within that source."""
        before, after = self.taken(position), self.taken(position + 1)
        return next((source, at) for source, at in before.items() if after[source] > at)


def even_share(total: int, piece: int, pieces: int) -> range:
    return range(total * piece // pieces, total * (piece + 1) // pieces)
