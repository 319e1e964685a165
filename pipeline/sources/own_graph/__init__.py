"""Reads a user's own graph: tables of facts, and optionally of entities and of relations.

This module finds the tables and joins the steps: `tables` reads their rows, `names` turns the names
in the facts into entities and relation phrases, and `images` finds the entities' images.
"""

from posixpath import dirname

import polars as pl

from pipeline.config import GRAPH
from pipeline.graph.cleaning import clean_edges, without_entities
from pipeline.graph.splits import TRAIN, texts_frame, with_split
from pipeline.graph.tasks import plan_graph
from pipeline.planning.tasks import CaptionedImage, Plan, PlanContext, plan_pairs
from pipeline.sources.own_graph.images import choose_images
from pipeline.sources.own_graph.names import (
    ID_PREFIX,
    read_entities,
    resolve_ends,
    resolve_relations,
    with_named_images,
)
from pipeline.sources.own_graph.tables import (
    TRIPLET,
    GraphFiles,
    check_column_roles,
    check_headerless_facts,
    read_facts,
    reject_rows,
)
from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.tables import TABLE_NAME_PATTERN, TABLE_SUFFIX
from schemas.records import Entity, text_entity
from schemas.runtime.hashing import stable_hash

TRAIN_NAMES = "train|training|triplets|triples|edges|facts|graph"


def locate(context: PlanContext) -> GraphFiles:
    """Returns the tables that --graph, --entities and --relations name.

    In a folder, the other tables must lie beside the training facts, so that the test.csv of
    another data set does not join them.
    """
    options = context.own_data
    folder = context.folder_at(options.graph or "")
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
            require(context.folder_at(url).only_file, f"--{flag} {url} is not a table.")
            return context.folder_at(url).only_file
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


def plan(context: PlanContext, files: GraphFiles) -> Plan:
    """Reads the tables, splits the facts unless the user did, and plans a task for each shard."""
    edges, entities = _read_graph(files, context)
    edges, nodes = clean_edges(edges, context)
    images = choose_images(entities, set(nodes["name"]), files.entities or files.train, context)
    edges = without_entities(edges, images.excluded, context)
    with_id = {
        ID_PREFIX + id: Entity(f"{GRAPH}:{id}", tuple(texts))
        for id, texts in entities.select("id", "texts").iter_rows()
    }

    def entity(key: str) -> Entity:
        return with_id.get(key) or text_entity(key)

    _note_unlisted_entities(nodes["name"], bool(files.entities), context)
    if context.stats.supplied_split:
        _note_overlap(edges, context)
    else:
        texts = texts_frame({key: entity(key).texts for key in nodes["name"]})
        edges = with_split(edges, nodes, texts, images.digests, context)
    files_by_id = {entity(key).id: file for key, file in images.files.items()}
    pairs = [
        CaptionedImage(owner.id, f"the pair of {owner.id}", files_by_id[owner.id], owner.texts)
        for owner in with_id.values()
        if owner.texts and owner.id in files_by_id
    ]
    pairs.sort(key=lambda pair: stable_hash(context.settings.seed, pair.id))  # a shuffle
    context.stats.read += sum(len(pair.captions) for pair in pairs)
    graph_plan = plan_graph(GRAPH, edges, edges, entity, files_by_id, context)
    return graph_plan | plan_pairs(GRAPH, pairs, context)


def _read_graph(files: GraphFiles, context: PlanContext) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the edges, and the entities that have an id.

    An edge has entities' keys as `head` and `tail`, and a phrase as `relation`. It also has its
    `split`, as a position in SPLITS, if the user supplied one, and otherwise a `weight`.
    """
    facts = read_facts(files, context)
    entities = read_entities(files.entities, facts, context)
    relations = resolve_relations(files.relations, facts, context)
    check_headerless_facts(facts, files, entities["id"], context)
    entities = with_named_images(entities, facts)
    ends = resolve_ends(facts, entities)

    def look_up(column: str) -> list[pl.Expr]:
        """Returns that column of `ends` or `relations` for each head, relation and tail."""
        return [
            pl.col(role).replace_strict(names["cell"], names[column], return_dtype=pl.String)
            for role, names in zip(TRIPLET, (ends, relations, ends), strict=True)
        ]

    facts = reject_rows(facts, pl.coalesce(look_up("reason")), context, facts_lost=1)
    context.stats.supplied_split = facts["split"].is_not_null().any()
    edges = facts.select(*look_up("value"), "split", weight=1.0)
    return edges.drop("weight" if context.stats.supplied_split else "split"), entities


def _note_unlisted_entities(keys: pl.Series, has_table: bool, context: PlanContext) -> None:
    """Notes names that became texts, if the entity table lacks them or they all look like ids."""
    unlisted = keys.filter(~keys.str.starts_with(ID_PREFIX))
    if len(unlisted) and (has_table or unlisted.str.contains(r"\d").all()):
        context.stats.notes.append(
            f"{len(unlisted):,} of {len(keys):,} entities, such as '{unlisted[0]}', are in "
            "no table of --entities, so their names are their texts."
        )


def _note_overlap(edges: pl.DataFrame, context: PlanContext) -> None:
    """Notes that a supplied split is kept, and how many of its held-out facts also train."""
    is_train = pl.col("split") == TRAIN
    count = len(edges.remove(is_train).join(edges.filter(is_train), on=TRIPLET, how="semi"))
    overlap = f" {count:,} of its held-out triplets are also in training." if count else ""
    context.stats.notes.append(f"The supplied split is kept as it is.{overlap}")
