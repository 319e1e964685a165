"""Filtered ranks of held-out ends among all entities of a graph, and guesses of the relation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from schemas.records import Split
from schemas.relations import reversed_phrase
from trainer.embedding import answer, answer_each
from trainer.evaluation.graphs import Fact, Graph
from trainer.matching import SCORES_AT_ONCE
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Picture, Query, longs
from trainer.options import Precision
from trainer.ranking import ranks


class Outcome(NamedTuple):
    ranks: np.ndarray  # [facts, ends]: of the tail, and of the head if it was asked for
    relation_right: np.ndarray


class LinkRanker:
    """A head is ranked as the tail of the reversed fact."""

    def __init__(self, graph: Graph, split: Split, heads: bool) -> None:
        self._graph, self._heads, self.facts = graph, heads, graph.facts[split]
        self._questions = self._directed(self.facts)
        self._is_picture = torch.tensor([isinstance(part, Picture) for part in graph.parts])
        self._answers: dict[tuple[int, str], set[int]] = {q[:2]: set() for q in self._questions}
        for facts in (*graph.facts.values(), graph.in_subgraphs):
            for head, relation, tail in self._directed(facts):
                self._answers.get((head, relation), set()).add(tail)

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
        vectors, outcomes = answer_each(models, list(chain(*asked)), precision), []
        for model, found in zip(models, vectors, strict=True):
            queries, candidates, links_y, phrases_y = found.split(list(map(len, asked)))
            scores, classes = links_y @ phrases_y.T, model.config.relations
            if set(phrases) <= set(classes):
                logits = model.relation_logits(answer(model, links, precision, r=True))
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
        sparse = {r: (longs(list(c)), longs(list(c.values())).float()) for r, c in counts.items()}

        def scores(rows: slice) -> Tensor:
            found = torch.zeros(len(self._questions[rows]), len(self._graph.parts))
            for row, (_, relation, _) in zip(found, self._questions[rows], strict=True):
                if relation in sparse:
                    row[sparse[relation][0]] = sparse[relation][1]
            return found

        return self._outcome(self._rank(scores), self._graph.relations[:1] * len(self.facts))

    def _rank(self, scores_of: Callable[[slice], Tensor]) -> Tensor:
        """Rivals have the answer's modality, and are neither true answers nor the one asked of."""
        pieces, step = [], max(1, SCORES_AT_ONCE // len(self._is_picture))
        for rows in (slice(start, start + step) for start in range(0, len(self._questions), step)):
            questions, scores = self._questions[rows], scores_of(rows)
            heads, tails = (longs([question[end] for question in questions]) for end in (0, 2))
            rivals = self._is_picture[tails, None] == self._is_picture
            for row, (head, relation, _) in zip(rivals, questions, strict=True):
                row[[head, *self._answers[head, relation]]] = False
            right = torch.zeros_like(rivals).scatter_(1, tails[:, None], True)
            found = ranks(scores, right.to(scores.device), rivals.to(scores.device)).cpu()
            pieces.append(found.masked_fill(heads == tails, torch.inf))  # no candidate, so a miss
        return torch.cat(pieces)

    def _outcome(self, ranked: Tensor, guesses: list[str]) -> Outcome:
        right = [guess == fact[1] for guess, fact in zip(guesses, self.facts, strict=True)]
        return Outcome(ranked.view(-1, len(self.facts)).T.numpy(), np.array(right))


def _cosines(queries: Tensor, candidates: Tensor, rows: slice) -> Tensor:
    return queries[rows] @ candidates.T
