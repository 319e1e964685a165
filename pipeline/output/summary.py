"""Sums the receipts into the index, the list of rejects and, last, the manifest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import asdict as fields

from pipeline.config import Settings
from pipeline.output.build_folder import BuildFolder, TaskResult
from pipeline.output.source_stats import SourceStats
from schemas import manifest as layout
from schemas.errors import UserError
from schemas.io import storage
from schemas.manifest import Counts, Manifest, Shard, SourceReport
from schemas.relations import CAPTION_OF
from schemas.seen_data import SeenData
from schemas.texts import KEPT_TOKENS, count_cut, words


class SourceTotals:
    def __init__(self) -> None:
        self.stats = SourceStats()
        self.shards: list[Shard] = []
        self.relations: set[str] = set()
        self._by_relation: Counter[str] = Counter()
        self._texts, self._images, self._ends = bytearray(), bytearray(), bytearray()
        self._dev = 0
        self.facts, self.long_texts = bytearray(), set[str]()

    def add(self, receipt: TaskResult) -> None:
        self.stats.add(receipt.stats)
        self.shards += [written.shard for written in receipt.shards]
        self.relations.update(receipt.relations)
        self._by_relation.update(receipt.by_relation)
        self._ends += receipt.end_hashes
        self._texts += receipt.text_hashes
        self._images += receipt.image_hashes
        self._dev += receipt.dev
        self.facts += receipt.fact_hashes
        self.long_texts.update(receipt.long_texts)

    def report(self, source: str) -> SourceReport:
        stats, shards = self.stats, self.shards
        counts = Counts(
            triplets=sum(shard.triplets for shard in shards),
            images=len(_repeats(self._images)),
            texts=len(_repeats(self._texts)),
            relations=len(self._by_relation) + (CAPTION_OF in self.relations),
            subgraphs=sum(shard.records for shard in shards if shard.kind == "subgraphs"),
            regions=sum(shard.records for shard in shards if shard.kind == "phrases"),
            dev=self._dev,
            test=sum(shard.records for shard in shards if shard.kind == "held_out") - self._dev,
        )
        left_out, rejected = dict(sorted(stats.left_out.items())), stats.rejected()
        accounted = counts.triplets + sum(left_out.values()) + rejected.total()
        assert stats.read == accounted, f"{source} read {stats.read} rows and placed {accounted}"
        if not counts.triplets:
            raise nothing_kept(source, stats)
        free = Counter(r.reason for r in stats.rejects if not r.rows and "subgraph" not in r.place)
        stats.notes += [
            f"{n:,} rejects as {why} cost no triplet." for why, n in sorted(free.items())
        ]
        cut, alike = count_cut(self.long_texts, words)
        if cut:
            stats.notes.append(
                f"{cut:,} texts have over {KEPT_TOKENS} words or marks, so the model cuts them, "
                f"and can then no longer tell {alike:,} of them apart. Training counts by tokens."
            )
        return SourceReport(
            counts,
            stats.read,
            left_out,
            dict(sorted(rejected.items())),
            notes=list(dict.fromkeys(stats.notes)),
            by_relation=dict(
                sorted(self._by_relation.items(), key=lambda item: (-item[1], item[0]))
            ),
            by_degree=dict(sorted(Counter(_repeats(self._ends).tolist()).items())),
            supplied_split=stats.supplied_split,
        )


def _repeats(hashes: bytearray) -> np.ndarray:
    """How often each distinct hash occurs."""
    return np.unique(np.frombuffer(hashes, np.uint64), return_counts=True)[1]


def nothing_kept(source: str, stats: SourceStats) -> UserError:
    reasons = "".join(f", {rows:,} left out as {why}" for why, rows in stats.left_out.items())
    return UserError(
        f"{source} yields no triplet: {stats.read:,} rows read{reasons}. "
        "Add its training data, or name the other sources with --sources."
    )


def finish(
    names: list[str], settings: Settings, max_rejected: float, build_folder: BuildFolder
) -> None:
    """`names` are the receipts, sorted, which puts each source's together."""
    build_folder.check_writer()
    totals: dict[str, SourceTotals] = {}

    def index() -> Iterator[pa.Table]:  # one receipt at a time: there are millions of keys
        for receipt in map(build_folder.receipt, names):
            totals.setdefault(receipt.source, SourceTotals()).add(receipt)
            for written in receipt.shards:
                offsets = np.cumsum([0, *written.sizes[:-1]])
                paths = [written.shard.path] * len(offsets)
                columns = [written.keys, paths, offsets, written.sizes, written.crcs]
                yield pa.table(columns, schema=layout.INDEX_SCHEMA)

    tables: dict[str, str] = {}

    def write(name: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
        with storage.atomic_write(build_folder.output(name)) as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for part in parts:
                    writer.write_table(part)
            tables[name] = hashlib.sha256(draft.read_bytes()).hexdigest()

    write(layout.INDEX, layout.INDEX_SCHEMA, index())
    source_stats = {source: total.stats for source, total in totals.items()}
    rejects = [
        {"source": s, **fields(r)} for s, stats in source_stats.items() for r in stats.rejects
    ]
    write(
        layout.REJECTS,
        layout.REJECTS_SCHEMA,
        [pa.Table.from_pylist(rejects, layout.REJECTS_SCHEMA)],
    )
    for source, stats in source_stats.items():
        stats.check_rejects(source, max_rejected)
    images = [id for stats in source_stats.values() for id in stats.trained_images]
    facts = np.frombuffer(b"".join(total.facts for total in totals.values()), np.uint64)
    for name, data in SeenData.of(images, facts).encode().items():
        storage.write_bytes(build_folder.output(name), data)
        tables[name] = hashlib.sha256(data).hexdigest()
    long_texts = sorted(set().union(*(total.long_texts for total in totals.values())))
    write(
        layout.LONG_TEXTS,
        layout.LONG_TEXTS_SCHEMA,
        [pa.table([long_texts], schema=layout.LONG_TEXTS_SCHEMA)],
    )

    manifest = Manifest(
        format_version=layout.FORMAT_VERSION,
        settings=asdict(settings),
        image_size=settings.image_size,
        relations=sorted({phrase for total in totals.values() for phrase in total.relations}),
        sources={source: total.report(source) for source, total in totals.items()},
        shards=[shard for total in totals.values() for shard in total.shards],
        tables=tables,
    )
    build_folder.publish(manifest)
