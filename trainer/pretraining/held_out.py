"""Scores a model on the dev triplets of a build, while it trains."""

import json
from collections import defaultdict
from itertools import compress
from typing import Any

import torch

from schemas.io import storage
from schemas.records import Record, Triplet
from schemas.runtime.console import print_table, say
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData
from schemas.shard_reader import ShardReader
from trainer.config.model import Precision
from trainer.inference.encoding import encode_queries
from trainer.inference.ranking import ranks
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import Query
from trainer.pretraining.collate import identities
from trainer.pretraining.losses import same_entity, same_modality, true_answers
from trainer.pretraining.samples import TripletSample, draw_triplet

TRIPLETS_PER_SOURCE = 512


def dev_samples(
    build: ShardReader, seen: SeenData, offered: SeenData
) -> dict[str, list[TripletSample]]:
    """The same samples and draws whatever the run's seed, so that runs can be compared.

    Triplets that the model has `seen` in earlier runs, beyond what this build has `offered`, are
    left out.
    """
    records: dict[str, list[tuple[str, Record]]] = defaultdict(list)
    for shard, numbers in build.shards("held_out"):
        wanted = TRIPLETS_PER_SOURCE - len(records[shard.source])
        records[shard.source] += [
            (key, record)
            for key, record in build.read(numbers[: 2 * wanted])
            if isinstance(record.value, Triplet) and record.value.split == "dev"
        ][:wanted]
    samples = {}
    for source, found in records.items():
        is_seen = seen.knows([record.value for _, record in found], allowed=offered.facts)
        if is_seen.any():
            say(f"Left out {is_seen.sum():,} dev triplets of {source} that an earlier run saw.")
        if unseen := list(compress(found, ~is_seen)):
            samples[source] = [draw_triplet(record, stable_hash(key)) for key, record in unseen]
    return samples


def score(
    model: KnowledgeClip, samples: dict[str, list[TripletSample]], precision: Precision
) -> list[dict[str, Any]]:
    return [{"source": name, **_score(model, group, precision)} for name, group in samples.items()]


def print_change(log_url: str) -> None:
    """The first scores of a run beside its last."""
    rows = [json.loads(line) for line in storage.read_bytes(log_url).splitlines()]
    first = {row["source"]: row for row in reversed(rows)}
    last = {row["source"]: row for row in rows}
    table = [
        [
            source,
            row["triplets"],
            name.replace("_", " "),
            f"{first[source][name]:.3f}",
            f"{value:.3f}",
        ]
        for source, row in last.items()
        for name, value in row.items()
        if isinstance(value, float)
    ]
    if table:
        print_table(["held out (dev)", "triplets", "score", "before", "after"], table)


@torch.no_grad()
def _score(
    model: KnowledgeClip, samples: list[TripletSample], precision: Precision
) -> dict[str, Any]:
    """Each tail is ranked among the samples' distinct tails of its modality, filtered."""
    queries = [Query(s.head.part, s.relation) for s in samples]
    queries += [Query(tail=s.tail.part) for s in samples]
    asked, tails_y = encode_queries(model, queries, precision).cpu().chunk(2)
    r = encode_queries(
        model, [Query(s.head.part, None, s.tail.part) for s in samples], precision, r=True
    )
    relations = long_tensor([model.config.relations.index(s.relation) for s in samples])

    heads, tails = identities([s.head for s in samples]), identities([s.tail for s in samples])
    alike = same_modality(tails, tails)
    repeats = (same_entity(tails, tails) & alike).tril(-1).any(1)
    rivals = alike & ~repeats & ~true_answers(heads, relations, tails, tails)
    rank = ranks(asked @ tails_y.T, torch.eye(len(samples), dtype=torch.bool), rivals)
    guessed = model.relation_logits(r).argmax(1).cpu()
    return {
        "triplets": len(samples),
        "tail_accuracy": (rank == 1).float().mean().item(),
        "tail_mrr": (1 / rank).mean().item(),
        "relation_accuracy": (guessed == relations).float().mean().item(),
    }
