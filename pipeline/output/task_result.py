"""What a finished task leaves behind beside its shards. The manifest is the sum of these."""

from msgspec import Struct, field

from pipeline.planning.source_stats import SourceStats
from schemas.manifest import Shard


class TaskResult(Struct):
    """The shards and counts of one task. A source's plan has a result too, with no shards.

    Each field that ends in `_hashes` is a packed array of 64-bit hashes. They let the manifest
    count distinct values across tasks without holding the values.
    """

    source: str
    stats: SourceStats = field(default_factory=SourceStats)
    fingerprint: str = ""  # of the settings and the input
    input_report: list[str] = []  # of a plan: how its input was understood
    shards: list[Shard] = []
    indexes: list[bytes] = []  # each shard's rows of the index, as an Arrow record batch
    relations: set[str] = set()  # of all records, subgraphs included
    by_relation: dict[str, int] = {}  # the number of triplets with each relation
    dev_triplets: int = 0
    long_texts: set[str] = set()  # those that a tokenizer may cut
    text_hashes: bytearray = bytearray()
    image_hashes: bytearray = bytearray()
    entity_hashes: bytearray = bytearray()  # of each graph triplet's head and tail, for degrees
    fact_hashes: bytearray = bytearray()  # of the training facts, for evaluation's leak check

    def add(self, other: "TaskResult") -> None:
        """Adds another result of the same source, except for its indexes, which are large."""
        self.stats.add(other.stats)
        self.shards += other.shards
        self.relations |= other.relations
        for relation, triplets in other.by_relation.items():
            self.by_relation[relation] = self.by_relation.get(relation, 0) + triplets
        self.dev_triplets += other.dev_triplets
        self.long_texts |= other.long_texts
        self.text_hashes += other.text_hashes
        self.image_hashes += other.image_hashes
        self.entity_hashes += other.entity_hashes
        self.fact_hashes += other.fact_hashes
