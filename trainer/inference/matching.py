"""Matches queries with candidates by the cosine of their embeddings, as a `MatchingTask` does."""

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

TOP_K = 5


@dataclass(frozen=True)
class Matching:
    """A set of queries, each of which should be most similar to its right candidates.

    Attributes:
        name: The heading of its examples in --report.
        queries: What is asked.
        candidates: The prompts of each candidate, whose embedding is their mean.
        right: For each query, the numbers of its right candidates and what each is worth.
        kind: Decides the loss in fine-tuning. With "labels", all queries choose from one fixed
            set. With "gallery", each query finds its partner among the other queries' partners.
            With "graded", each query has one candidate, whose worth is how similar the two are.
        options: For each query, the few candidates that it chooses from. By default, all.
    """

    name: str
    queries: list[Query]
    candidates: list[list[Query]]
    right: list[dict[int, float]]
    kind: Literal["labels", "gallery", "graded"] = "labels"
    options: Sequence[tuple[int, ...]] | None = None

    @property
    def all_queries(self) -> list[Query]:
        """Everything that must be embedded: the queries, and then the candidates' prompts."""
        return [*self.queries, *(prompt for prompts in self.candidates for prompt in prompts)]


class MatchResult(NamedTuple):
    """What one model chose in a matching."""

    rank: np.ndarray  # [queries]: the rank of the best right candidate
    top: np.ndarray  # [queries, up to TOP_K]: the most similar candidates, in order
    cosine: np.ndarray  # [queries]: the similarity to the first of those
    vectors: Tensor = torch.empty(0)  # the embeddings of the matching's `all_queries`

    @property
    def best(self) -> np.ndarray:
        return self.top[:, 0]


class Distinct(NamedTuple):
    firsts: list[int]  # for each distinct key, the position where it first occurs
    numbers: list[int]  # for each key, its number among the distinct ones


def distinct(keys: Sequence[Hashable]) -> Distinct:
    """Numbers the distinct keys in the order of their first occurrence.

    Tasks use this to merge candidates that the model cannot tell apart, which would otherwise tie.
    """
    number_of: dict[Hashable, int] = {}
    numbers = [number_of.setdefault(key, len(number_of)) for key in keys]
    return Distinct(np.unique(numbers, return_index=True)[1].tolist(), numbers)


def solve(
    models: Sequence[KnowledgeClip], matchings: Sequence[Matching], precision: Precision
) -> list[list[MatchResult]]:
    """Returns each model's result for each matching.

    Everything is embedded in one pass, since the matchings share their images and texts.
    """
    queries = [matching.all_queries for matching in matchings]
    flat = [query for group in queries for query in group]
    return [
        list(map(match, matchings, vectors.split(list(map(len, queries)))))
        for vectors in encode_queries_by_model(models, flat, precision)
    ]


def match(matching: Matching, vectors: Tensor) -> MatchResult:
    """Ranks the candidates for each query, given the embeddings of `matching.all_queries`."""
    device = vectors.device
    queries, prompts = vectors.tensor_split([len(matching.queries)])
    candidate_of = [number for number, group in enumerate(matching.candidates) for _ in group]
    sums = vectors.new_zeros(len(matching.candidates), vectors.shape[1])
    candidates = F.normalize(sums.index_add(0, long_tensor(candidate_of).to(device), prompts))

    chunks = []
    for rows in row_chunks(len(queries), len(candidates)):
        # `columns` says which candidate each score belongs to.
        if matching.options:
            columns = long_tensor(matching.options[rows]).to(device)
            scores = (queries[rows, None] * candidates[columns]).sum(2)
        else:
            scores = queries[rows] @ candidates.T
            columns = torch.arange(len(candidates), device=device).expand_as(scores)
        is_right = torch.zeros(len(scores), len(candidates), dtype=torch.bool, device=device)
        cells = [
            (row, number) for row, right in enumerate(matching.right[rows]) for number in right
        ]
        is_right[long_tensor(cells).view(-1, 2).to(device).unbind(1)] = True
        cosines, top = scores.topk(min(TOP_K, scores.shape[1]))
        rank = ranks(scores, is_right.gather(1, columns))
        chunks.append((rank, columns.gather(1, top), cosines[:, 0]))
    all_ranks, tops, top_cosines = (torch.cat(x).cpu().numpy() for x in zip(*chunks, strict=True))
    return MatchResult(all_ranks, tops, top_cosines, vectors)
