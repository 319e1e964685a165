"""Tells the user what the shards hold, before a run starts on them."""

from collections.abc import Iterator

from schemas.manifest import LONG_TEXTS
from schemas.runtime.console import describe_item
from schemas.shard_reader import ShardReader
from trainer.model.packer import Packer
from trainer.tasks.validation import cut_texts_note


def account_of(build: ShardReader, packer: Packer) -> Iterator[str]:
    counts = {name: report.counts for name, report in build.manifest.sources.items()}
    sizes = (f"{c.triplets - c.dev - c.test:,} of {name}" for name, c in counts.items())
    yield f"Reading {build.url}. Training triplets: {', '.join(sizes)}, such as:"
    numbers = next(rows for shard, rows in build.shards() if shard.kind in ("triplets", "pairs"))
    for _, (value, _) in build.read(numbers[:3]):
        head, tail = (describe_item(e.texts, e.id if e.images else None) for e in value.entities)
        yield f"  ({head}, {value.relations[0]}, {tail})"
    if LONG_TEXTS in build.manifest.tables:
        texts = build.table(LONG_TEXTS).read()["text"]
        yield from filter(None, [cut_texts_note(*packer.count_cut(texts.to_pylist()))])
