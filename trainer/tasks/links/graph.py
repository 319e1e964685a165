"""Reads one graph's entities and facts back from the shards."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial

from xxhash import xxh3_64_intdigest

from schemas.io.images import Pixels, load_stored
from schemas.records import Entity, Record, Subgraph, Triplet
from schemas.shard_reader import ShardReader
from trainer.inference.link_ranking import Fact
from trainer.model.queries import LazyImage, Part
from trainer.model.tokenizer import visible_tokens

RECORDS_PER_READ = 256


class LinkGraph:
    """The graph of one source. Its entities are the ends of its triplets, numbered as they come.

    An entity is represented by its first text, or by its image if it has no text or `by_image`
    is set.
    """

    def __init__(self, reader: ShardReader, source: str, by_image: bool) -> None:
        self.source = source
        self.entities: list[Entity] = []
        self.parts: list[Part] = []  # the text or image that represents each entity
        self.groups: list[int] = []  # shared by entities with the same tokens or image bytes
        self.facts: dict[str, list[Fact]] = defaultdict(list)  # by split
        self.subgraph_facts: list[Fact] = []
        self._reader = reader
        self._by_image = by_image
        self._numbers: dict[str, int] = {}  # by entity id
        self._group_of: dict[Hashable, int] = {}  # by tokens, or by the hash of an image
        for row, record in self._records():
            if isinstance(value := record.value, Triplet):
                head, tail = (self._number(entity, row, record) for entity in value.entities)
                self.facts[value.split].append(Fact(head, value.relation, tail))
            elif isinstance(value, Subgraph):
                self.subgraph_facts += self._known_edges(value)

    def relations(self) -> list[str]:
        """Returns all relations, with the commonest in training first."""
        counts = Counter(fact.relation for fact in self.facts["train"])
        relations = {fact.relation for facts in self.facts.values() for fact in facts}
        return sorted(relations, key=lambda relation: (-counts[relation], relation))

    def triplet(self, fact: Fact) -> Triplet:
        head, tail = self.entities[fact.head], self.entities[fact.tail]
        return Triplet(self.source, head, fact.relation, tail)

    def count_in_training(self, facts: list[Fact]) -> int:
        """Counts the facts that the graph's own training split has too, as the model sees them."""

        def as_seen(fact: Fact) -> tuple[int, str, int]:
            return self.groups[fact.head], fact.relation, self.groups[fact.tail]

        training = set(map(as_seen, self.facts["train"]))
        return sum(as_seen(fact) in training for fact in facts)

    def _records(self) -> Iterator[tuple[int, Record]]:
        """Yields the source's records with their numbers. Subgraphs come after all triplets."""
        for kind in ("held_out", "triplets", "subgraphs"):
            for shard, rows in self._reader.shards(kind):
                if shard.source == self.source:
                    for start in range(0, len(rows), RECORDS_PER_READ):
                        chunk = rows[start : start + RECORDS_PER_READ]
                        records = (record for _, record in self._reader.read(chunk))
                        yield from zip(chunk, records, strict=True)

    def _number(self, entity: Entity, row: int, record: Record) -> int:
        """Returns an entity's number, and adds the entity if it is new."""
        if entity.id not in self._numbers:
            self._numbers[entity.id] = len(self.entities)
            self.entities.append(entity)
            if entity.images and (self._by_image or not entity.texts):
                member = entity.images[0]
                self.parts.append(LazyImage(entity.id, partial(_load, self._reader, row, member)))
                content: Hashable = xxh3_64_intdigest(record.members[member])
            else:
                self.parts.append(entity.texts[0])
                content = visible_tokens(entity.texts[0])
            self.groups.append(self._group_of.setdefault(content, len(self._group_of)))
        return self._numbers[entity.id]

    def _known_edges(self, subgraph: Subgraph) -> Iterator[Fact]:
        """Yields the edges whose two ends are both entities of the graph's triplets."""
        numbers = [self._numbers.get(node.id) for node in subgraph.nodes]
        for edge in subgraph.edges:
            head, tail = numbers[edge.head], numbers[edge.tail]
            if head is not None and tail is not None:
                yield Fact(head, edge.relation, tail)


def _load(reader: ShardReader, row: int, member: str, size: int) -> Pixels:
    """Reads an image's record again, since a graph's images do not all fit in memory."""
    ((_, record),) = reader.read([row])
    return load_stored(record.members[member], size)
