"""Scores a model on a sample of the dev triplets while it trains, for held_out.jsonl."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F

from schemas.io import storage
from schemas.records import Record, Triplet
from schemas.runtime.console import print_table, say
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData
from schemas.shard_reader import ShardReader
from trainer.config.model import Precision
from trainer.inference.encoding import encode_queries
from trainer.inference.link_ranking import Fact, LinkRanker
from trainer.inference.matching import distinct
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import long_tensor
from trainer.model.queries import Query
from trainer.model.tokenizer import visible_tokens
from trainer.pretraining.samples import SampledEntity, TripletSample, draw_triplet

TRIPLETS_PER_SOURCE = 512


def dev_samples(
    reader: ShardReader, seen: SeenData, offered: SeenData
) -> dict[str, list[TripletSample]]:
    """Returns the first dev triplets of each source.

    The samples and their draws do not depend on the run's seed, so that runs can be compared.
    Triplets that the model has `seen` in earlier runs are left out, except where these shards
    have themselves `offered` them for training.
    """
    records: dict[str, list[tuple[str, Record]]] = defaultdict(list)
    for shard, numbers in reader.shards("held_out"):
        wanted = TRIPLETS_PER_SOURCE - len(records[shard.source])
        records[shard.source] += [
            (key, record)
            for key, record in reader.read(numbers[: 2 * wanted])  # about half are test triplets
            if isinstance(record.value, Triplet) and record.value.split == "dev"
        ][:wanted]
    samples = {}
    for source, dev in records.items():
        is_seen = seen.seen_mask([record.value for _, record in dev], allowed=offered.facts)
        if is_seen.any():
            say(f"Left out {is_seen.sum():,} dev triplets of {source} that an earlier run saw.")
        if unseen := list(compress(dev, ~is_seen)):
            samples[source] = [draw_triplet(record, stable_hash(key)) for key, record in unseen]
    return samples


def score(
    model: KnowledgeClip, samples: dict[str, list[TripletSample]], precision: Precision
) -> list[dict[str, Any]]:
    """Returns a row of metrics for each source."""
    return [{"source": name, **_score(model, group, precision)} for name, group in samples.items()]


def print_change(log_url: str) -> None:
    """Prints the first scores in a run's held_out.jsonl beside the last."""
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
    """Ranks each tail among the samples' distinct tails of its modality, and guesses relations."""
    queries = [Query(s.head.part, s.relation) for s in samples]
    queries += [Query(tail=s.tail.part) for s in samples]
    questions_y, tails_y = encode_queries(model, queries, precision).cpu().chunk(2)
    entities_y = F.pad(tails_y, (0, 0, 0, len(samples)))  # the heads are no candidates
    ranks = _ranker(samples).rank_by_cosine(questions_y, entities_y).usual

    links = [Query(s.head.part, None, s.tail.part) for s in samples]
    logits = model.relation_logits(encode_queries(model, links, precision, want_r=True)).cpu()
    relations = long_tensor([model.config.relations.index(s.relation) for s in samples])
    return {
        "triplets": len(samples),
        "tail_accuracy": (ranks == 1).float().mean().item(),
        "tail_mrr": (1 / ranks).mean().item(),
        "relation_accuracy": (logits.argmax(1) == relations).float().mean().item(),
    }


def _ranker(samples: list[TripletSample]) -> LinkRanker:
    """Returns a ranker whose entities are the samples' tails, followed by their heads."""
    entities = [*(s.tail for s in samples), *(s.head for s in samples)]
    groups = list(_duplicate_groups(entities))
    facts = [Fact(len(samples) + n, s.relation, n) for n, s in enumerate(samples)]
    # A tail that several samples have competes once in each modality.
    tails = distinct([(groups[n], isinstance(s.tail.part, str)) for n, s in enumerate(samples)])
    is_candidate = torch.zeros(len(entities), dtype=torch.bool)
    is_candidate[tails.firsts] = True
    return LinkRanker(facts, facts, [entity.part for entity in entities], groups, is_candidate)


def _duplicate_groups(entities: list[SampledEntity]) -> Iterator[int]:
    """Yields a number for each entity, shared by those with the same id, tokens or pixels."""
    group_of: dict[Hashable, int] = {}
    for number, entity in enumerate(entities):
        part = entity.part
        content = visible_tokens(part) if isinstance(part, str) else entity.digest or entity.id
        group = group_of.setdefault(entity.id, group_of.get(content, number))
        group_of.setdefault(content, group)
        yield group
