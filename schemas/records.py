"""The records in a shard, and their bytes in a tar."""

import tarfile
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from zlib import adler32

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from schemas.relations import IMAGE_OF
from schemas.splits import Split

RecordKind = Literal["triplets", "pairs", "subgraphs", "phrases", "held_out"]

MAX_NEIGHBOURS = 3
MAX_HOPS = 2
TAR_BLOCK = 512
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_OWNER, _TIME, _REST = _BLANK[100:124], _BLANK[135:148], _BLANK[154:]
_BLANK_SUM = sum(_TIME + b" " * 8 + _BLANK[156:])


class Entity(Struct, frozen=True, gc=False):
    """Candidates for one end of a fact. The trainer draws one each time it is sampled."""

    id: str
    texts: tuple[str, ...] = ()
    images: tuple[str, ...] = ()  # names of the record's members
    degree: int = 1  # how many of its graph's stored training triplets have it as an end, or 1
    image_digest: int | UnsetType = UNSET  # the `pixel_digest` of its image, before resizing


class Triplet(Struct, frozen=True, gc=False):
    source: str
    head: Entity
    relation: str
    tail: Entity
    split: Split = "train"

    @property
    def entities(self) -> tuple[Entity, ...]:
        return self.head, self.tail

    @property
    def relations(self) -> tuple[str, ...]:
        return (self.relation,)


class Edge(Struct, frozen=True, gc=False):
    head: int  # a position in the subgraph's nodes
    relation: str
    tail: int


class Subgraph(Struct, frozen=True, gc=False):
    """A tree of training edges. Node 0 is its centre."""

    source: str
    nodes: tuple[Entity, ...]
    edges: tuple[Edge, ...]

    @property
    def entities(self) -> tuple[Entity, ...]:
        return self.nodes

    @property
    def relations(self) -> tuple[str, ...]:
        return tuple(edge.relation for edge in self.edges)


class Phrase(Struct, frozen=True, gc=False):
    skill: str  # relation, attribute, position, size or negation
    text: str
    # False of this region, though perhaps true of another.
    hard_negatives: tuple[str, ...] = msgspec.field(name="near_misses")
    negated: bool = False  # then it is true of most other images too


class Region(Struct, frozen=True, gc=False):
    """A crop and what is true of it. The trainer draws one phrase each time."""

    source: str
    crop: Entity
    phrases: tuple[Phrase, ...]

    @property
    def entities(self) -> tuple[Entity, ...]:
        return (self.crop,)

    @property
    def relations(self) -> tuple[str, ...]:
        return (IMAGE_OF,)


RecordValue = Triplet | Subgraph | Region
_TYPES: dict[RecordKind, type[RecordValue]] = {"subgraphs": Subgraph, "phrases": Region}


class Record(NamedTuple):
    value: RecordValue
    members: Mapping[str, bytes]  # by what follows the key in the tar: "0.jpg", "txt"

    @property
    def kind(self) -> RecordKind:
        if not isinstance(self.value, Triplet):
            return "subgraphs" if isinstance(self.value, Subgraph) else "phrases"
        if self.value.split != "train":
            return "held_out"
        return "pairs" if "txt" in self.members else "triplets"

    @property
    def triplet_count(self) -> int:
        """An image is stored once with all its captions, and counts once for each."""
        if not isinstance(self.value, Triplet):
            return 0
        return len(self.value.tail.texts) if self.kind == "pairs" else 1


def text_entity(*texts: str) -> Entity:
    """Equal texts share an id, whichever source they came from."""
    return Entity("text:" + "\n".join(texts), texts)


def pair_record(source: str, image_id: str, jpeg: bytes, captions: tuple[str, ...]) -> Record:
    """The members are named `jpg` and `txt`, which is what open_clip's own trainer reads."""
    triplet = Triplet(source, Entity(image_id, images=("jpg",)), IMAGE_OF, text_entity(*captions))
    return Record(triplet, {"jpg": jpeg, "txt": captions[0].encode()})


def graph_record(
    value: RecordValue, jpegs: Mapping[str, bytes], digests: Mapping[str, int] | None = None
) -> Record:
    """Gives each entity its image, if `jpegs` has one under its id."""
    entities, members = list(value.entities), {}
    for position, entity in enumerate(entities):
        if entity.id in jpegs:
            members[f"{position}.jpg"] = jpegs[entity.id]
            digest = digests[entity.id] if digests else UNSET
            entities[position] = replace(entity, images=(f"{position}.jpg",), image_digest=digest)
    return Record(with_entities(value, entities), members)


def with_entities(value: RecordValue, entities: Sequence[Entity]) -> RecordValue:
    if isinstance(value, Subgraph):
        return replace(value, nodes=tuple(entities))
    if isinstance(value, Region):
        return replace(value, crop=entities[0])
    return replace(value, head=entities[0], tail=entities[1])


def encode_record(key: str, record: Record) -> bytes:
    """Tar entries with no owner and no time, so that equal records give equal bytes."""
    blocks = []
    for suffix, data in {"json": msgspec.json.encode(record.value), **record.members}.items():
        blocks += [_header(f"{key}.{suffix}", len(data)), data, bytes(-len(data) % TAR_BLOCK)]
    return b"".join(blocks)


def _header(name: str, size: int) -> bytes:
    """What `tarfile` writes, which takes it ten times as long. Keys are short and ASCII."""
    start = b"%b%b%011o" % (name.encode("ascii").ljust(100, b"\0"), _OWNER, size)
    total = adler32(start, _BLANK_SUM) & 0xFFFF  # its low half is the sum of the bytes
    return b"%b%b%06o%b" % (start, _TIME, total, _REST)


def decode_record(data: bytes, kind: RecordKind) -> tuple[str, Record]:
    """The inverse of `encode_record`, for bytes whose checksum has been checked."""
    key, members, position = "", {}, 0
    while position < len(data):
        key, _, suffix = data[position : position + 100].rstrip(b"\0").decode().partition(".")
        size = int(data[position + 124 : position + 135], 8)
        position += TAR_BLOCK
        members[suffix] = data[position : position + size]
        position += size + -size % TAR_BLOCK
    value = msgspec.json.decode(members.pop("json"), type=_TYPES.get(kind, Triplet))
    return key, Record(value, members)
