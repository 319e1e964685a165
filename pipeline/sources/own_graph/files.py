"""Which of the user's files is which table: the one that a flag gives, or the one of that name."""

from posixpath import dirname
from typing import NamedTuple

from pipeline.planning.inputs import SourceInputs
from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.tables import TABLE, TABLE_SUFFIX

FACTS, DEV = "train|training|triplets|triples|edges|facts|graph", "dev|val|valid|validation"


class Tables(NamedTuple):
    train: File
    dev: File | None
    test: File | None
    entities: File | None
    relations: File | None


def locate(inputs: SourceInputs) -> Tables:
    """The other tables must lie beside the facts, so that no stranger's test.csv joins them."""
    options, folder = inputs.graph, inputs.at(inputs.graph.graph or "")
    if not (train := folder.only_file or _named(folder, FACTS, None, "Give one to --graph.")):
        raise UserError(f"{options.graph} holds no table called {FACTS}. Give --graph its path.")

    def find(flag: str, url: str | None, names: str, benchmark_name: str) -> File | None:
        if url:
            require(inputs.at(url).only_file, f"--{flag} {url} is not a table.")
            return inputs.at(url).only_file
        if _named(folder, benchmark_name, train):  # KG-BERT's entities.txt then holds only ids
            names = rf"{benchmark_name}|(?!{flag}\.txt)({names})"
        return _named(folder, names, train, f"Choose with --{flag}.")

    entities = find("entities", options.entities, "entities|nodes", "entity2text")
    relations = find("relations", options.relations, "relations", "relation2text")
    options.check_columns_are_used(bool(entities), bool(relations))
    dev, test = (_named(folder, names, train) for names in (DEV, "test"))
    folder.note_unread(TABLE, tables := Tables(train, dev, test, entities, relations))
    return tables


def _named(folder: Folder, names: str, beside: File | None, way_out: str = "") -> File | None:
    """A workbook counts, to be refused, only if no table was saved from it."""
    files = folder.matching(f"({names}){TABLE_SUFFIX}") or folder.matching(rf"({names})\.xlsx")
    near = [f for f in files if not beside or dirname(f.name) == dirname(beside.name)]
    return None if folder.only_file else folder.choose(near, way_out)
