"""Which of the user's files is which table."""

import re
from typing import NamedTuple

from pipeline.inputs import Inputs
from schemas.errors import require
from schemas.files import File
from schemas.folders import Folder
from schemas.records import Split

SUFFIX = r"\.(csv|tsv|txt|parquet|xlsx)(\.gz)?"
TRIPLETS: dict[Split, str] = {
    "train": "train|training|triplets|triples|edges|facts|graph",
    "dev": "dev|val|valid|validation",
    "test": "test",
}
ENTITIES, RELATIONS = "entities|entity2text|nodes", "relations|relation2text"


class Tables(NamedTuple):
    train: File
    dev: File | None
    test: File | None
    entities: File | None
    relations: File | None


def locate(inputs: Inputs) -> Tables:
    options = inputs.graph
    assert options.graph
    folder = inputs.at(options.graph)
    if folder.only_file:
        found: list[File | None] = [folder.only_file, None, None, None, None]
    else:
        found = [_one(folder, names) for names in (*TRIPLETS.values(), ENTITIES, RELATIONS)]
    train, dev, test, entities, relations = found
    require(
        train,
        f"--graph {options.graph} holds no table called {TRIPLETS['train'].replace('|', ', ')}. "
        "Rename the table of triplets, or give its own path.",
    )
    assert train
    return Tables(
        train,
        dev,
        test,
        _given(inputs, options.entities) or entities,
        _given(inputs, options.relations) or relations,
    )


def _one(folder: Folder, names: str) -> File | None:
    """Among those nearest to the top. A workbook counts only if nothing was saved from it."""
    files = folder.matching(rf"({names}){SUFFIX}")
    files = [file for file in files if not re.search(r"(?i)\.xlsx$", file.name)] or files
    files = [file for file in files if file.name.count("/") == files[0].name.count("/")]
    require(len(files) < 2, f"{' and '.join(f.name for f in files)} could each be the table.")
    return next(iter(files), None)


def _given(inputs: Inputs, url: str | None) -> File | None:
    if url is None:
        return None
    file = inputs.at(url).only_file
    require(file, f"{url} is not a table.")
    return file
