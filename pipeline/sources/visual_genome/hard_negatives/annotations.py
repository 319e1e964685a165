"""Joins Visual Genome's relationships and attributes into one scene graph a photo."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Raw, msgpack

from pipeline.output.source_stats import SourceStats
from pipeline.sources.visual_genome.boxes import Box
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from pipeline.sources.visual_genome.json_records import Attributes, Identified, Object, objects_in
from schemas.io.files import parse_item
from schemas.io.folders import Folder

LONGEST_NAME = 40


class SceneGraphs:
    def __init__(self, folder: Folder, stats: SourceStats) -> None:
        self.packed: dict[int, bytes] = {}
        self._attributes: dict[int | None, Raw] = {}
        self._ledger, self._file = stats, folder.find(r"attributes\.json")
        if self._file is None:
            stats.notes.append("No attributes.json: phrases lack its colours and attributes.")
            return
        for record, raw in enumerate(self._file.read_json(list[Raw])):
            if (image := parse_item(raw, Identified)) and image.number is not None:
                self._attributes[image.number] = raw
            else:
                stats.reject(self._file.name, f"record {record}", "annotation_malformed", rows=0)

    def add(
        self, photo: int, objects: list[Raw], links: Iterable[tuple[Object, str, Object]]
    ) -> None:
        """Ids differ between the files' versions, so a thing is known by its box and its name."""
        found: dict[tuple[Box, str], tuple[int, set[str], set[str]]] = {}

        def number(item: Object) -> int:
            name, *others = _texts(bytes(item.name)) + _texts(bytes(item.names)) or ("object",)
            at, senses, attributes = found.setdefault((item.box, name), (len(found), set(), set()))
            senses.update(others, _texts(bytes(item.synsets)))
            attributes.update(_texts(bytes(item.attributes)))
            return at

        for item in (*objects_in(objects), *self._attributed(photo)):
            number(item)
        facts = dict.fromkeys((number(head), said, number(tail)) for head, said, tail in links)
        things = [
            SceneObject(box, name, tuple(sorted(senses)), tuple(sorted(attributes)))
            for (box, name), (_, senses, attributes) in found.items()
        ]
        self.packed[photo] = msgpack.encode(SceneGraph(things, list(facts)))

    def _attributed(self, photo: int) -> list[Object]:
        if self._file is None or photo not in self._attributes:
            return []
        record = parse_item(self._attributes[photo], Attributes)
        objects = list(objects_in(record.attributes)) if record else []
        if record is None or len(objects) < len(record.attributes):
            self._ledger.reject(self._file.name, f"image {photo}", "annotation_malformed", rows=0)
        return objects


@lru_cache(maxsize=1 << 17)  # a few thousand names make up most of the millions
def _texts(raw: bytes) -> tuple[str, ...]:
    found = parse_item(Raw(raw), str | list[str]) if raw else None  # type: ignore[arg-type]
    texts = [found] if isinstance(found, str) else found or []
    tidied = (" ".join(text.lower().split()).strip(" .") for text in texts)
    return tuple(text for text in tidied if 0 < len(text) <= LONGEST_NAME)
