"""Which of the user's files is which table: the one that a flag gives, or the one of that name."""

from posixpath import dirname
from typing import NamedTuple

from pipeline.inputs import Inputs
from pipeline.settings import ENTITY_ROLES, RELATION_ROLES
from schemas.errors import require
from schemas.files import File
from schemas.folders import Folder

SUFFIX = r"\.(csv|tsv|txt|parquet)(\.gz)?"
FACTS, DEV = "train|training|triplets|triples|edges|facts|graph", "dev|val|valid|validation"


class Tables(NamedTuple):
    train: File
    dev: File | None
    test: File | None
    entities: File | None
    relations: File | None


def locate(inputs: Inputs) -> Tables:
    """The other tables must lie beside the facts, so that no stranger's test.csv joins them."""
    options, folder = inputs.graph, inputs.at(inputs.graph.graph or "")
    train = folder.only_file or _named(folder, FACTS, None, "Give its own path to --graph.")
    require(train, f"{options.graph} holds no table called {FACTS}. Give --graph its own path.")
    assert train

    def find(flag: str, url: str | None, names: str, benchmark_name: str) -> File | None:
        if url:
            require(inputs.at(url).only_file, f"--{flag} {url} is not a table.")
            return inputs.at(url).only_file
        if _named(folder, benchmark_name, train):  # KG-BERT's entities.txt then holds only ids
            names = rf"{benchmark_name}|(?!{flag}\.txt)({names})"
        return _named(folder, names, train, f"Choose with --{flag}.")

    entities = find("entities", options.entities, "entities|nodes", "entity2text")
    relations = find("relations", options.relations, "relations", "relation2text")
    roles = {word.partition("=")[0] for word in options.columns if "=" in word}
    require(entities or roles.isdisjoint(ENTITY_ROLES), "--columns: there is no table of entities.")
    require(relations or roles.isdisjoint(RELATION_ROLES), "--columns: no table of relations.")
    dev, test = (_named(folder, names, train) for names in (DEV, "test"))
    return Tables(train, dev, test, entities, relations)


def _named(folder: Folder, names: str, beside: File | None, way_out: str = "") -> File | None:
    """A workbook counts, to be refused, only if no table was saved from it."""
    files = folder.matching(f"({names}){SUFFIX}") or folder.matching(rf"({names})\.xlsx")
    near = [f for f in files if not beside or dirname(f.name) == dirname(beside.name)]
    return None if folder.only_file else folder.choose(near, way_out)
