"""Filtered ranks of held-out ends among all entities of a graph, and guesses of the relation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from schemas.relations import reversed_phrase
from trainer.config.model import Precision
from trainer.evaluation.graphs import Fact, LinkGraph
from trainer.inference.encoding import encode_queries, encode_queries_by_model
from trainer.inference.matching import SCORES_AT_ONCE, distinct
from trainer.inference.ranking import ranks
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import LazyImage, Query


class Outcome(NamedTuple):
    ranks: np.ndarray  # [facts, ends]: of the tail, and of the head if it was asked for
    ranks_without_self: np.ndarray  # the same, if the entity asked about is no candidate
    relation_right: np.ndarray


class LinkRanker:
    """A head is ranked as the tail of the reversed fact.

    Entities that look the same to the model form a group: what is true of one is true of all.
    """

    def __init__(self, graph: LinkGraph, facts: list[Fact], heads: bool) -> None:
        self._graph, self._heads, self.facts = graph, heads, facts
        self._questions = self._directed(self.facts)
        self._is_image = torch.tensor([isinstance(part, LazyImage) for part in graph.parts])
        self._group_of = group_of = distinct(graph.looks)[1]
        self._members: dict[int, list[int]] = defaultdict(list)
        for entity, group in enumerate(group_of):
            self._members[group].append(entity)
        self._answers = {(group_of[head], r): set[int]() for head, r, _ in self._questions}
        for known in (*graph.facts.values(), graph.in_subgraphs):
            for head, relation, tail in self._directed(known):
                self._answers.get((group_of[head], relation), set()).add(group_of[tail])

    def count_in_training(self) -> int:
        """How many of the facts a supplied split also trains on, as the model sees them."""
        group = self._group_of
        training = {(group[h], r, group[t]) for h, r, t in self._graph.facts["train"]}
        return sum((group[h], r, group[t]) in training for h, r, t in self.facts)

    def _directed(self, facts: list[Fact]) -> list[Fact]:
        backwards = [(t, reversed_phrase(r), h) for h, r, t in facts if self._heads]
        return [*facts, *backwards]

    @torch.no_grad()
    def by_models(self, models: Sequence[KnowledgeClip], precision: Precision) -> list[Outcome]:
        """A model with no class for the graph's relations takes the phrase nearest to Y(h,-,t)."""
        parts, phrases = self._graph.parts, self._graph.relations
        links = [Query(parts[head], None, parts[tail]) for head, _, tail in self.facts]
        asked = [
            [Query(parts[head], relation) for head, relation, _ in self._questions],
            [Query(tail=part) for part in parts],
            links,
            [Query(tail=phrase) for phrase in phrases],
        ]
        vectors, outcomes = encode_queries_by_model(models, list(chain(*asked)), precision), []
        for model, found in zip(models, vectors, strict=True):
            queries, candidates, links_y, phrases_y = found.split(list(map(len, asked)))
            scores, classes = links_y @ phrases_y.T, model.config.relations
            if set(phrases) <= set(classes):
                logits = model.relation_logits(encode_queries(model, links, precision, r=True))
                scores = logits[:, [classes.index(phrase) for phrase in phrases]]
            guesses = [phrases[best] for best in scores.argmax(1).tolist()]
            ranked = self._rank(partial(_cosines, queries, candidates))
            outcomes.append(self._outcome(ranked, guesses))
        return outcomes

    def by_frequency(self) -> Outcome:
        """A candidate scores as often as it completes the relation in training."""
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for _, relation, tail in self._directed(self._graph.facts["train"]):
            counts[relation][tail] += 1
        sparse = {
            r: (long_tensor(list(c)), long_tensor(list(c.values())).float())
            for r, c in counts.items()
        }

        def scores(rows: slice) -> Tensor:
            found = torch.zeros(len(self._questions[rows]), len(self._graph.parts))
            for row, (_, relation, _) in zip(found, self._questions[rows], strict=True):
                if relation in sparse:
                    row[sparse[relation][0]] = sparse[relation][1]
            return found

        return self._outcome(self._rank(scores), self._graph.relations[:1] * len(self.facts))

    def _rank(self, scores_of: Callable[[slice], Tensor]) -> Tensor:
        """Filtered ranks, as [2, questions]: the usual ones, and those without the head itself.

        The rivals are all entities of the answer's modality that are no true answer.
        """
        pieces, step = [], max(1, SCORES_AT_ONCE // len(self._is_image))
        for rows in (slice(start, start + step) for start in range(0, len(self._questions), step)):
            questions, scores = self._questions[rows], scores_of(rows)
            heads, tails = (
                long_tensor([question[end] for question in questions]) for end in (0, 2)
            )
            rivals = self._is_image[tails, None] == self._is_image
            for row, (head, relation, _) in zip(rivals, questions, strict=True):
                groups = self._answers[self._group_of[head], relation]
                row[[entity for group in groups for entity in self._members[group]]] = False
            right = torch.zeros_like(rivals).scatter_(1, tails[:, None], True)
            right, rivals = right.to(scores.device), rivals.to(scores.device)
            usual = ranks(scores, right, rivals).cpu()
            # Rank the answer among the head's own group alone, to take that group's places off.
            own = [long_tensor([t, *self._members[self._group_of[h]]]) for h, _, t in questions]
            columns = pad_sequence(own, batch_first=True, padding_value=-1)
            columns = columns.where(columns >= 0, tails[:, None]).to(scores.device)
            ahead = ranks(*(x.gather(1, columns) for x in (scores, right, rivals))).cpu() - 1
            without_self = (usual - ahead).masked_fill(heads == tails, torch.inf)  # a loop misses
            pieces.append(torch.stack([usual, without_self]))
        return torch.cat(pieces, 1)

    def _outcome(self, ranked: Tensor, guesses: list[str]) -> Outcome:
        right = [guess == fact[1] for guess, fact in zip(guesses, self.facts, strict=True)]
        usual, without_self = ranked.view(2, -1, len(self.facts)).mT.numpy()
        return Outcome(usual, without_self, np.array(right))


def _cosines(queries: Tensor, candidates: Tensor, rows: slice) -> Tensor:
    return queries[rows] @ candidates.T
