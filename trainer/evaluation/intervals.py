"""Paired bootstrap intervals for the difference between two models."""

from collections.abc import Hashable, Sequence

import numpy as np

from trainer.inference.matching import distinct
from trainer.tasks.metrics import Metrics

RESAMPLES = 1000


def paired_intervals(
    first: Metrics, second: Metrics, clusters: Sequence[Hashable], scale: float = 1
) -> dict[str, tuple[float, float]]:
    """Returns the 95% interval of `first` minus `second` for each metric, times `scale`.

    `clusters` has a key for each example. Examples with the same key, such as the captions of one
    image, are not independent, so they are drawn together.
    """
    if not first:
        return {}
    cluster_of = np.array(distinct(clusters).numbers)
    count = cluster_of.max() + 1
    random = np.random.default_rng(0)
    differences = []
    for _ in range(RESAMPLES):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        weights = times_drawn[cluster_of].astype(float)
        differences.append([first[name](weights) - second[name](weights) for name in first])
    lows, highs = (scale * np.nanpercentile(differences, [2.5, 97.5], axis=0)).tolist()
    return dict(zip(first, zip(lows, highs, strict=True), strict=True))
