"""Filtered ranking for link prediction, shared by the links task and a run's dev scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainer.inference.ranking import ranks, row_chunks
from trainer.model.packer import long_tensor
from trainer.model.queries import LazyImage, Part


class Fact(Struct, frozen=True, gc=False):
    """A triplet whose ends are positions in a list of entities."""

    head: int
    relation: str
    tail: int


class LinkRanks(NamedTuple):
    """The rank of each question's tail."""

    usual: Tensor
    without_self: Tensor  # when the head and its duplicates are not candidates


class LinkRanker:
    """Ranks the tail of each question (head, relation, ?) among the entities of its modality.

    The ranking is filtered: other true tails of the same head and relation are masked out.

    Args:
        questions: The facts whose tails are ranked.
        known: Every true fact, the questions included.
        parts: The text or image that stands for each entity.
        groups: A number for each entity, which duplicates share. The model cannot tell duplicates
            apart, so what is true of one counts as true of all.
        is_candidate: [entities], those that compete with the answer. By default, all do.
    """

    def __init__(
        self,
        questions: Sequence[Fact],
        known: Iterable[Fact],
        parts: Sequence[Part],
        groups: Sequence[int],
        is_candidate: Tensor | bool = True,
    ) -> None:
        self._questions = questions
        self._groups = groups
        self._is_candidate = is_candidate
        self._is_image = torch.tensor([isinstance(part, LazyImage) for part in parts])
        self._members: dict[int, list[int]] = defaultdict(list)
        for entity, group in enumerate(groups):
            self._members[group].append(entity)
        # The groups of the true tails, for each head and relation that is asked about.
        self._true_tails = {(groups[fact.head], fact.relation): set[int]() for fact in questions}
        for fact in known:
            if (key := (groups[fact.head], fact.relation)) in self._true_tails:
                self._true_tails[key].add(groups[fact.tail])

    def rank(self, scores_of: Callable[[slice], Tensor]) -> LinkRanks:
        """Ranks in bounded memory. `scores_of(rows)` returns the scores [rows, entities]."""
        chunks = [
            self._rank_chunk(self._questions[rows], scores_of(rows))
            for rows in row_chunks(len(self._questions), len(self._groups))
        ]
        return LinkRanks(*map(torch.cat, zip(*chunks, strict=True)))

    def rank_by_cosine(self, questions_y: Tensor, entities_y: Tensor) -> LinkRanks:
        """Ranks by the unit vectors Y(h,r,-) of the questions and Y(-,-,t) of the entities."""
        return self.rank(lambda rows: questions_y[rows] @ entities_y.T)

    def _rank_chunk(self, questions: Sequence[Fact], scores: Tensor) -> LinkRanks:
        tails = long_tensor([fact.tail for fact in questions])
        mask = (self._is_image[tails, None] == self._is_image) & self._is_candidate
        for row, fact in zip(mask, questions, strict=True):
            true_groups = self._true_tails[self._groups[fact.head], fact.relation]
            row[[entity for group in true_groups for entity in self._members[group]]] = False
        right = torch.zeros_like(mask).scatter_(1, tails[:, None], True)
        matrices = scores, right.to(scores.device), mask.to(scores.device)
        usual = ranks(*matrices).cpu()

        # Rank the answer among the head's duplicates alone, and take their places off. That
        # touches a few columns, where a second ranking would touch all of them.
        columns = pad_sequence(
            [long_tensor([f.tail, *self._members[self._groups[f.head]]]) for f in questions],
            batch_first=True,
            padding_value=-1,
        )
        columns = columns.where(columns >= 0, tails[:, None]).to(scores.device)
        heads_ahead = ranks(*(matrix.gather(1, columns) for matrix in matrices)).cpu() - 1
        is_loop = torch.tensor([fact.head == fact.tail for fact in questions])  # always a miss
        return LinkRanks(usual, (usual - heads_ahead).masked_fill(is_loop, torch.inf))
