"""Sums the receipts into the index, the list of rejects and, last, the manifest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import asdict as fields

from pipeline.ledger import Ledger
from pipeline.settings import Settings
from pipeline.workspace import Receipt, Workspace
from schemas import manifest as layout
from schemas import storage
from schemas.errors import UserError
from schemas.manifest import Counts, Manifest, Shard, SourceReport
from schemas.relations import CAPTION_OF
from schemas.seen import Seen
from schemas.texts import KEPT_TOKENS, count_cut, words


class SourceTotals:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.shards: list[Shard] = []
        self.relations: set[str] = set()
        self._by_relation: Counter[str] = Counter()
        self._texts, self._images, self._ends = bytearray(), bytearray(), bytearray()
        self._dev = 0
        self.facts, self.long_texts = bytearray(), set[str]()

    def add(self, receipt: Receipt) -> None:
        self.ledger.add(receipt.ledger)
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
        ledger, shards = self.ledger, self.shards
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
        left_out, rejected = dict(sorted(ledger.left_out.items())), ledger.rejected()
        accounted = counts.triplets + sum(left_out.values()) + rejected.total()
        assert ledger.read == accounted, f"{source} read {ledger.read} rows and placed {accounted}"
        if not counts.triplets:
            raise nothing_kept(source, ledger)
        free = Counter(r.reason for r in ledger.rejects if not r.rows and "subgraph" not in r.place)
        ledger.notes += [
            f"{n:,} rejects as {why} cost no triplet." for why, n in sorted(free.items())
        ]
        cut, alike = count_cut(self.long_texts, words)
        if cut:
            ledger.notes.append(
                f"{cut:,} texts have over {KEPT_TOKENS} words or marks, so the model cuts them, "
                f"and can then no longer tell {alike:,} of them apart. Training counts by tokens."
            )
        return SourceReport(
            counts,
            ledger.read,
            left_out,
            dict(sorted(rejected.items())),
            notes=list(dict.fromkeys(ledger.notes)),
            by_relation=dict(
                sorted(self._by_relation.items(), key=lambda item: (-item[1], item[0]))
            ),
            by_degree=dict(sorted(Counter(_repeats(self._ends).tolist()).items())),
            supplied_split=ledger.supplied_split,
        )


def _repeats(hashes: bytearray) -> np.ndarray:
    """How often each distinct hash occurs."""
    return np.unique(np.frombuffer(hashes, np.uint64), return_counts=True)[1]


def nothing_kept(source: str, ledger: Ledger) -> UserError:
    reasons = "".join(f", {rows:,} left out as {why}" for why, rows in ledger.left_out.items())
    return UserError(
        f"{source} yields no triplet: {ledger.read:,} rows read{reasons}. "
        "Add its training data, or name the other sources with --sources."
    )


def finish(names: list[str], settings: Settings, max_rejected: float, workspace: Workspace) -> None:
    """`names` are the receipts, sorted, which puts each source's together."""
    workspace.check_writer()
    totals: dict[str, SourceTotals] = {}

    def index() -> Iterator[pa.Table]:  # one receipt at a time: there are millions of keys
        for receipt in map(workspace.receipt, names):
            totals.setdefault(receipt.source, SourceTotals()).add(receipt)
            for written in receipt.shards:
                offsets = np.cumsum([0, *written.sizes[:-1]])
                paths = [written.shard.path] * len(offsets)
                columns = [written.keys, paths, offsets, written.sizes, written.crcs]
                yield pa.table(columns, schema=layout.INDEX_SCHEMA)

    tables: dict[str, str] = {}

    def write(name: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
        with storage.committed(workspace.output(name)) as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for part in parts:
                    writer.write_table(part)
            tables[name] = hashlib.sha256(draft.read_bytes()).hexdigest()

    write(layout.INDEX, layout.INDEX_SCHEMA, index())
    ledgers = {source: total.ledger for source, total in totals.items()}
    rejects = [{"source": s, **fields(r)} for s, ledger in ledgers.items() for r in ledger.rejects]
    write(
        layout.REJECTS,
        layout.REJECTS_SCHEMA,
        [pa.Table.from_pylist(rejects, layout.REJECTS_SCHEMA)],
    )
    for source, ledger in ledgers.items():
        ledger.check_rejects(source, max_rejected)
    pictures = [id for ledger in ledgers.values() for id in ledger.trained_pictures]
    facts = np.frombuffer(b"".join(total.facts for total in totals.values()), np.uint64)
    for name, data in Seen.of(pictures, facts).encode().items():
        storage.write_bytes(workspace.output(name), data)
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
    workspace.publish(manifest)
