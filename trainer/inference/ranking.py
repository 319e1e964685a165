"""Computes the rank of the right answer among scored candidates."""

import torch
from torch import Tensor

MAX_SCORES_IN_MEMORY = 1 << 24


def ranks(scores: Tensor, right: Tensor, candidate_mask: Tensor | None = None) -> Tensor:
    """Returns the rank, from 1, of each row's best right candidate.

    All arguments are [queries, candidates]. Only wrong candidates can come ahead of the answer,
    and with `candidate_mask` only those that it marks. A tie takes the middle rank, so a
    model that gives every candidate the same score is not taken for perfect.
    """
    scores = scores.nan_to_num(-torch.inf)
    best = scores.where(right, -torch.inf).amax(1, keepdim=True)
    wrong = ~right if candidate_mask is None else candidate_mask & ~right
    # A higher score costs two half places, and a tie costs one.
    half_places = ((scores > best) & wrong).byte() + ((scores >= best) & wrong)
    return 1 + half_places.sum(1, dtype=torch.int32) / 2


def row_chunks(rows: int, columns: int) -> list[slice]:
    """Cuts the rows of a score matrix into slices that each fit in memory."""
    step = max(1, MAX_SCORES_IN_MEMORY // columns)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
