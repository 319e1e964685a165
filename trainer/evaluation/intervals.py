"""Paired bootstrap intervals for the difference between two models."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from trainer.tasks.metrics import Metric

RESAMPLES = 1000


def paired_intervals(
    ours: Mapping[str, Metric], theirs: Mapping[str, Metric], clusters: Sequence[Hashable]
) -> dict[str, tuple[float, float]]:
    """95% intervals of ours minus theirs. The examples of one cluster are drawn together."""
    numbers: dict[Hashable, int] = {}
    owners = np.array([numbers.setdefault(cluster, len(numbers)) for cluster in clusters])
    random, differences = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = np.bincount(
            random.integers(len(numbers), size=len(numbers)), minlength=len(numbers)
        )
        weights = drawn[owners].astype(float)
        differences.append([ours[name](weights) - theirs[name](weights) for name in ours])
    low, high = np.nanpercentile(differences, [2.5, 97.5], axis=0).tolist()
    return dict(zip(ours, zip(low, high, strict=True), strict=True))
