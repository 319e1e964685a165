"""Joins Visual Genome's relationships and attributes into one scene graph a photo."""

from collections.abc import Iterable

from msgspec import Raw, msgpack

from pipeline.ledger import Ledger
from pipeline.phrases.scene_graph import SceneGraph, Thing
from pipeline.sources.visual_genome_files import Attributes, Identified, Object, objects_in
from schemas.files import parse_item
from schemas.folders import Folder

LONGEST_NAME = 40


class SceneGraphs:
    def __init__(self, folder: Folder, ledger: Ledger) -> None:
        self.packed: dict[int, bytes] = {}
        self._attributes: dict[int | None, Raw] = {}
        self._ledger, self._file = ledger, folder.find(r"attributes\.json")
        if self._file is None:
            ledger.notes.append("No attributes.json: phrases lack its colours and attributes.")
            return
        for record, raw in enumerate(self._file.read_json(list[Raw])):
            if (image := parse_item(raw, Identified)) and image.number is not None:
                self._attributes[image.number] = raw
            else:
                ledger.reject(self._file.name, f"record {record}", "annotation_malformed", rows=0)

    def add(
        self, photo: int, objects: list[Raw], links: Iterable[tuple[Object, str, Object]]
    ) -> None:
        """Ids differ between the files' versions, so a thing is known by its box and its name."""
        numbers: dict[tuple[object, ...], int] = {}
        graph = SceneGraph([], [])

        def number(item: Object) -> int:
            names = [*_texts(item.name), *_texts(item.names)] or ["object"]
            senses, attributes = [*names[1:], *_texts(item.synsets)], _texts(item.attributes)
            at = numbers.setdefault((item.box, names[0]), len(numbers))
            if at < len(graph.things):
                senses += graph.things[at].senses
                attributes += graph.things[at].attributes
            thing = Thing(item.box, names[0], *(tuple(sorted({*x})) for x in (senses, attributes)))
            graph.things[at : at + 1] = [thing]
            return at

        for item in objects_in([*objects, *self._attributed(photo)]):
            number(item)
        facts = ((number(head), predicate, number(tail)) for head, predicate, tail in links)
        graph.facts = list(dict.fromkeys(facts))
        self.packed[photo] = msgpack.encode(graph)

    def _attributed(self, photo: int) -> list[Raw]:
        if self._file is None or photo not in self._attributes:
            return []
        if found := parse_item(self._attributes[photo], Attributes):
            return found.attributes
        self._ledger.reject(self._file.name, f"image {photo}", "annotation_malformed", rows=0)
        return []


def _texts(raw: Raw) -> list[str]:
    found = parse_item(raw, str | list[str]) if raw else None  # type: ignore[arg-type]
    texts = [found] if isinstance(found, str) else found or []
    tidied = (" ".join(text.lower().split()).strip(" .") for text in texts)
    return [text for text in tidied if 0 < len(text) <= LONGEST_NAME]
