"""The graphs of a build, as link prediction needs them: entities, known facts and questions."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

from xxhash import xxh3_64_intdigest

from schemas.io.images import Pixels
from schemas.records import Entity, Record, Subgraph, Triplet
from schemas.shard_reader import ShardReader
from schemas.splits import Split
from trainer.model.queries import LazyImage, Part
from trainer.model.tokenizer import seen_tokens
from trainer.pretraining.samples import load_stored

RECORDS_PER_READ = 256
Fact = tuple[int, str, int]  # entities by their numbers


@dataclass
class LinkGraph:
    numbers: dict[str, int] = field(default_factory=dict)  # by id
    entities: list[Entity] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)  # what stands for each entity
    looks: list[Hashable] = field(default_factory=list)  # equal where the model sees the same
    facts: dict[Split, list[Fact]] = field(default_factory=lambda: defaultdict(list))
    in_subgraphs: list[Fact] = field(default_factory=list)

    @property
    def relations(self) -> list[str]:
        """The commonest in training first."""
        counts = Counter(relation for _, relation, _ in self.facts["train"])
        every = {relation for facts in self.facts.values() for _, relation, _ in facts}
        return sorted(every, key=lambda relation: (-counts[relation], relation))


def read_graph(build: ShardReader, source: str, by_picture: bool) -> LinkGraph:
    """An entity is its first text, or its image if it has no text or `by_picture` is set."""
    graph = LinkGraph()

    def number(entity: Entity, row: int, record: Record) -> int:
        if entity.id not in graph.numbers:
            graph.numbers[entity.id] = len(graph.parts)
            graph.entities.append(entity)
            if entity.images and (by_picture or not entity.texts):
                graph.parts.append(
                    LazyImage(entity.id, partial(_load, build, row, entity.images[0]))
                )
                graph.looks.append(xxh3_64_intdigest(record.members[entity.images[0]]))
            else:
                graph.parts.append(entity.texts[0])
                graph.looks.append(seen_tokens(entity.texts[0]))
        return graph.numbers[entity.id]

    for kind in ("held_out", "triplets", "subgraphs"):
        rows = [row for shard, rows in build.shards(kind) if shard.source == source for row in rows]
        for start in range(0, len(rows), RECORDS_PER_READ):
            some = rows[start : start + RECORDS_PER_READ]
            for row, (_, record) in zip(some, build.read(some), strict=True):
                if isinstance(value := record.value, Triplet):
                    head, tail = (number(end, row, record) for end in value.entities)
                    graph.facts[value.split].append((head, value.relation, tail))
                elif isinstance(value, Subgraph):
                    nodes = [graph.numbers.get(node.id, -1) for node in value.nodes]
                    edges = ((nodes[e.head], e.relation, nodes[e.tail]) for e in value.edges)
                    graph.in_subgraphs += [(h, r, t) for h, r, t in edges if min(h, t) >= 0]
    return graph


def _load(build: ShardReader, row: int, member: str, size: int) -> Pixels:
    """Read again when needed, since a graph's images do not fit in memory."""
    ((_, record),) = build.read([row])
    return load_stored(record.members[member], size)
