"""What the names in a user's facts stand for: entities, images and relation phrases."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from pipeline.output.source_stats import MAX_TEXT_LENGTH
from pipeline.planning.tasks import PlanContext
from schemas.errors import require
from schemas.io.files import File
from schemas.io.images import SUFFIXES, is_readable_image
from schemas.io.tables import IMAGES_AND_TEXTS, Table

ENTITY_COLUMNS = {
    "id": ("id", "entity_id product_id sku", "entity node key product", "name"),
    "name": ("name", "title", "label"),
    "text": ("text", "caption"),
    "description": ("description", "definition", "gloss"),
    "image": IMAGES_AND_TEXTS["image"],
}
RELATION_COLUMNS = {
    "relation_id": ("id", "relation_id", "relation predicate"),
    "phrase": ("phrase", "text", "name label", "description"),
}
LISTED = "\n"  # starts the key of an entity with an id. No text does, so the two cannot be confused
_SUFFIXES = "|".join(suffix[1:] for suffix in (*SUFFIXES, ".pdf", ".mp4", ".mov"))
_is_file_name = re.compile(rf"\S\.({_SUFFIXES})(\?\S*)?$", re.IGNORECASE).search


class BadName(Exception):
    """Its message is a short fixed label, fit for counting."""


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def as_words(name: str) -> str:
    """<Elm_Harbour> is "elm harbour". CLIP ignores letter case, so texts do too."""
    if len(name) > MAX_TEXT_LENGTH:
        raise BadName("text_too_long")
    words = name if " " in name else re.sub(r"^<(.*)>$", r"\1", name).replace("_", " ")
    return (tidy(words) or name).lower()


def _rows(file: File, columns: dict, names: Collection[str], context: PlanContext) -> list:
    """A table of ids and what they stand for. With no header, the facts must use its first id."""
    id, other = ("id", "text") if "id" in columns else columns
    flag = [word for word in context.inputs.graph.columns if "=" in word]
    table = Table(file, columns, [id], flag, assumed=(id, other))
    rows = list(table)
    if not (table.header or "2text" in file.basename or rows[0].cells[id] in names):
        raise table.needs_header()
    require(
        len(set(table.places.values())) > 1 or not table.unused,
        f"{file.name} has no known column beside its ids. Choose with --columns {other}=HEADING.",
    )
    context.account.append(table.account())
    for place, _, fault in (row for row in rows if row.fault or not row.cells[id]):
        context.stats.reject(file.name, place, "row_malformed" if fault else "id_missing", rows=0)
    return [row for row in rows if row.cells[id] and not row.fault]


class Entities:
    """A name is an id of the entity table, or an image's file name, or else its own text."""

    def __init__(self, table: File | None, names: Collection[str], context: PlanContext) -> None:
        self.texts: dict[str, dict[str, None]] = defaultdict(dict)  # by id, in order
        self.paths: dict[str, set[str]] = defaultdict(set)  # of images, by id
        for place, cells, _ in _rows(table, ENTITY_COLUMNS, names, context) if table else ():
            texts = self.texts[id := tidy(cells.pop("id"))]
            for role, cell in ((role, cell) for role, cell in cells.items() if cell):
                if role == "image" or (not cells.get("image") and is_readable_image(cell)):
                    self.paths[id].add(cell)
                elif table and (len(cell) > MAX_TEXT_LENGTH or _is_file_name(cell)):
                    reason = "text_too_long" if len(cell) > MAX_TEXT_LENGTH else "text_is_file_name"
                    context.stats.reject(table.name, place, reason, rows=0)
                else:
                    texts[tidy(cell)] = None
        require(self.texts or not table, f"{table and table.name} lists no entities.")
        self._by_lower_case = defaultdict(list)
        for id, texts in self.texts.items():
            self._by_lower_case[id.lower()].append(id)
            if id not in self.paths and (is_readable_image(id) if texts else _is_file_name(id)):
                self.paths[id].add(id)
            if not (texts or id in self.paths):
                texts[as_words(id[:MAX_TEXT_LENGTH])] = None
        self._without_zeros = {id.lstrip("0") for id in self.texts if id.isdecimal()}
        self._forms = {_form(id) for id in self.texts}

    def key(self, cell: str) -> str:
        """Equal for all names of one entity."""
        name = tidy(cell)
        alike = [name] if name in self.texts else self._by_lower_case.get(name.lower(), [])
        if len(alike) == 1:
            return LISTED + alike[0]
        if _is_file_name(name):
            self.texts[name], self.paths[name] = {}, {cell}
            return LISTED + name
        if name.isdecimal() and name.lstrip("0") in self._without_zeros:
            raise BadName("id_with_other_leading_zeros")
        if alike or (_form(name) != name.lower() and _form(name) in self._forms):
            raise BadName("id_not_in_entity_table")
        return as_words(name)


def _form(name: str) -> str:
    """P017 and P204 have one form, so one that the table lacks is no text."""
    return re.sub(r"\d", "\n", name.lower())


class Phrases:
    """A relation's phrase is the table's, or else its name as words: UsedFor is "used for"."""

    def __init__(self, table: File | None, names: Collection[str], context: PlanContext) -> None:
        self._listed, self._notes = dict[str, str](), context.stats.notes
        for place, cells, _ in _rows(table, RELATION_COLUMNS, names, context) if table else ():
            id, phrase = tidy(cells["relation_id"]).lower(), tidy(cells.get("phrase", "")).lower()
            if table and not (phrase and self._listed.setdefault(id, phrase) == phrase):
                reason = "second_phrase" if phrase else "row_malformed"
                context.stats.reject(table.name, place, reason, rows=0)
        require(self._listed or not table, f"{table and table.name} gives no relation a phrase.")

    def phrase(self, cell: str) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_|^/r/|^<(?=.*>$)|(?<=\w)>$", " ", cell)
        if self._listed and tidy(cell).lower() not in self._listed and len(self._notes) < 3:
            self._notes.append(f"--relations lacks {cell[:60]!r}, so its name is its phrase.")
        return self._listed.get(tidy(cell).lower()) or as_words(tidy(words) or cell)
