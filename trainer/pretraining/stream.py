"""Picks the samples of each pre-training step: 75% graph triplets, 25% pairs, and subgraphs."""

import math
from collections import Counter
from collections.abc import Iterator

from schemas.errors import require
from schemas.records import RecordKind
from schemas.shard_reader import ShardReader
from trainer.engine.record_stream import Drawn, RecordStream
from trainer.engine.sampler import even_share
from trainer.pretraining.samples import SubgraphSample, TripletSample, draw_subgraph, draw_triplet

TRIPLETS_PER_SUBGRAPH = 16


class Stream:
    """The samples of every step, which depend only on the shards, the seed and the step.

    If the shards lack either graph triplets or pairs, the other kind fills the batch.
    """

    def __init__(
        self,
        reader: ShardReader,
        batch_size: int,
        seed: int,
        subgraphs: bool = True,
        reverse: bool = False,
    ) -> None:
        self._batch_size = batch_size
        self._reverse = reverse
        kinds: tuple[RecordKind, ...] = ("triplets", "pairs", "subgraphs")
        self._streams = {kind: RecordStream(reader, kind, seed) for kind in kinds}
        has = {kind: bool(stream.samplers) for kind, stream in self._streams.items()}
        require(has["triplets"] or has["pairs"], f"{reader.url} holds no training triplets.")
        pairs = batch_size // 4 if has["triplets"] else batch_size
        graphs = math.ceil(batch_size / TRIPLETS_PER_SUBGRAPH)
        self.per_batch: dict[RecordKind, int] = {
            "triplets": batch_size - pairs if has["pairs"] else batch_size,
            "pairs": pairs if has["pairs"] else 0,
            "subgraphs": graphs if has["subgraphs"] and subgraphs else 0,
        }

    def samples(
        self, step: int, index: int = 0, count: int = 1
    ) -> tuple[list[TripletSample], list[SubgraphSample]]:
        """Returns micro-batch `index` of the `count` in the global batch of a step, from 0."""

        def read(kind: RecordKind, offsets: range) -> Iterator[Drawn]:
            return self._streams[kind].read(step * self.per_batch[kind], offsets)

        # The micro-batch has its proportion of the pairs, and graph triplets fill the rest.
        rows = even_share(self._batch_size, index, count)
        pairs = range(
            rows.start * self.per_batch["pairs"] // self._batch_size,
            rows.stop * self.per_batch["pairs"] // self._batch_size,
        )
        triplets = range(rows.start - pairs.start, rows.stop - pairs.stop)

        # KD covers the pairs, and a quarter of the triplets too. Otherwise a graph's short texts
        # would drift far from CLIP's embeddings, and a run without pairs would have no KD at all.
        samples = [
            draw_triplet(d.record, d.draw, self._reverse)._replace(distilled=d.position % 4 == 0)
            for d in read("triplets", triplets)
        ]
        samples += [draw_triplet(d.record, d.draw) for d in read("pairs", pairs)]
        graphs = read("subgraphs", even_share(self.per_batch["subgraphs"], index, count))
        return samples, [draw_subgraph(d.record, d.draw, d.position) for d in graphs]

    def progress(self, steps: int) -> dict[str, dict[str, float]]:
        """Returns two fields of the log after this many steps, each by source.

        "mix" counts the samples in the latest batch, and "passes" is the epochs done so far.
        """
        mix = Counter[str]()
        passes: dict[str, float] = {}
        for kind in ("triplets", "pairs"):
            stream = self._streams[kind]
            before = stream.mixture.counts((steps - 1) * self.per_batch[kind])
            for source, total in stream.mixture.counts(steps * self.per_batch[kind]).items():
                mix[source] += total - before[source]
            for source, epochs in stream.passes(steps * self.per_batch[kind]).items():
                passes.setdefault(source, epochs)
        return {"mix": dict(mix), "passes": passes}
