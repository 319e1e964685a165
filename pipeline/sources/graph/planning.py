"""From the user's tables to triplets, subgraphs and image-text pairs."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from pipeline.entity_images import choose_images, plan_pairs
from pipeline.graphs import clean_edges, plan_graph, without_entities
from pipeline.hold_out import texts_frame, with_split
from pipeline.sources import GRAPH
from pipeline.sources.graph.facts import ENDS, check_reading, read_facts
from pipeline.sources.graph.files import Tables
from pipeline.sources.graph.names import LISTED, BadName, Entities, Phrases
from pipeline.tasks import Planning, Task
from schemas.records import Entity, text_entity


def plan(planning: Planning, tables: Tables) -> Iterator[Task]:
    entities, rows = _read(tables, planning)
    ledger, texts = planning.ledger, {id: tuple(own) for id, own in entities.texts.items()}
    ledger.supplied_split = rows["split"].is_not_null().any()
    rows = rows if ledger.supplied_split else rows.drop("split").with_columns(weight=1.0)
    edges, nodes = clean_edges(rows, planning)
    linked = {key[1:] for key in nodes.names.filter(nodes.names.str.starts_with(LISTED))}
    images = choose_images(entities.paths, texts, linked, tables.entities or tables.train, planning)
    edges = without_entities(edges, [LISTED + id for id in images.excluded], planning)

    def entity(key: str) -> Entity:
        id = key.removeprefix(LISTED)
        return text_entity(key) if id == key else Entity(f"{GRAPH}:{id}", texts[id])

    unlisted = nodes.names.filter(~nodes.names.str.starts_with(LISTED))
    if len(unlisted) and (tables.entities or unlisted.str.contains(r"\d").all()):
        ledger.notes.append(
            f"{len(unlisted):,} of {len(nodes.names):,} entities, such as '{unlisted[0]}', are in "
            "no table of --entities, so their names are their texts."
        )
    if ledger.supplied_split:
        repeats = len(edges.remove(split=0).join(edges.filter(split=0), on=ENDS, how="semi"))
        also = f" {repeats:,} of its held-out triplets are also in training." if repeats else ""
        ledger.notes.append(f"The supplied split is kept as it is.{also}")
    else:
        worded = texts_frame({key: entity(key).texts for key in nodes.names})
        digests = {LISTED + id: digest for id, digest in images.digests.items()}
        edges = with_split(edges, nodes, worded, digests, planning)
    files = {f"{GRAPH}:{id}": file for id, file in images.files.items()}
    yield from plan_graph(GRAPH, edges, edges, entity, files, planning)
    yield from plan_pairs([entity(LISTED + id) for id in images.files], files, planning)


def _read(tables: Tables, planning: Planning) -> tuple[Entities, pl.DataFrame]:
    """The facts, with each entity as its key and each relation as its phrase."""
    by_file, files = bool(tables.dev or tables.test), enumerate(tables[:3])
    read = [read_facts(file, n if by_file else None, planning) for n, file in files if file]
    names = {name for _, rows in read for role in ENDS for name in rows[role].unique()}
    entities = Entities(tables.entities, names, planning)
    phrases = Phrases(tables.relations, names, planning)
    check_reading(read, entities.texts, planning)
    key, phrase, facts = cache(entities.key), cache(phrases.phrase), []
    for table, rows in read:
        for place, head, relation, tail, split in rows.iter_rows():
            try:
                facts.append((key(head), phrase(relation), key(tail), split))
            except BadName as reason:
                planning.ledger.reject(table.file.name, place, str(reason))
    return entities, pl.DataFrame(facts, rows.drop("place").schema, orient="row")
