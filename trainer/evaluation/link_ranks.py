"""Filtered ranks of held-out ends among all entities of a graph, and guesses of the relation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from schemas.relations import reversed_phrase
from trainer.config.model import Precision
from trainer.evaluation.graphs import Fact, LinkGraph
from trainer.inference import link_ranking
from trainer.inference.encoding import encode_queries, encode_queries_by_model
from trainer.inference.link_ranking import LinkRanker, LinkRanks
from trainer.inference.matching import distinct
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import Query


class Outcome(NamedTuple):
    ranks: np.ndarray  # [facts, ends]: of the tail, and of the head if it was asked for
    ranks_without_self: np.ndarray  # the same, if the entity asked about is no candidate
    relation_right: np.ndarray


class LinkScorer:
    """A head is ranked as the tail of the reversed fact.

    Entities that look the same to the model form a group: what is true of one is true of all.
    """

    def __init__(self, graph: LinkGraph, facts: list[Fact], heads: bool) -> None:
        self._graph, self._heads, self.facts = graph, heads, facts
        self._questions = self._directed(self.facts)
        self._group_of = distinct(graph.looks)[1]
        known = self._directed([*chain(*graph.facts.values()), *graph.in_subgraphs])
        self._ranker = LinkRanker(
            list(starmap(link_ranking.Fact, self._questions)),
            starmap(link_ranking.Fact, known),
            graph.parts,
            self._group_of,
        )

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
            ranked = self._ranker.rank_by_cosine(queries, candidates)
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

        return self._outcome(self._ranker.rank(scores), self._graph.relations[:1] * len(self.facts))

    def _outcome(self, ranked: LinkRanks, guesses: list[str]) -> Outcome:
        right = [guess == fact[1] for guess, fact in zip(guesses, self.facts, strict=True)]
        usual, without_self = torch.stack(ranked).view(2, -1, len(self.facts)).mT.numpy()
        return Outcome(usual, without_self, np.array(right))
