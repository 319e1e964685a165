"""The paired bootstrap, against a paired t-test."""

import numpy as np
import pytest
from scipy import stats

from trainer.evaluation.intervals import paired_intervals
from trainer.tasks import metrics


def test_the_interval_is_paired_and_draws_an_images_items_together():
    random = np.random.default_rng(1)
    baseline = random.random(400) < 0.5
    checkpoint = baseline | (random.random(400) < 0.2)

    def interval(repeats):
        sides = ({"m": metrics.mean(x.repeat(repeats))} for x in (checkpoint, baseline))
        return paired_intervals(*sides, np.arange(400).repeat(repeats).tolist(), scale=100)["m"]

    expected = stats.ttest_rel(100.0 * checkpoint, 100.0 * baseline).confidence_interval()
    assert interval(1) == pytest.approx(tuple(expected), abs=0.5)
    assert interval(5) == pytest.approx(interval(1))
