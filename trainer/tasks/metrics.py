"""Metrics, in percent, as functions of a weight for each example. A bootstrap varies them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Metric = Callable[[np.ndarray], float]


def mean(values: ArrayLike, counts: ArrayLike | None = None) -> Metric:
    """Each example's value counts `counts` times, or once."""
    counted = np.ones(np.shape(values)) if counts is None else np.asarray(counts, float)
    totals = np.asarray(values, float) * counted
    return lambda weights: 100 * _ratio(weights @ totals, weights @ counted, undefined=np.nan)


def mean_of(metrics: list[Metric]) -> Metric:
    return lambda weights: float(np.mean([metric(weights) for metric in metrics]))


def f1(predicted: np.ndarray, true: np.ndarray) -> Metric:
    """Of class 1."""
    return lambda weights: (
        100 * _ratio(2 * weights @ (predicted * true), weights @ (predicted + true))
    )


def pearson(x: np.ndarray, y: np.ndarray) -> Metric:
    """Of two binary variables, this is Matthews' correlation. It is 0 if either is constant."""

    def correlation(weights: np.ndarray) -> float:
        if any(np.ptp(values[weights > 0]) == 0 for values in (x, y)):
            return 0.0
        covariance = np.cov(x, y, aweights=weights, ddof=0)
        return 100 * float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))

    return correlation


def spearman(x: np.ndarray, y: np.ndarray) -> Metric:
    levels = [np.unique(values, return_inverse=True)[1] for values in (x, y)]

    def middle_ranks(level: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tied = np.bincount(level, weights)
        return (tied.cumsum() - tied / 2)[level]

    return lambda w: pearson(middle_ranks(levels[0], w), middle_ranks(levels[1], w))(w)


def _ratio(above: Any, below: Any, undefined: float = 0.0) -> float:
    return float(above / below) if below else undefined
