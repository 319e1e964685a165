"""Finds the held-out triplets that a model was trained on, in any of its runs."""

import numpy as np

from schemas.runtime.hashing import Hashes
from schemas.seen_data import SeenData, fact_hashes
from schemas.shard_reader import ShardReader
from trainer.checkpoint.checkpoints import UNKNOWN_TEXTS
from trainer.checkpoint.loading import LoadedModel, build_checksum
from trainer.inference.link_ranking import Fact
from trainer.tasks.base import ModelPair
from trainer.tasks.links.graph import LinkGraph


def seen_facts(
    facts: list[Fact], graph: LinkGraph, reader: ShardReader, models: ModelPair
) -> np.ndarray:
    """Returns, for each fact, whether a model was trained on any fact with the same two ends."""
    seen = models.checkpoint.seen | models.baseline.seen
    allowed = SeenData().facts
    if reader.manifest.sources[graph.source].supplied_split:
        # Published results allow whatever the supplied split itself puts into training.
        allowed = _training_hashes(graph)
    elif any(build_checksum(reader) in model.unlisted_data for model in models):
        # A model trained on these shards, whose format is too old to list their facts.
        seen |= SeenData(facts=_training_hashes(graph))
    return seen.seen_mask(list(map(graph.triplet, facts)), allowed)


def has_unlisted_facts(model: LoadedModel, reader: ShardReader) -> bool:
    """Returns whether a model was trained on other shards, which did not list their facts."""
    return not set(model.unlisted_data) <= {build_checksum(reader), UNKNOWN_TEXTS}


def count_in_training(facts: list[Fact], graph: LinkGraph) -> int:
    """Counts the facts that the graph's own training split has too, as the model sees them."""

    def as_seen(fact: Fact) -> tuple[int, str, int]:
        return graph.groups[fact.head], fact.relation, graph.groups[fact.tail]

    training = set(map(as_seen, graph.facts["train"]))
    return sum(as_seen(fact) in training for fact in facts)


def _training_hashes(graph: LinkGraph) -> Hashes:
    return fact_hashes(map(graph.triplet, [*graph.facts["train"], *graph.subgraph_facts]))[0]
