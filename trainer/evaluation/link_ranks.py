"""Filtered ranks of held-out ends among all entities of a graph, and guesses of the relation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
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

    def by_models(self, models: Sequence[KnowledgeClip], precision: Precision) -> list[Outcome]:
        parts = self._graph.parts
        queries = [Query(parts[head], relation) for head, relation, _ in self._questions]
        vectors = answer_each(models, [*queries, *(Query(tail=part) for part in parts)], precision)
        outcomes = []
        for model, found in zip(models, vectors, strict=True):
            asked, candidates = found.split([len(queries), len(parts)])
            ranked = self._rank(partial(_cosines, asked, candidates))
            outcomes.append(self._outcome(ranked, self._guess_relations(model, precision)))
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

    @torch.no_grad()
    def _guess_relations(self, model: KnowledgeClip, precision: Precision) -> list[str]:
        """Among this graph's. A model with no class for them takes the phrase nearest Y(h,-,t)."""
        parts, phrases, classes = self._graph.parts, self._graph.relations, model.config.relations
        links = [Query(parts[head], None, parts[tail]) for head, _, tail in self.facts]
        if set(phrases) <= set(classes):
            logits = model.relation_logits(answer(model, links, precision, r=True))
            scores = logits[:, [classes.index(phrase) for phrase in phrases]]
        else:
            y = answer(model, [*links, *(Query(tail=phrase) for phrase in phrases)], precision)
            scores = y[: len(links)] @ y[len(links) :].T
        return [phrases[best] for best in scores.argmax(1).tolist()]

    def _outcome(self, ranked: Tensor, guesses: list[str]) -> Outcome:
        right = [guess == fact[1] for guess, fact in zip(guesses, self.facts, strict=True)]
        return Outcome(ranked.view(-1, len(self.facts)).T.numpy(), np.array(right))


def _cosines(queries: Tensor, candidates: Tensor, rows: slice) -> Tensor:
    return queries[rows] @ candidates.T
