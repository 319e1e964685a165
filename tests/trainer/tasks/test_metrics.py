"""The weighted metrics, against SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn

from trainer.tasks import metrics

ROWS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 3)), min_size=2)


@pytest.mark.filterwarnings("ignore")
@given(ROWS)
def test_metrics_agree_with_scipy_and_scikit_learn_on_resampled_rows(rows):
    x, y, weights = np.array(rows).T
    repeated_x, repeated_y = x.repeat(weights), y.repeat(weights)
    pairs = [
        (metrics.pearson(x, y), stats.pearsonr(repeated_x, repeated_y)[0]),
        (metrics.spearman(x, y), stats.spearmanr(repeated_x, repeated_y)[0]),
        (metrics.pearson(x % 2, y % 2), sklearn.matthews_corrcoef(repeated_y % 2, repeated_x % 2)),
        (metrics.f1(x % 2, y % 2), sklearn.f1_score(repeated_y % 2, repeated_x % 2)),
        (metrics.mean(x == y), sklearn.accuracy_score(repeated_y, repeated_x)),
    ]
    for metric, expected in pairs:
        assert metric(weights * 1.0) == pytest.approx(np.nan_to_num(expected), abs=1e-8)
