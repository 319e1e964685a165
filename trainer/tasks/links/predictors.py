"""Predicts the ends and relations of held-out facts, by a model or by training frequencies."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from scipy.sparse import csr_array

from schemas.relations import reversed_phrase
from trainer.config.model import Precision
from trainer.inference.encoding import encode_queries, encode_queries_by_model
from trainer.inference.link_ranking import Fact, LinkRanker, LinkRanks
from trainer.model.knowledge_clip import KnowledgeClip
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

    def predict(
        self, models: Sequence[KnowledgeClip], precision: Precision
    ) -> dict[str, FactValues]:
        """Returns the values by role, for the models that `Task.score` is given."""
        values = self._by_models(models, precision)
        return {"checkpoint": values[0], "baseline": values[-1], "frequency": self._by_frequency()}

    @torch.no_grad()
    def _by_models(self, models: Sequence[KnowledgeClip], precision: Precision) -> list[FactValues]:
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

    def _by_frequency(self) -> FactValues:
        """Ranks by how often an entity is the relation's tail in training.

        The guessed relation is always the commonest one.
        """
        training = list(self._directed(self._graph.facts["train"]))
        relations = {fact.relation for fact in (*training, *self._questions)}
        row_of = {relation: row for row, relation in enumerate(relations)}
        # Each fact adds 1 to the cell of its relation and its tail.
        cells = [row_of[fact.relation] for fact in training], [fact.tail for fact in training]
        counts = csr_array(
            (np.ones(len(training), np.float32), cells), shape=(len(row_of), len(self._graph.parts))
        )
        asked = [row_of[fact.relation] for fact in self._questions]
        ranks = self._ranker.rank(lambda rows: torch.from_numpy(counts[asked[rows]].toarray()))
        return self._values(ranks, [self._graph.relations()[0]] * len(self._facts))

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
