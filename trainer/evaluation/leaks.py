"""Finds the held-out triplets of a graph that a model was trained on, in any of its runs."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from schemas.records import Triplet
from schemas.runtime.hashing import Hashes
from schemas.seen_data import SeenData, fact_hashes
from schemas.shard_reader import ShardReader
from trainer.checkpoint.checkpoints import UNKNOWN_TEXTS
from trainer.checkpoint.loading import LoadedModel, build_checksum
from trainer.evaluation.graphs import Fact, LinkGraph


def seen_facts(
    facts: list[Fact],
    graph: LinkGraph,
    build: ShardReader,
    source: str,
    models: Sequence[LoadedModel],
) -> np.ndarray:
    """For each fact, whether a model was trained on it, or on any fact with the same two ends.

    What a supplied split itself puts into training does not count: published figures allow it.
    """

    def triplets(facts: list[Fact]) -> list[Triplet]:
        ends = graph.entities
        return [Triplet(source, ends[head], relation, ends[tail]) for head, relation, tail in facts]

    def own_training() -> Hashes:
        return fact_hashes(triplets([*graph.facts["train"], *graph.in_subgraphs]))[0]

    seen, allowed = reduce(or_, (model.seen for model in models)), SeenData().facts
    if build.manifest.sources[source].supplied_split:
        allowed = own_training()
    elif any(build_checksum(build) in model.unlisted_data for model in models):
        seen |= SeenData(facts=own_training())
    return seen.knows(triplets(facts), allowed)


def unlisted_data_note(model: LoadedModel, build: ShardReader) -> str | None:
    if set(model.unlisted_data) <= {build_checksum(build), UNKNOWN_TEXTS}:
        return None
    return (
        f"NOT KNOWN TO BE CLEAN: {model.name} may have been trained on other shards that hold "
        "these triplets. Shards and models from before 0.4.0 do not list their facts."
    )
