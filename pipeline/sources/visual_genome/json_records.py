"""The records of Visual Genome's JSON files, in versions 1.0, 1.2 and 1.4.

A `Raw` field is parsed only when it is needed, so that a bad item costs only itself.
"""

from collections.abc import Callable, Iterator

from msgspec import Raw, Struct

from pipeline.sources.visual_genome.boxes import Box
from schemas.image_ids import ImageId, ids_of
from schemas.io.files import parse_item


class Identified(Struct, kw_only=True, gc=False):
    """A record with an id. Version 1.0 calls it `id`, and later ones `image_id` or `object_id`."""

    id: int | None = None
    image_id: int | None = None
    object_id: int | None = None

    @property
    def number(self) -> int | None:
        """The id, under whichever name the file gives it."""
        return next((n for n in (self.image_id, self.object_id, self.id) if n is not None), None)


class ImageData(Identified):
    """One photo in image_data.json."""

    width: int | None = None
    height: int | None = None
    coco_id: int | None = None
    flickr_id: int | None = None

    @property
    def public_ids(self) -> list[ImageId]:
        return ids_of(visual_genome=self.number, coco=self.coco_id, flickr=self.flickr_id)


class Object(Identified):
    """An annotated box."""

    x: int
    y: int
    w: int
    h: int
    name: Raw = Raw()  # these four are read only for hard negatives
    names: Raw = Raw()
    synsets: Raw = Raw()
    attributes: Raw = Raw()

    @property
    def box(self) -> Box:
        return Box(self.x, self.y, self.x + self.w, self.y + self.h)


class Relationship(Struct, gc=False):
    predicate: str
    subject: Object | None = None  # relationships.json holds the two objects in place
    object: Object | None = None
    subject_id: int | None = None  # scene_graphs.json refers to them by id
    object_id: int | None = None


ObjectFact = tuple[Object, str, Object]  # head, predicate, tail


class ImageRelationships(Identified):
    """One photo in relationships.json or scene_graphs.json."""

    relationships: list[Raw]
    objects: list[Raw] = []

    def facts(self, clean_predicate: Callable[[str], str]) -> Iterator[ObjectFact | None]:
        """Yields each relationship with its two objects, or None for one that is malformed."""
        objects = {item.number: item for item in parse_objects(self.objects)}
        for raw in self.relationships:
            if (
                (parsed := parse_item(raw, Relationship))
                and (head := parsed.subject or objects.get(parsed.subject_id))
                and (tail := parsed.object or objects.get(parsed.object_id))
            ):
                yield head, clean_predicate(parsed.predicate), tail
            else:
                yield None


class ImageAttributes(Identified):
    """One photo in attributes.json."""

    attributes: list[Raw]  # despite the name, these are Objects


def parse_objects(items: list[Raw]) -> list[Object]:
    """Returns the objects that are well formed."""
    return [parsed for raw in items if (parsed := parse_item(raw, Object))]
