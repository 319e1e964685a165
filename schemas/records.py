"""The records in a shard, and their bytes in a tar.

A record is one WebDataset sample. Its member `<key>.json` holds a `Triplet`, a `Subgraph` or a
`Region`, and its other members are the JPEG images that this JSON names.
"""

import struct
import tarfile
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from zlib import adler32

from msgspec import UNSET, Struct, UnsetType, field, json
from msgspec.structs import replace

from schemas.relations import IMAGE_OF
from schemas.splits import Split

# All records of a shard are of one kind.
RecordKind = Literal[
    "triplets",  # a training `Triplet` of a graph
    "pairs",  # an image with its captions, as a `Triplet` whose relation is "image of"
    "subgraphs",  # a `Subgraph`
    "phrases",  # a `Region`
    "held_out",  # a `Triplet` of the dev or test split
]

MAX_NEIGHBOURS = 3  # no node of a subgraph has more edges than this
MAX_HOPS = 2  # no node of a subgraph is further than this from its centre


class Entity(Struct, frozen=True, gc=False):
    """A node of a graph. The trainer draws one of its texts and images each time it is sampled."""

    id: str  # the same in every record that holds this entity
    texts: tuple[str, ...] = ()  # its names, descriptions or captions
    images: tuple[str, ...] = ()  # keys of `Record.members`
    degree: int = 1  # how many stored training triplets of its graph it is in, and at least 1
    # The `pixel_digest` of its image before resizing. Crops and image-text pairs have none.
    image_digest: int | UnsetType = UNSET


class Triplet(Struct, frozen=True, gc=False):
    """One fact, such as (dog, is a, animal)."""

    source: str  # the data source, such as "conceptnet"
    head: Entity
    relation: str  # a phrase that reads from the head to the tail
    tail: Entity
    split: Split = "train"

    @property
    def entities(self) -> tuple[Entity, ...]:
        return self.head, self.tail

    @property
    def relations(self) -> tuple[str, ...]:
        return (self.relation,)


class Edge(Struct, frozen=True, gc=False):
    """A fact whose two ends are positions in a list of entities, such as `Subgraph.nodes`."""

    head: int
    relation: str
    tail: int


class Subgraph(Struct, frozen=True, gc=False):
    """A small tree of training facts around one entity, for the graph-based loss."""

    source: str  # the data source
    nodes: tuple[Entity, ...]  # node 0 is the centre
    edges: tuple[Edge, ...]

    @property
    def entities(self) -> tuple[Entity, ...]:
        return self.nodes

    @property
    def relations(self) -> tuple[str, ...]:
        return tuple(edge.relation for edge in self.edges)


class Phrase(Struct, frozen=True, gc=False):
    """A text that is true of a region, with similar texts that are false of it."""

    skill: str  # what tells them apart: relation, attribute, position, size or negation
    text: str  # the true text
    # The false texts. They may well be true of another region.
    hard_negatives: tuple[str, ...] = field(name="near_misses")
    negated: bool = False  # whether `text` is a negation, and so true of most other images too


class Region(Struct, frozen=True, gc=False):
    """A crop of an image, with phrases about it. The trainer draws one each time it is sampled."""

    source: str  # the data source
    crop: Entity  # it has one image and no text
    phrases: tuple[Phrase, ...]

    @property
    def entities(self) -> tuple[Entity, ...]:
        return (self.crop,)

    @property
    def relations(self) -> tuple[str, ...]:
        return (IMAGE_OF,)


RecordValue = Triplet | Subgraph | Region
# Records of the other kinds hold a `Triplet`.
_TYPE_BY_KIND: dict[RecordKind, type[RecordValue]] = {"subgraphs": Subgraph, "phrases": Region}


class Record(NamedTuple):
    """One WebDataset sample, without its key."""

    value: RecordValue  # the member `<key>.json`
    members: Mapping[str, bytes]  # the other members, by what follows the key: "0.jpg", "txt"

    @property
    def kind(self) -> RecordKind:
        """The kind of shard that this record belongs in."""
        if not isinstance(self.value, Triplet):
            return "subgraphs" if isinstance(self.value, Subgraph) else "phrases"
        if self.value.split != "train":
            return "held_out"
        return "pairs" if "txt" in self.members else "triplets"

    @property
    def triplet_count(self) -> int:
        """How many triplets it counts as. A pair is stored once, and counts once per caption."""
        if not isinstance(self.value, Triplet):
            return 0
        return len(self.value.tail.texts) if self.kind == "pairs" else 1


