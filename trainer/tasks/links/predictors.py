"""Predicts the ends and relations of held-out facts, by a model or by training frequencies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from schemas.relations import reversed_phrase
from trainer.config.model import Precision
from trainer.inference.encoding import encode_queries, encode_queries_by_model
from trainer.inference.link_ranking import Fact, LinkRanker, LinkRanks
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import Query
from trainer.tasks.links.graph import LinkGraph

FactValues = dict[str, np.ndarray]  # for each metric, the value of each fact. The score is the mean


class LinkPredictor:
    """Scores the `facts` of one graph. With `heads`, it also ranks the tails of their reverses."""

    def __init__(self, graph: LinkGraph, facts: list[Fact], heads: bool) -> None:
        self._graph = graph
        self._facts = facts
        self._heads = heads
        self._questions = list(self._directed(facts))
        known = self._directed([*chain(*graph.facts.values()), *graph.subgraph_facts])
        self._ranker = LinkRanker(self._questions, known, graph.parts, graph.groups)

    @torch.no_grad()
    def by_models(self, models: Sequence[KnowledgeClip], precision: Precision) -> list[FactValues]:
        """Ranks by the cosine of Y(h,r,-) and Y(-,-,t), and guesses relations from R(h,-,t).

        A model that has no class for one of the graph's relations, such as plain CLIP, guesses the
        relation whose phrase is nearest to Y(h,-,t).
        """
        parts = self._graph.parts
        relations = self._graph.relations()
        links = [Query(head=parts[fact.head], tail=parts[fact.tail]) for fact in self._facts]
        queries = [
            [Query(parts[fact.head], fact.relation) for fact in self._questions],
            [Query(tail=part) for part in parts],
            links,
            [Query(tail=relation) for relation in relations],
        ]
        vectors = encode_queries_by_model(models, list(chain(*queries)), precision)
        values = []
        for model, y in zip(models, vectors, strict=True):
            questions_y, entities_y, links_y, relations_y = y.split(list(map(len, queries)))
            classes = model.config.relations
            if set(relations) <= set(classes):
                logits = model.relation_logits(encode_queries(model, links, precision, want_r=True))
                relation_scores = logits[:, [classes.index(relation) for relation in relations]]
            else:
                relation_scores = links_y @ relations_y.T
            guesses = [relations[best] for best in relation_scores.argmax(1).tolist()]
            values.append(
                self._values(self._ranker.rank_by_cosine(questions_y, entities_y), guesses)
            )
        return values

    def by_frequency(self) -> FactValues:
        """Ranks by how often an entity is the relation's tail in training.

        The guessed relation is always the commonest one.
        """
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        for fact in self._directed(self._graph.facts["train"]):
            counts[fact.relation][fact.tail] += 1
        tails = {relation: long_tensor(list(c)) for relation, c in counts.items()}
        times = {relation: long_tensor(list(c.values())).float() for relation, c in counts.items()}

        def scores_of(rows: slice) -> Tensor:
            scores = torch.zeros(len(self._questions[rows]), len(self._graph.parts))
            for row, fact in zip(scores, self._questions[rows], strict=True):
                if fact.relation in counts:
                    row[tails[fact.relation]] = times[fact.relation]
            return scores

        guesses = [self._graph.relations()[0]] * len(self._facts)
        return self._values(self._ranker.rank(scores_of), guesses)

    def _directed(self, facts: list[Fact]) -> Iterator[Fact]:
        """Yields the facts, followed by their reverses if heads are ranked."""
        yield from facts
        if self._heads:
            yield from (Fact(f.tail, reversed_phrase(f.relation), f.head) for f in facts)

    def _values(self, ranks: LinkRanks, guesses: list[str]) -> FactValues:
        # Both are [ends, facts]: the tails' ranks, and then the heads' if they were ranked.
        usual, without_self = (r.view(-1, len(self._facts)).double().numpy() for r in ranks)
        values = {"mrr": (1 / usual).mean(0)}
        values |= {f"hits{k}": (usual <= k).mean(0) for k in (1, 3, 10)}
        if self._heads:
            values["tail_mrr"], values["head_mrr"] = 1 / usual
        return values | {
            "mrr_without_self": (1 / without_self).mean(0),
            "relation_accuracy": np.array(guesses) == [fact.relation for fact in self._facts],
        }
