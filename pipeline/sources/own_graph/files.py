"""Finds the tables of a user's graph: each is the file that a flag gives, or has a known name."""

from posixpath import dirname

from pipeline.planning.inputs import SourceInputs
from pipeline.sources.own_graph.tables import GraphFiles, check_column_roles
from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.tables import TABLE_NAME_PATTERN, TABLE_SUFFIX

TRAIN_NAMES = "train|training|triplets|triples|edges|facts|graph"


def locate(inputs: SourceInputs) -> GraphFiles:
    """Returns the tables that --graph, --entities and --relations name.

    In a folder, the other tables must lie beside the training facts, so that the test.csv of
    another data set does not join them.
    """
    options = inputs.graph
    folder = inputs.at(options.graph or "")
    train = folder.only_file or folder.choose(_named(folder, TRAIN_NAMES), "Give one to --graph.")
    if not train:
        raise UserError(
            f"{options.graph} holds no table called {TRAIN_NAMES}. Give --graph its path."
        )

    def beside_train(names: str) -> list[File]:
        return [
            file
            for file in _named(folder, names)
            if file != train and dirname(file.name) == dirname(train.name)
        ]

    def lookup_table(flag: str, url: str | None, names: str, kg_bert_name: str) -> File | None:
        if url:
            require(inputs.at(url).only_file, f"--{flag} {url} is not a table.")
            return inputs.at(url).only_file
        files = beside_train(f"{names}|{kg_bert_name}")
        if beside_train(kg_bert_name):  # then entities.txt or relations.txt is a bare list of ids
            files = [file for file in files if not file.basename.lower().startswith(f"{flag}.txt")]
        return folder.choose(files, f"Choose with --{flag}.")

    files = GraphFiles(
        train=train,
        entities=lookup_table("entities", options.entities, "entities|nodes", "entity2text"),
        relations=lookup_table("relations", options.relations, "relations", "relation2text"),
        dev=folder.choose(beside_train("dev|val|valid|validation")),
        test=folder.choose(beside_train("test")),
    )
    check_column_roles(options.columns, files)
    folder.note_unread(TABLE_NAME_PATTERN, files)
    return files


def _named(folder: Folder, names: str) -> list[File]:
    """Returns the tables whose name, without its suffix, matches the pattern `names`.

    A workbook counts only if there is no such table. Reading it then says to save it as CSV.
    """
    return folder.matching(f"({names}){TABLE_SUFFIX}") or folder.matching(rf"({names})\.xlsx")
