"""Finds the held-out triplets of a graph that a model was trained on, in any of its runs."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from schemas.hashing import Hashes
from schemas.reader import Build
from schemas.records import Triplet
from schemas.seen import Seen, fact_hashes
from trainer.checkpoints import UNKNOWN_TEXTS
from trainer.evaluation.graphs import Fact, Graph
from trainer.trained import Trained, build_checksum


def seen_facts(
    facts: list[Fact], graph: Graph, build: Build, source: str, models: Sequence[Trained]
) -> np.ndarray:
    """For each fact, whether a model was trained on it, or on any fact with the same two ends.

    What a supplied split itself puts into training does not count: published figures allow it.
    """

    def triplets(facts: list[Fact]) -> list[Triplet]:
        ends = graph.entities
        return [Triplet(source, ends[head], relation, ends[tail]) for head, relation, tail in facts]

    def own_training() -> Hashes:
        return fact_hashes(triplets([*graph.facts["train"], *graph.in_subgraphs]))[0]

    seen, allowed = reduce(or_, (model.seen for model in models)), Seen().facts
    if build.manifest.sources[source].supplied_split:
        allowed = own_training()
    elif any(build_checksum(build) in model.unlisted_data for model in models):
        seen |= Seen(facts=own_training())
    return seen.knows(triplets(facts), allowed)


def unlisted_data_note(model: Trained, build: Build) -> str | None:
    if set(model.unlisted_data) <= {build_checksum(build), UNKNOWN_TEXTS}:
        return None
    return (
        f"NOT KNOWN TO BE CLEAN: {model.name} may have been trained on other shards that hold "
        "these triplets. Shards and models from before 0.4.0 do not list their facts."
    )
