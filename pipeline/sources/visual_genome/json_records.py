"""The records of Visual Genome's JSON files, in versions 1.0, 1.2 and 1.4."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from pipeline.sources.visual_genome.boxes import Box
from schemas.image_ids import ImageId, ids_of
from schemas.io.files import parse_item


class Identified(Struct, kw_only=True, gc=False):
    """Version 1.0 calls every id `id`."""

    id: int | None = None
    image_id: int | None = None
    object_id: int | None = None

    @property
    def number(self) -> int | None:
        return next((n for n in (self.image_id, self.object_id, self.id) if n is not None), None)


class ImageData(Identified):
    width: int | None = None
    height: int | None = None
    coco_id: int | None = None
    flickr_id: int | None = None

    @property
    def ids(self) -> list[ImageId]:
        return ids_of(visual_genome=self.number, coco=self.coco_id, flickr=self.flickr_id)


class Object(Identified):
    x: int
    y: int
    w: int
    h: int
    name: Raw = Raw()  # these four are read only for phrases
    names: Raw = Raw()
    synsets: Raw = Raw()
    attributes: Raw = Raw()

    @property
    def box(self) -> Box:
        return self.x, self.y, self.x + self.w, self.y + self.h


class Relationship(Struct, gc=False):
    predicate: str
    subject: Object | None = None
    object: Object | None = None
    subject_id: int | None = None  # scene_graphs.json refers to its objects instead
    object_id: int | None = None


class Annotations(Identified):
    relationships: list[Raw]
    objects: list[Raw] = []

    def links(self) -> Iterator[tuple[Object, str, Object] | None]:
        """Each relationship, or None for one that is malformed."""
        objects = {item.number: item for item in objects_in(self.objects)}
        for raw in self.relationships:
            link = parse_item(raw, Relationship)
            head = link and (link.subject or objects.get(link.subject_id))
            tail = link and (link.object or objects.get(link.object_id))
            yield (head, link.predicate, tail) if link and head and tail else None


class Attributes(Identified):
    attributes: list[Raw]


def objects_in(items: list[Raw]) -> Iterator[Object]:
    return filter(None, (parse_item(raw, Object) for raw in items))
