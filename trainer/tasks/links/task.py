"""The links task: rank each held-out tail among all entities of its graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.errors import require
from schemas.manifest import choose_sources
from schemas.relations import reversed_phrase
from schemas.runtime.console import say
from schemas.runtime.hashing import Hashes
from schemas.seen_data import SeenData, fact_hashes
from schemas.shard_reader import ShardReader
from schemas.splits import parse_split
from trainer.checkpoint.checkpoints import UNKNOWN_TEXTS
from trainer.checkpoint.loading import build_checksum
from trainer.config.model import Precision
from trainer.config.tasks import EvaluateConfig, LinksConfig, TaskData
from trainer.engine.messages import describe_fact
from trainer.engine.ranks import World
from trainer.inference.link_ranking import Fact
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.tasks.base import ModelPair, Scores, Task
from trainer.tasks.links.graph import LinkGraph
from trainer.tasks.links.predictors import FactValues, LinkPredictor
from trainer.tasks.metrics import mean


class HeldOutFact(NamedTuple):
    graph: LinkGraph
    fact: Fact


class LinkPrediction(Task):
    """Compares the checkpoint with the baseline and with training frequencies.

    Results are given for all graphs together, for each graph, and for each of its relations.
    """

    examples: list[HeldOutFact]
    name = "links"
    unit = "triplets"
    scale = 1  # as link prediction is published
    decimals = 4

    def __init__(self, data: TaskData, options: LinksConfig) -> None:
        self._reader = ShardReader(data.data)
        self._heads = options.heads
        self.split = parse_split(data.split or "test") or ""
        require(self.split in ("dev", "test"), f"--split {data.split} is not one of: dev, test.")
        graphs = [
            LinkGraph(self._reader, source, options.by_picture)
            for source in self._choose_sources(data, options)
        ]
        self.examples = [HeldOutFact(graph, f) for graph in graphs for f in graph.facts[self.split]]
        ends = "heads and tails are ranked" if options.heads else "tails only, not heads"
        self.legend = [
            f"Filtered ranks: {ends}.",
            "mrr is the usual metric. mrr_without_self leaves out the query's own entity.",
            "A triplet counts as trained on if a model saw its two ends linked in any way.",
        ]

    @classmethod
    def for_evaluation(cls, config: EvaluateConfig, world: World) -> Self:
        return cls(config.data, config.links)

    def _choose_sources(self, data: TaskData, options: LinksConfig) -> list[str]:
        """Returns the sources that the flags name, or else all that have the split."""
        counts = {name: report.counts for name, report in self._reader.manifest.sources.items()}
        sources = [name for name in counts if getattr(counts[name], self.split)]
        require(
            sources,
            f"{self._reader.url} holds no {self.split} triplets. Build a graph with --held-out.",
        )
        has_images = any(counts[name].images for name in sources)
        require(has_images or not options.by_picture, "--by-picture needs a graph with images.")
        asked = [*options.sources, data.subset] if data.subset else options.sources
        return choose_sources(asked, sources)

    def _facts_by_graph(self) -> dict[LinkGraph, list[Fact]]:
        """Groups the current examples, whose order it keeps: each graph's are adjacent."""
        facts = defaultdict(list)
        for graph, fact in self.examples:
            facts[graph].append(fact)
        return facts

    def find_seen(self, models: ModelPair) -> np.ndarray:
        return np.concatenate(
            [
                self._seen_facts(facts, graph, models)
                for graph, facts in self._facts_by_graph().items()
            ]
        )

    def _seen_facts(self, facts: list[Fact], graph: LinkGraph, models: ModelPair) -> np.ndarray:
        """Returns, for each fact, whether a model was trained on a fact with the same ends."""
        seen = models.checkpoint.seen | models.baseline.seen
        allowed = SeenData().facts
        if self._reader.manifest.sources[graph.source].supplied_split:
            # Published results allow whatever the supplied split itself puts into training.
            allowed = _training_hashes(graph)
        elif any(build_checksum(self._reader) in model.unlisted_data for model in models):
            # A model trained on these shards, whose format is too old to list their facts.
            seen |= SeenData(facts=_training_hashes(graph))
        return seen.seen_mask(list(map(graph.triplet, facts)), allowed)

    def score(self, models: Sequence[KnowledgeClip], precision: Precision) -> Scores:
        values: list[dict[str, FactValues]] = []  # for each graph, by role
        by_source = {}
        for graph, facts in self._facts_by_graph().items():
            _preview(facts, graph)
            by_role = LinkPredictor(graph, facts, self._heads).predict(models, precision)
            values.append(by_role)
            by_source[graph.source] = _graph_scores(by_role, facts, graph)
        overall = {
            role: {name: mean(np.concatenate([v[role][name] for v in values])) for name in names}
            for role, names in values[0].items()
        }
        return Scores(
            overall,
            range(len(self.examples)),
            divided_by="source",
            subsets=by_source,
            parts=(part for graph in self._facts_by_graph() for part in graph.parts),
        )

    def all_seen_message(self) -> str:
        return (
            f"a model was trained on all {len(self.examples):,} {self.split} triplets of "
            f"{self._reader.url}, from other shards. Score it on those, or pass --include-seen."
        )

    def caveats(self, models: ModelPair) -> Iterator[str]:
        for model in models:
            if set(model.unlisted_data) - {build_checksum(self._reader), UNKNOWN_TEXTS}:
                yield (
                    f"NOT KNOWN TO BE CLEAN: {model.name} may have been trained on other shards "
                    "that hold these triplets. Shards and models from before 0.4.0 do not list "
                    "their facts."
                )
        for graph, facts in self._facts_by_graph().items():
            if repeats := graph.count_in_training(facts):
                yield f"{graph.source}: its own training split has {repeats:,} of these triplets."
        classes = models.checkpoint.model.config.relations
        reverse = reversed_phrase(self.examples[0].fact.relation)
        if self._heads and classes and reverse not in classes:
            yield "The checkpoint was not trained with --reverse, so heads are new to it."

    def json_fields(self, models: ModelPair, notes: list[str]) -> dict[str, Any]:
        return {
            "models": {role: loaded.name for role, loaded in models._asdict().items()},
            "heads_ranked": self._heads,
            "notes": notes,
        }


def _training_hashes(graph: LinkGraph) -> Hashes:
    return fact_hashes(map(graph.triplet, [*graph.facts["train"], *graph.subgraph_facts]))[0]


def _graph_scores(by_role: dict[str, FactValues], facts: list[Fact], graph: LinkGraph) -> Scores:
    """Returns the scores of one graph's facts, with a subset for each relation."""

    def scores(rows: np.ndarray, **fields: Any) -> Scores:
        metrics = {
            role: {name: mean(column[rows]) for name, column in values.items()}
            for role, values in by_role.items()
        }
        return Scores(metrics, range(len(rows)), **fields)

    relations = np.array([fact.relation for fact in facts])
    return scores(
        np.arange(len(facts)),
        counts={"entities": len(graph.entities)},
        divided_by="relation",
        subsets={
            str(name): scores(np.flatnonzero(relations == name), has_intervals=False)
            for name in np.unique(relations)
        },
    )


def _preview(facts: list[Fact], graph: LinkGraph) -> None:
    """Prints the first facts, for a person to check that the graph was understood."""
    entities = len(graph.entities)
    say(f"Ranking {len(facts):,} triplets of {graph.source} among {entities:,}, such as:")
    for fact in facts[:3]:
        say(f"  {describe_fact(graph.triplet(fact))}")
