"""Describes the training data in words, so that the user can check it before a run starts."""

from collections.abc import Iterator

from schemas.manifest import LONG_TEXTS
from schemas.shard_reader import ShardReader
from trainer.engine.messages import describe_fact, truncation_note
from trainer.model.packer import Packer
from trainer.pretraining.stream import Stream


def describe_data(reader: ShardReader, stream: Stream, packer: Packer) -> Iterator[str]:
    """Yields lines about each source's size, three triplets, truncated texts and a batch's mix."""
    sizes = (
        f"{report.counts.triplets - report.counts.dev - report.counts.test:,} of {source}"
        for source, report in reader.manifest.sources.items()
    )
    yield f"Reading {reader.url}. Training triplets: {', '.join(sizes)}, such as:"
    first_shard = next(
        numbers for shard, numbers in reader.shards() if shard.kind in ("triplets", "pairs")
    )
    for _key, record in reader.read(first_shard[:3]):
        yield f"  {describe_fact(record.value)}"
    if LONG_TEXTS in reader.manifest.tables:
        texts = reader.table(LONG_TEXTS).read()["text"].to_pylist()
        if note := truncation_note(*packer.count_truncated(texts)):
            yield note

    per_batch = stream.per_batch
    yield (
        f"A batch is {per_batch['triplets']} graph triplets, {per_batch['pairs']} pairs "
        f"and {per_batch['subgraphs']} subgraphs."
    )
    if not per_batch["pairs"]:
        yield "The shards hold no pairs, so graph triplets fill the batch."
    if not per_batch["triplets"]:
        yield "The shards hold no graph, so pairs fill the batch."
