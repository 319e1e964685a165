"""What the names in a user's triplets stand for: entities, pictures and relation phrases."""

import re
import unicodedata
from collections import defaultdict

from pipeline.ledger import MAX_TEXT_LENGTH
from pipeline.sources import GRAPH
from pipeline.tasks import Planning
from schemas.errors import require
from schemas.files import File
from schemas.hashing import stable_hash
from schemas.picture_finder import PictureFinder
from schemas.pictures import SUFFIXES
from schemas.records import Entity, text_entity
from schemas.tables import PICTURES_AND_TEXTS, Table

ENTITY_COLUMNS = {
    "id": ("id", "entity", "entity_id", "node", "key", "sku", "product_id", "product", "name"),
    "name": ("name", "title", "label"),
    "text": ("text", "caption"),
    "description": ("description", "definition", "gloss"),
    "image": PICTURES_AND_TEXTS["image"],
}
RELATION_COLUMNS = {
    "id": ("id", "relation", "relation_id", "predicate"),
    "text": ("phrase", "text", "name", "label", "description"),
}
LISTED = "\n"  # starts the key of a listed entity. No text does, so the two cannot be confused


class BadName(Exception):
    """Its message is a short fixed label, fit for counting."""


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


class Entities:
    """A name is an id of the entity table, or a picture's file name, or else its own text."""

    def __init__(self, table: File | None, beside: File, planning: Planning) -> None:
        self._planning = planning
        folder = planning.inputs.graph.images or beside.url.rpartition("/")[0]
        self._finder = PictureFinder(folder, lambda: planning.inputs.at(folder).files)
        self.texts: dict[str, tuple[str, ...]] = {}  # by id
        self.pictures: dict[str, File] = {}  # by the id that records carry
        if table:
            self._read(table)
        self._by_lower_case = defaultdict(list)
        for id in self.texts:
            self._by_lower_case[id.lower()].append(id)
        self._without_zeros = {id.lstrip("0") for id in self.texts if id.isdecimal()}
        self._forms = {_form(id) for id in self.texts}

    def key(self, cell: str) -> str:
        """Equal for all names of one entity. CLIP ignores letter case, so texts do too."""
        name = tidy(cell)
        if name in self.texts:
            return LISTED + name
        if len(alike := self._by_lower_case.get(name.lower(), [])) == 1:
            return LISTED + alike[0]
        if name.lower().endswith(SUFFIXES):
            self.texts[name], self._by_lower_case[name.lower()] = (), [name]
            self.pictures[f"{GRAPH}:{name}"] = self._find(name)
            return LISTED + name
        if name.isdecimal() and name.lstrip("0") in self._without_zeros:
            raise BadName("id_with_other_leading_zeros")
        if alike or (_form(name) != name.lower() and _form(name) in self._forms):
            raise BadName("id_not_in_entity_table")
        if len(name) > MAX_TEXT_LENGTH:
            raise BadName("text_too_long")
        return name.lower()

    def entity(self, key: str) -> Entity:
        id = key.removeprefix(LISTED)
        return text_entity(key) if id == key else Entity(f"{GRAPH}:{id}", self.texts[id])

    def _read(self, file: File) -> None:
        ledger, seed = self._planning.ledger, self._planning.settings.seed
        texts, paths = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
        for place, cells, fault in Table(file, ENTITY_COLUMNS, ["id"], order=["id", "text"]):
            id, path = tidy(cells.pop("id")), cells.pop("image", "")
            if fault or not id:
                ledger.reject(file.name, place, "row_malformed" if fault else "id_missing", rows=0)
                continue
            texts[id] += [t for c in cells.values() if c and (t := self._text(c, file, place))]
            paths[id].update([path] if path else [])
        require(texts, f"{file.name} lists no entities.")
        for id, found in texts.items():
            paths[id].update(text for text in found if text.lower().endswith(SUFFIXES))
            found = [text for text in dict.fromkeys(found) if text not in paths[id]]
            if paths[id]:  # a record holds one picture of an entity
                path = min(paths[id], key=lambda path: stable_hash(seed, id, path))
                self.pictures[f"{GRAPH}:{id}"] = self._find(path)
            self.texts[id] = tuple(found or ([] if paths[id] else [id]))
        if several := sum(len(found) > 1 for found in paths.values()):
            ledger.notes.append(f"{several:,} entities have several pictures. One each is stored.")

    def _text(self, cell: str, file: File, place: str) -> str:
        if len(cell) <= MAX_TEXT_LENGTH:
            return tidy(cell)
        self._planning.ledger.reject(file.name, place, "text_too_long", rows=0)
        return ""

    def _find(self, path: str) -> File:
        found = self._finder.find(path)
        if isinstance(found, str):
            return File(f"{path} ({found})", url="")
        if found.name == found.url:  # found by its path, not in the folder's list
            self._planning.inputs.watch(found.url)
        return found


def _form(name: str) -> str:
    """P017 and P204 have one form, so one that the table lacks is no text."""
    return re.sub(r"\d", "\n", name.lower())


class Phrases:
    """A relation's phrase is the table's, or else its name as words: UsedFor is "used for"."""

    def __init__(self, table: File | None, planning: Planning) -> None:
        self._listed: dict[str, str] = {}
        if table is None:
            return
        for place, cells, fault in Table(table, RELATION_COLUMNS, ["id", "text"], ["id", "text"]):
            id, phrase = tidy(cells["id"]).lower(), tidy(cells["text"]).lower()
            if fault or not (id and phrase):
                planning.ledger.reject(table.name, place, "row_malformed", rows=0)
            elif self._listed.setdefault(id, phrase) != phrase:
                planning.ledger.reject(table.name, place, "second_phrase", rows=0)
        require(self._listed, f"{table.name} gives no relation a phrase.")

    def phrase(self, cell: str) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_|^/r/", " ", cell)
        phrase = self._listed.get(tidy(cell).lower()) or tidy(words).lower() or cell
        if len(phrase) > MAX_TEXT_LENGTH:
            raise BadName("text_too_long")
        return phrase
