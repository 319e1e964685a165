"""Metrics as functions of a weight for each example.

With every weight at 1, a metric gives the score, as a share from 0 to 1 or as a correlation. The
bootstrap passes how often each example was drawn, so it never has to copy the examples.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Metric = Callable[[np.ndarray], float]
Metrics = dict[str, Metric]  # by name


def mean(values: ArrayLike, counts: ArrayLike | None = None) -> Metric:
    """Returns the mean of `values`, in which each example counts `counts` times, or once."""
    counted = np.ones(np.shape(values)) if counts is None else np.asarray(counts, float)
    totals = np.asarray(values, float) * counted
    return lambda weights: _ratio(weights @ totals, weights @ counted, undefined=np.nan)


def mean_of(metrics: Collection[Metric]) -> Metric:
    """Returns the unweighted mean of other metrics."""
    return lambda weights: float(np.mean([metric(weights) for metric in metrics]))


def f1(predicted: np.ndarray, true: np.ndarray) -> Metric:
    """Returns the F1 score of class 1, for labels that are 0 or 1."""
    return lambda weights: _ratio(2 * weights @ (predicted * true), weights @ (predicted + true))


def pearson(x: np.ndarray, y: np.ndarray) -> Metric:
    """Returns Pearson's correlation, or 0 if a variable is constant.

    For two binary variables, this is Matthews' correlation.
    """

    def correlation(weights: np.ndarray) -> float:
        if any(np.ptp(values[weights > 0]) == 0 for values in (x, y)):
            return 0.0
        covariance = np.cov(x, y, aweights=weights, ddof=0)
        return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))

    return correlation


def spearman(x: np.ndarray, y: np.ndarray) -> Metric:
    """Returns Spearman's correlation, in which tied values take their middle rank."""
    x_levels, y_levels = (np.unique(values, return_inverse=True)[1] for values in (x, y))

    def middle_ranks(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tied = np.bincount(levels, weights)
        return (tied.cumsum() - tied / 2)[levels]

    return lambda w: pearson(middle_ranks(x_levels, w), middle_ranks(y_levels, w))(w)


def _ratio(numerator: Any, denominator: Any, undefined: float = 0.0) -> float:
    return float(numerator / denominator) if denominator else undefined
