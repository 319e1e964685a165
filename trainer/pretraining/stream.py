"""The samples of each pre-training step: 75% graph triplets, 25% pairs, and some subgraphs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from schemas.errors import require
from schemas.records import Record, RecordKind
from schemas.runtime.hashing import stable_hash
from schemas.shard_reader import ShardReader
from trainer.engine.sampler import EpochSampler, SourceMixture, even_share
from trainer.pretraining.samples import SubgraphSample, TripletSample, draw_subgraph, draw_triplet

TRIPLETS_PER_SUBGRAPH = 16


class _Part:
    """All records of one kind, from every source, as one endless stream.

    Regions with phrases are among the triplets, as if they were a source of their own.
    """

    def __init__(self, build: ShardReader, kind: RecordKind, seed: int) -> None:
        self._build, self._salt = build, (seed, kind)
        ranges, weights = defaultdict(list), Counter[str]()
        for shard, numbers in build.shards():
            if shard.kind == kind or (shard.kind, kind) == ("phrases", "triplets"):
                source = shard.source if shard.kind == kind else "phrases"
                ranges[source].append(numbers)
                weights[source] += shard.triplets or shard.records
        self.passes = {
            source: EpochSampler(ranges[source], *self._salt, source) for source in ranges
        }
        self.mixture = SourceMixture(weights)

    def read(self, first: int, places: range) -> Iterator[tuple[int, Record, int]]:
        """Each position's record, with a hash for its draws. A source's neighbours are adjacent."""
        found = sorted((*self.mixture[first + place], first + place) for place in places)
        records = self._build.read(self.passes[source][at] for source, at, _ in found)
        for (source, at, position), (_, record) in zip(found, records, strict=True):
            yield position, record, stable_hash(*self._salt, source, at)


class Stream:
    def __init__(
        self,
        build: ShardReader,
        batch_size: int,
        seed: int,
        subgraphs: bool = True,
        reverse: bool = False,
    ) -> None:
        self._reverse = reverse
        kinds: tuple[RecordKind, ...] = ("triplets", "pairs", "subgraphs")
        self._parts = {kind: _Part(build, kind, seed) for kind in kinds}
        has = {kind: bool(part.passes) for kind, part in self._parts.items()}
        require(has["triplets"] or has["pairs"], f"{build.url} holds no training triplets.")
        pairs = batch_size // 4 if has["triplets"] else batch_size
        self.batch_size = batch_size
        self.counts: dict[RecordKind, int] = {
            "triplets": batch_size - pairs * has["pairs"],
            "pairs": pairs * has["pairs"],
            "subgraphs": -(-batch_size // TRIPLETS_PER_SUBGRAPH) * (has["subgraphs"] and subgraphs),
        }

    def samples(
        self, step: int, piece: int, pieces: int
    ) -> tuple[list[TripletSample], list[SubgraphSample]]:
        """One of `pieces` even pieces of a step's global batch. Steps count from 0."""
        whole = even_share(self.batch_size, piece, pieces)
        pairs = range(
            *(n * self.counts["pairs"] // self.batch_size for n in (whole.start, whole.stop))
        )
        triplets = range(whole.start - pairs.start, whole.stop - pairs.stop)

        def read(kind: RecordKind, places: range) -> Iterator[tuple[int, Record, int]]:
            return self._parts[kind].read(step * self.counts[kind], places)

        # The teacher sees the pairs, and a quarter of the triplets too: a graph's short texts
        # would otherwise drift far from CLIP's, and a graph alone would have nothing to hold it.
        samples = [
            draw_triplet(record, draw, self._reverse)._replace(distilled=at % 4 == 0)
            for at, record, draw in read("triplets", triplets)
        ]
        samples += [draw_triplet(record, draw) for _, record, draw in read("pairs", pairs)]
        subgraphs = read("subgraphs", even_share(self.counts["subgraphs"], piece, pieces))
        return samples, [draw_subgraph(record, draw, at) for at, record, draw in subgraphs]

    def progress(self, steps: int) -> dict[str, dict[str, float]]:
        """After so many steps: each source's triplets in the last one, and the passes over it."""
        mix, passes = Counter[str](), dict[str, float]()
        for kind in ("triplets", "pairs"):
            part, count = self._parts[kind], self.counts[kind]
            before = part.mixture.taken((steps - 1) * count)
            for source, taken in part.mixture.taken(steps * count).items():
                mix[source] += taken - before[source]
                passes.setdefault(source, round(taken / part.passes[source].size, 4))
        return {"mix": dict(mix), "passes": passes}
