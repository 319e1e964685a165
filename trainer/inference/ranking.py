"""Where the right answer stands among the candidates."""

import torch
from torch import Tensor


def ranks(scores: Tensor, right: Tensor, rivals: Tensor | None = None) -> Tensor:
    """The rank of each row's best right candidate among its wrong `rivals`, from 1.

    A tie takes the middle rank, so a model that gives all one score is not taken for perfect.
    """
    scores = scores.nan_to_num(-torch.inf)
    best = scores.where(right, -torch.inf).amax(1, keepdim=True)
    rivals = ~right if rivals is None else rivals & ~right
    halves = ((scores > best) & rivals).byte() + ((scores >= best) & rivals)
    return 1 + halves.sum(1, dtype=torch.int32) / 2
