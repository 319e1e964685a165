import torch

from trainer.inference.ranking import ranks


def test_ties_take_the_middle_rank():
    scores = torch.tensor([[1.0, 1, 1, 1, 1], [3, 2, 2, 9, 0], [torch.nan, 1, 1, 1, 1]])
    right = torch.tensor([[1, 0, 0, 0, 0], [0, 1, 0, 0, 1], [1, 0, 0, 0, 0]]).bool()
    assert ranks(scores, right).tolist() == [3, 3.5, 5]
    candidate_mask = scores < 5
    assert ranks(scores, right, candidate_mask).tolist() == [3, 2.5, 5]
