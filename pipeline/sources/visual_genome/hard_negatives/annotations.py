"""Joins Visual Genome's relationships and attributes into one scene graph for each photo."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Raw, msgpack

from pipeline.planning.source_stats import SourceStats
from pipeline.sources.visual_genome.boxes import Box
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from pipeline.sources.visual_genome.json_records import (
    Identified,
    ImageAttributes,
    Object,
    ObjectFact,
    parse_objects,
)
from schemas.io.files import parse_item
from schemas.io.folders import Folder

MAX_NAME_LENGTH = 40


class SceneGraphBuilder:
    """Collects each photo's SceneGraph in `packed`, by photo id, as MessagePack to save memory."""

    def __init__(self, folder: Folder, stats: SourceStats) -> None:
        self.packed: dict[int, bytes] = {}
        self._stats = stats
        self._attributes_by_photo: dict[int, Raw] = {}
        self._file = folder.find(r"attributes\.json")
        if self._file is None:
            stats.notes.append("No attributes.json: phrases lack its colours and attributes.")
            return
        for position, raw in enumerate(self._file.read_json(list[Raw])):
            if (image := parse_item(raw, Identified)) and image.number is not None:
                self._attributes_by_photo[image.number] = raw
            else:
                stats.reject(self._file.name, f"record {position}", "annotation_malformed", rows=0)

    def add(self, photo_id: int, raw_objects: list[Raw], facts: Iterable[ObjectFact]) -> None:
        """Builds one photo's graph from its relationships and its record in attributes.json.

        Object ids differ between the files' versions, so objects are matched by box and name.
        """
        # By box and name: the object's position in the graph, its synonyms and its attributes.
        merged: dict[tuple[Box, str], tuple[int, set[str], set[str]]] = {}

        def merge(item: Object) -> int:
            """Adds what `item` says to the object with its box and name. Returns its position."""
            names = _parse_texts(bytes(item.name)) + _parse_texts(bytes(item.names))
            name, *other_names = names or ("object",)
            position, synonyms, attributes = merged.setdefault(
                (item.box, name), (len(merged), set(), set())
            )
            synonyms.update(other_names, _parse_texts(bytes(item.synsets)))
            attributes.update(_parse_texts(bytes(item.attributes)))
            return position

        for item in parse_objects(raw_objects) + self._objects_with_attributes(photo_id):
            merge(item)
        edges = [(merge(head), predicate, merge(tail)) for head, predicate, tail in facts]
        objects = [
            SceneObject(box, name, tuple(sorted(synonyms)), tuple(sorted(attributes)))
            for (box, name), (_, synonyms, attributes) in merged.items()
        ]
        self.packed[photo_id] = msgpack.encode(SceneGraph(objects, list(dict.fromkeys(edges))))

    def _objects_with_attributes(self, photo_id: int) -> list[Object]:
        """Returns a photo's objects in attributes.json, and records a reject if any is bad."""
        if self._file is None or photo_id not in self._attributes_by_photo:
            return []
        record = parse_item(self._attributes_by_photo[photo_id], ImageAttributes)
        objects = parse_objects(record.attributes) if record else []
        if record is None or len(objects) < len(record.attributes):
            self._stats.reject(self._file.name, f"image {photo_id}", "annotation_malformed", rows=0)
        return objects


@lru_cache(maxsize=1 << 17)  # a few thousand names make up most of the millions
def _parse_texts(raw: bytes) -> tuple[str, ...]:
    """Parses a JSON string or list of strings into short, lower-case texts."""
    parsed = parse_item(Raw(raw), str | list[str]) if raw else None  # type: ignore[arg-type]
    texts = [parsed] if isinstance(parsed, str) else parsed
    cleaned = (" ".join(text.lower().split()).strip(" .") for text in texts or [])
    return tuple(text for text in cleaned if 0 < len(text) <= MAX_NAME_LENGTH)
