"""Sums the results of all tasks into a build's tables and its manifest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from pipeline.config import Settings
from pipeline.output.build_folder import BuildFolder
from pipeline.output.task_result import TaskResult
from pipeline.planning.source_stats import SourceStats
from schemas import manifest as layout
from schemas.errors import UserError
from schemas.io import storage
from schemas.manifest import Counts, Manifest, SourceReport
from schemas.relations import CAPTION_OF
from schemas.seen_data import SeenData
from schemas.texts import MAX_TEXT_TOKENS, count_truncated, words


def summarize(
    output: BuildFolder, result_names: list[str], settings: Settings, max_rejected: float
) -> Manifest:
    """Writes the index and the other tables from the named results, and returns the manifest.

    The order of `result_names` becomes that of the sources and the shards.
    """
    output.check_writer()
    by_source: dict[str, TaskResult] = {}
    checksums: dict[str, str] = {}

    def write_table(name: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
        with storage.atomic_write(output.destination(name)) as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for part in parts:
                    writer.write_table(part)
            checksums[name] = hashlib.sha256(draft.read_bytes()).hexdigest()

    results = map(output.load_result, result_names)
    write_table(layout.INDEX, layout.INDEX_SCHEMA, _index_and_sum(results, by_source))
    totals = by_source.values()

    # The rejects are written before they are checked, so that a failed build lists them too.
    write_table(layout.REJECTS, layout.REJECTS_SCHEMA, [_rejects_table(totals)])
    for total in totals:
        total.stats.check_rejects(total.source, max_rejected)

    images = [image_id for total in totals for image_id in total.stats.trained_images]
    facts = np.frombuffer(b"".join(total.fact_hashes for total in totals), np.uint64)
    for name, data in SeenData.of(images, facts).encode().items():
        storage.write_bytes(output.destination(name), data)
        checksums[name] = hashlib.sha256(data).hexdigest()

    long_texts = sorted({text for total in totals for text in total.long_texts})
    table = pa.table([long_texts], schema=layout.LONG_TEXTS_SCHEMA)
    write_table(layout.LONG_TEXTS, table.schema, [table])

    return Manifest(
        format_version=layout.FORMAT_VERSION,
        settings=asdict(settings),
        image_size=settings.image_size,
        relations=sorted({relation for total in totals for relation in total.relations}),
        sources={total.source: _source_report(total) for total in totals},
        shards=[shard for total in totals for shard in total.shards],
        tables=checksums,
    )


def _index_and_sum(
    results: Iterable[TaskResult], by_source: dict[str, TaskResult]
) -> Iterator[pa.Table]:
    """Yields the index of each shard, and meanwhile adds each result to its source's total.

    Both happen in one pass over one result at a time, because there are millions of keys.
    """
    for result in results:
        by_source.setdefault(result.source, TaskResult(result.source)).add(result)
        for index in result.indexes:
            yield pa.table(pa.ipc.read_record_batch(index, layout.INDEX_SCHEMA))


def _rejects_table(totals: Iterable[TaskResult]) -> pa.Table:
    rows = [
        {"source": total.source, **structs.asdict(reject)}
        for total in totals
        for reject in total.stats.rejects
    ]
    return pa.Table.from_pylist(rows, layout.REJECTS_SCHEMA)


def _source_report(total: TaskResult) -> SourceReport:
    """Returns a source's entry in the manifest, having checked that no row is unaccounted for."""
    stats = total.stats
    counts = Counts(
        triplets=sum(shard.triplets for shard in total.shards),
        images=len(_occurrences(total.image_hashes)),
        texts=len(_occurrences(total.text_hashes)),
        relations=len(total.by_relation) + (CAPTION_OF in total.relations),
        subgraphs=sum(shard.records for shard in total.shards if shard.kind == "subgraphs"),
        regions=sum(shard.records for shard in total.shards if shard.kind == "phrases"),
        dev=total.dev_triplets,
        test=sum(s.records for s in total.shards if s.kind == "held_out") - total.dev_triplets,
    )
    accounted = counts.triplets + sum(stats.left_out.values()) + stats.rejected().total()
    assert stats.read == accounted, (
        f"{total.source} read {stats.read} rows, but stored, left out or rejected {accounted}"
    )
    if not counts.triplets:
        raise nothing_kept(total.source, stats)
    return SourceReport(
        counts=counts,
        read=stats.read,
        left_out=dict(sorted(stats.left_out.items())),
        rejected=dict(sorted(stats.rejected().items())),
        notes=list(dict.fromkeys(_notes(total))),
        by_relation=dict(sorted(total.by_relation.items(), key=lambda item: (-item[1], item[0]))),
        by_degree=dict(sorted(Counter(_occurrences(total.entity_hashes).tolist()).items())),
        supplied_split=stats.supplied_split,
    )


def _notes(total: TaskResult) -> Iterator[str]:
    """Yields the source's own notes, and then those on harmless rejects and on long texts."""
    yield from total.stats.notes
    harmless = Counter(
        reject.reason
        for reject in total.stats.rejects
        if not reject.rows and "subgraph" not in reject.place
    )
    for reason, count in sorted(harmless.items()):
        yield f"{count:,} rejects as {reason} cost no triplet."
    truncated, ambiguous = count_truncated(total.long_texts, words)
    if truncated:
        yield (
            f"{truncated:,} texts have over {MAX_TEXT_TOKENS} words or marks, so the model cuts "
            f"them, and can then no longer tell {ambiguous:,} of them apart. "
            "Training counts by tokens."
        )


def _occurrences(hashes: bytearray) -> np.ndarray:
    """Returns how often each distinct 64-bit hash occurs."""
    return np.unique_counts(np.frombuffer(hashes, np.uint64)).counts


def nothing_kept(source: str, stats: SourceStats) -> UserError:
    """Returns the error for a source that yields no triplet."""
    reasons = "".join(f", {rows:,} left out as {why}" for why, rows in stats.left_out.items())
    return UserError(
        f"{source} yields no triplet: {stats.read:,} rows read{reasons}. "
        "Add its training data, or name the other sources with --sources."
    )
