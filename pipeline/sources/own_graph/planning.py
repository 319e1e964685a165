"""From the user's tables to triplets, subgraphs and image-text pairs."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from pipeline.graph.cleaning import clean_edges, without_entities
from pipeline.graph.splits import texts_frame, with_split
from pipeline.graph.tasks import plan_graph
from pipeline.planning.tasks import PlanContext, ShardTask
from pipeline.sources import GRAPH
from pipeline.sources.own_graph.facts import ENDS, check_reading, read_facts
from pipeline.sources.own_graph.files import Tables
from pipeline.sources.own_graph.images import choose_images, plan_pairs
from pipeline.sources.own_graph.names import LISTED, BadName, Entities, Phrases
from schemas.records import Entity, text_entity


def plan(context: PlanContext, tables: Tables) -> Iterator[ShardTask]:
    entities, rows = _read(tables, context)
    stats, texts = context.stats, {id: tuple(own) for id, own in entities.texts.items()}
    stats.supplied_split = rows["split"].is_not_null().any()
    rows = rows if stats.supplied_split else rows.drop("split").with_columns(weight=1.0)
    edges, nodes = clean_edges(rows, context)
    linked = {key[1:] for key in nodes.names.filter(nodes.names.str.starts_with(LISTED))}
    images = choose_images(entities.paths, texts, linked, tables.entities or tables.train, context)
    edges = without_entities(edges, [LISTED + id for id in images.excluded], context)

    def entity(key: str) -> Entity:
        id = key.removeprefix(LISTED)
        return text_entity(key) if id == key else Entity(f"{GRAPH}:{id}", texts[id])

    unlisted = nodes.names.filter(~nodes.names.str.starts_with(LISTED))
    if len(unlisted) and (tables.entities or unlisted.str.contains(r"\d").all()):
        stats.notes.append(
            f"{len(unlisted):,} of {len(nodes.names):,} entities, such as '{unlisted[0]}', are in "
            "no table of --entities, so their names are their texts."
        )
    if stats.supplied_split:
        repeats = len(edges.remove(split=0).join(edges.filter(split=0), on=ENDS, how="semi"))
        also = f" {repeats:,} of its held-out triplets are also in training." if repeats else ""
        stats.notes.append(f"The supplied split is kept as it is.{also}")
    else:
        worded = texts_frame({key: entity(key).texts for key in nodes.names})
        digests = {LISTED + id: digest for id, digest in images.digests.items()}
        edges = with_split(edges, nodes, worded, digests, context)
    files = {f"{GRAPH}:{id}": file for id, file in images.files.items()}
    yield from plan_graph(GRAPH, edges, edges, entity, files, context)
    yield from plan_pairs([entity(LISTED + id) for id in images.files], files, context)


def _read(tables: Tables, context: PlanContext) -> tuple[Entities, pl.DataFrame]:
    """The facts, with each entity as its key and each relation as its phrase."""
    by_file, files = bool(tables.dev or tables.test), enumerate(tables[:3])
    read = [read_facts(file, n if by_file else None, context) for n, file in files if file]
    names = {name for _, rows in read for role in ENDS for name in rows[role].unique()}
    entities = Entities(tables.entities, names, context)
    phrases = Phrases(tables.relations, names, context)
    check_reading(read, entities.texts, context)
    key, phrase, facts = cache(entities.key), cache(phrases.phrase), []
    for table, rows in read:
        for place, head, relation, tail, split in rows.iter_rows():
            try:
                facts.append((key(head), phrase(relation), key(tail), split))
            except BadName as reason:
                context.stats.reject(table.file.name, place, str(reason))
    return entities, pl.DataFrame(facts, rows.drop("place").schema, orient="row")
