"""Ranking candidates for queries, which every task relies on."""

import torch
import torch.nn.functional as F
from sklearn import metrics as sklearn

from trainer.inference import ranking
from trainer.inference.link_ranking import Fact, LinkRanker
from trainer.inference.matching import Matching, match
from trainer.model.queries import Query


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


def test_link_ranks_leave_out_true_tails_their_duplicates_and_non_candidates():
    """Entity 0 is the head and 1 the answer, and every other entity scores higher."""
    known = [Fact(0, "r", 1), Fact(0, "r", 2), Fact(0, "s", 4)]
    groups = [0, 1, 2, 2, 3, 4]  # 3 is a duplicate of the true tail 2
    scores = torch.tensor([[1.0, 0, 1, 1, 1, 1]])

    def ranks(*is_candidate):
        ranker = LinkRanker(known[:1], known, "abcdef", groups, *is_candidate)
        return [rank.item() for rank in ranker.rank(lambda rows: scores[rows])]

    assert ranks() == [4, 3]  # behind 0, 4 and 5; without the head, behind 4 and 5
    assert ranks(torch.arange(6) != 5) == [3, 2]