def text_entity(*texts: str) -> Entity:
    """Returns an entity whose id is its texts, so that equal texts of any source share an id."""
    return Entity("text:" + "\n".join(texts), texts)


def pair_record(source: str, image_id: str, jpeg: bytes, captions: tuple[str, ...]) -> Record:
    """Returns the record of an image with its captions.

    The members are `jpg` and `txt` (the first caption), which open_clip's own trainer reads.
    """
    triplet = Triplet(source, Entity(image_id, images=("jpg",)), IMAGE_OF, text_entity(*captions))
    return Record(triplet, {"jpg": jpeg, "txt": captions[0].encode()})


def graph_record(
    value: RecordValue, jpegs: Mapping[str, bytes], digests: Mapping[str, int] | None = None
) -> Record:
    """Returns the record of `value`, with an image for each entity that has one in `jpegs`.

    `jpegs` and `digests` (for `Entity.image_digest`) are keyed by the entity's id.
    """
    entities = list(value.entities)
    members = {}
    for position, entity in enumerate(entities):
        if entity.id in jpegs:
            members[f"{position}.jpg"] = jpegs[entity.id]
            digest = digests[entity.id] if digests else UNSET
            entities[position] = replace(entity, images=(f"{position}.jpg",), image_digest=digest)
    return Record(with_entities(value, entities), members)


def with_entities(value: RecordValue, entities: Sequence[Entity]) -> RecordValue:
    """Returns a copy of `value` with these entities, which are in the order of `value.entities`."""
    if isinstance(value, Subgraph):
        return replace(value, nodes=tuple(entities))
    if isinstance(value, Region):
        return replace(value, crop=entities[0])
    return replace(value, head=entities[0], tail=entities[1])


# In a tar, each member is a header of one block, and then its data, padded to whole blocks.
TAR_BLOCK = 512

# The fields of a USTAR header. Numbers are in octal digits, and `x` is a zero byte.
_TAR_HEADER = struct.Struct(
    "100s"  # name
    "24s"  # mode, user and group
    "11sx"  # size of the data
    "12s"  # modification time
    "8s"  # checksum
    "356s"  # type of member, and fields that we leave blank
)
# Only the name, the size and the checksum vary. The other fields are `tarfile`'s defaults.
_, _MODE, _, _MTIME, _, _REST = _TAR_HEADER.unpack(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT))
# The checksum is the sum of the header's bytes, with spaces in place of the checksum itself.
_SUM_OF_FIXED_BYTES = sum(_MODE + _MTIME + b" " * 8 + _REST)


def encode_record(key: str, record: Record) -> bytes:
    """Returns the record as tar members. They have no owner or time, so builds are repeatable."""
    blocks = []
    for suffix, data in {"json": json.encode(record.value), **record.members}.items():
        blocks += [_tar_header(f"{key}.{suffix}", len(data)), data, bytes(-len(data) % TAR_BLOCK)]
    return b"".join(blocks)


def _tar_header(name: str, size: int) -> bytes:
    """Returns the header that `tarfile` writes for a short ASCII name, ten times as fast."""
    name_field, size_field = name.encode("ascii"), b"%011o" % size
    # The low 16 bits of Adler-32 are the sum of the bytes, and it is much faster than `sum`.
    checksum = adler32(name_field + size_field, _SUM_OF_FIXED_BYTES) & 0xFFFF
    return _TAR_HEADER.pack(name_field, _MODE, size_field, _MTIME, b"%06o\0 " % checksum, _REST)


def decode_record(data: bytes, kind: RecordKind) -> tuple[str, Record]:
    """Returns the key and the record that `encode_record` wrote. The caller checks the CRC."""
    members = {}
    position = 0
    while position < len(data):
        name_field, _, size_field, _, _, _ = _TAR_HEADER.unpack_from(data, position)
        key, _, suffix = name_field.rstrip(b"\0").decode().partition(".")
        size = int(size_field, 8)
        position += TAR_BLOCK
        members[suffix] = data[position : position + size]
        position += size + (-size % TAR_BLOCK)  # the data and its padding
    value = json.decode(members.pop("json"), type=_TYPE_BY_KIND.get(kind, Triplet))
    return key, Record(value, members)
