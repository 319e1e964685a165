import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn

from trainer.evaluation.intervals import paired_intervals
from trainer.inference import ranking
from trainer.inference.matching import Matching, match
from trainer.model.queries import Query
from trainer.tasks import metrics, vqa_accuracy
from trainer.tasks.vqa_accuracy import accuracy, normalise

ROWS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 3)), min_size=2)


@pytest.mark.filterwarnings("ignore")
@given(ROWS)
def test_metrics_agree_with_scipy_and_scikit_learn_on_resampled_rows(rows):
    x, y, weights = np.array(rows).T
    many_x, many_y = x.repeat(weights), y.repeat(weights)
    pairs = [
        (metrics.pearson(x, y), stats.pearsonr(many_x, many_y)[0]),
        (metrics.spearman(x, y), stats.spearmanr(many_x, many_y)[0]),
        (metrics.pearson(x % 2, y % 2), sklearn.matthews_corrcoef(many_y % 2, many_x % 2)),
        (metrics.f1(x % 2, y % 2), sklearn.f1_score(many_y % 2, many_x % 2)),
        (metrics.mean(x == y), sklearn.accuracy_score(many_y, many_x)),
    ]
    for metric, expected in pairs:
        assert metric(weights * 1.0) == pytest.approx(100 * np.nan_to_num(expected), abs=1e-6)


def test_top_k_agrees_with_scikit_learn_in_any_chunks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(ranking, "MAX_SCORES_IN_MEMORY", 70)
    queries, prompts = F.normalize(torch.randn(50, 8)), F.normalize(torch.randn(10, 3, 8), dim=2)
    true = torch.arange(50) % 10
    problem = Matching("", [Query()] * 50, [[Query()] * 3] * 10, [{n: 1} for n in true.tolist()])
    result = match(problem, torch.cat([queries, prompts.flatten(0, 1)]))
    scores = queries @ F.normalize(prompts.mean(1)).T
    for k in (1, 5):
        assert (result.rank <= k).mean() == sklearn.top_k_accuracy_score(true, scores, k=k)
    assert result.top[:, 0].tolist() == scores.argmax(1).tolist()


def test_one_score_for_all_is_the_middle_rank_and_loses_a_pair():
    problem = Matching("", [Query()], [[Query()]] * 9, [{0: 1}])
    assert match(problem, torch.ones(10, 1)).rank.tolist() == [5]
    pair = Matching("", [Query()], [[Query()]] * 9, [{4: 1}], options=[(4, 5)])
    assert match(pair, torch.ones(10, 1)).rank.tolist() == [1.5]


def test_the_interval_is_paired_and_draws_an_images_items_together():
    random = np.random.default_rng(1)
    theirs = random.random(400) < 0.5
    ours = theirs | (random.random(400) < 0.2)

    def interval(repeats):
        sides = ({"m": metrics.mean(x.repeat(repeats))} for x in (ours, theirs))
        return paired_intervals(*sides, np.arange(400).repeat(repeats).tolist())["m"]

    expected = stats.ttest_rel(100.0 * ours, 100.0 * theirs).confidence_interval()
    assert interval(1) == pytest.approx(tuple(expected), abs=0.5)
    assert interval(5) == pytest.approx(interval(1))


@pytest.mark.parametrize(
    ("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1)]
)
def test_vqa_leaves_each_answer_out_in_turn(matches, score):
    assert accuracy("Two.", ["2"] * matches + ["3", *"4" * (9 - matches)]) == pytest.approx(score)


def test_vqa_compares_exactly_when_all_ten_agree():
    assert [accuracy(answer, ["yes"] * 10) for answer in ("yes\n", "Yes")] == [1, 0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The t-shirt", "t shirt"),
        ("1,000-ish", "1000ish"),
        ("red, white,blue", "red whiteblue"),
        ("3.5 ft.", "3.5 ft"),
        ("none", "0"),
        ("dont know: Im", "don't know: im"),
    ],
)
def test_vqa_normalisation(answer, expected):
    assert normalise(answer) == expected


def test_vqa_contractions_do_what_the_official_table_does(real_data):
    lines = (real_data / "vqa/contractions.tsv").read_text().splitlines()
    pairs = (line.split("\t") for line in lines)
    assert {a: b for a, b in pairs if a != b and a.islower()} == vqa_accuracy.CONTRACTIONS
