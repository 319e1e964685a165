"""The one mechanism behind every task: embed queries and candidates, and take the most similar."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.config.model import Precision
from trainer.inference.encoding import encode_queries_by_model
from trainer.inference.ranking import ranks, row_chunks
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import Query

TOP = 5


@dataclass(frozen=True)
class Matching:
    name: str
    queries: list[Query]
    candidates: list[list[Query]]  # a candidate is the mean of its prompts
    right: list[dict[int, float]]  # for each query, its right candidates and what each is worth
    # labels: one set for all queries. gallery: each query's partner, among the others' partners.
    # graded: each query's one option, worth their similarity.
    kind: Literal["labels", "gallery", "graded"] = "labels"
    options: list[tuple[int, ...]] | None = None  # if each query has a few candidates of its own

    @property
    def all_queries(self) -> list[Query]:
        return [*self.queries, *(prompt for prompts in self.candidates for prompt in prompts)]


class MatchResult(NamedTuple):
    """A row for each query."""

    rank: np.ndarray  # of its best right candidate
    top: np.ndarray  # its best candidates, in order
    cosine: np.ndarray  # to the best one


def distinct(keys: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """Where each distinct key first stands, and each key's number among the distinct ones.

    Candidates that the model cannot tell apart must be one, or they would be each other's rivals.
    """
    numbers, firsts = dict[Hashable, int](), list[int]()
    for place, key in enumerate(keys):
        if numbers.setdefault(key, len(numbers)) == len(firsts):
            firsts.append(place)
    return firsts, [numbers[key] for key in keys]


def solve(
    models: Sequence[KnowledgeClip], matchings: Sequence[Matching], precision: Precision
) -> list[list[MatchResult]]:
    """For each model. All in one pass, since matchings share their images and texts."""
    asked = [matching.all_queries for matching in matchings]
    found = encode_queries_by_model(
        models, [query for queries in asked for query in queries], precision
    )
    return [list(map(match, matchings, y.split(list(map(len, asked))))) for y in found]


def match(matching: Matching, vectors: Tensor) -> MatchResult:
    """`vectors` are the Y of `matching.all_queries`."""
    device, count = vectors.device, len(matching.queries)
    owners = long_tensor([n for n, prompts in enumerate(matching.candidates) for _ in prompts]).to(
        device
    )
    sums = vectors.new_zeros(len(matching.candidates), vectors.shape[1])
    candidates = F.normalize(sums.index_add(0, owners, vectors[count:]))

    pieces = []
    for part in row_chunks(count, len(candidates)):
        if matching.options:
            columns = long_tensor(matching.options[part]).to(device)
            scores = (vectors[part, None] * candidates[columns]).sum(2)
        else:
            scores = vectors[part] @ candidates.T
            columns = torch.arange(len(candidates), device=device).expand_as(scores)
        right = torch.zeros(len(scores), len(candidates), dtype=torch.bool, device=device)
        marks = [(row, n) for row, credits in enumerate(matching.right[part]) for n in credits]
        right[long_tensor(marks).view(-1, 2).to(device).unbind(1)] = True
        best, places = scores.topk(min(TOP, scores.shape[1]))
        pieces.append(
            (ranks(scores, right.gather(1, columns)), columns.gather(1, places), best[:, 0])
        )
    return MatchResult(*(torch.cat(field).cpu().numpy() for field in zip(*pieces, strict=True)))
