"""Maps each position in an endless, shuffled stream of data to a record.

The answer depends on the position alone, so a resumed run needs no saved state, and every rank and
worker can find its own records.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from schemas.runtime.hashing import permutation, stable_hash


class EpochSampler:
    """Goes through some record numbers again and again, in another order in each epoch.

    It shuffles blocks of `block_size` neighbouring records, so that one range read fetches a block.
    """

    def __init__(self, ranges: Sequence[range], *salt: object, block_size: int = 8) -> None:
        self._ranges = ranges
        self._salt = salt
        self._block_size = block_size
        self.size = sum(map(len, ranges))
        self._orders: dict[int, np.ndarray] = {}  # by epoch; only the latest is kept

    def __getitem__(self, position: int) -> int:
        """Returns the number of the record at this position."""
        epoch, index = divmod(position, self.size)
        if epoch not in self._orders:
            self._orders = {epoch: self._shuffle(epoch)}
        return int(self._orders[epoch][index])

    def _shuffle(self, epoch: int) -> np.ndarray:
        """Returns all record numbers, in the order of this epoch."""
        records = np.concatenate([np.arange(span.start, span.stop) for span in self._ranges])
        # The blocks start at another offset in each epoch, which gives a record other neighbours.
        offset = stable_hash(*self._salt, epoch) % self._block_size
        blocks = permutation(math.ceil((self.size + offset) / self._block_size), *self._salt, epoch)
        indices = blocks[:, None] * self._block_size + np.arange(self._block_size) - offset
        return records[indices[(indices >= 0) & (indices < self.size)]]


class SourceMixture:
    """Interleaves sources evenly, in exact proportion to their weights."""

    def __init__(self, weights: Mapping[str, int]) -> None:
        self._weights = weights

    def counts(self, positions: int) -> dict[str, int]:
        """Returns how many of the stream's first `positions` go to each source."""
        counts = {}
        remaining_weight = sum(self._weights.values())
        for source, weight in self._weights.items():
            counts[source] = positions * weight // remaining_weight
            positions -= counts[source]
            remaining_weight -= weight
        return counts

    def __getitem__(self, position: int) -> tuple[str, int]:
        """Returns the source at this position, and the position within that source's stream."""
        before, after = self.counts(position), self.counts(position + 1)
        return next((source, count) for source, count in before.items() if after[source] > count)


def even_share(total: int, index: int, count: int) -> range:
    """Cuts `range(total)` into `count` nearly equal shares, and returns share `index`."""
    return range(total * index // count, total * (index + 1) // count)
