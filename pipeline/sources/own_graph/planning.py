"""Plans the triplets, subgraphs and image-text pairs of a user's own graph."""

from collections.abc import Iterator

import polars as pl

from pipeline.config import GRAPH
from pipeline.graph.cleaning import clean_edges, without_entities
from pipeline.graph.splits import texts_frame, with_split
from pipeline.graph.tasks import plan_graph
from pipeline.planning.tasks import PlanContext, ShardTask
from pipeline.sources.own_graph.images import choose_images, plan_pairs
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
    check_headerless_facts,
    read_facts,
    reject_rows,
)
from schemas.records import Entity, text_entity
from schemas.splits import SPLITS


def plan(context: PlanContext, files: GraphFiles) -> Iterator[ShardTask]:
    """Reads the tables, splits the facts unless the user did, and yields a task for each shard."""
    edges, entities = _read_graph(files, context)
    edges, nodes = clean_edges(edges, context)
    images = choose_images(entities, set(nodes.names), files.entities or files.train, context)
    edges = without_entities(edges, images.excluded, context)
    with_id = {
        ID_PREFIX + id: Entity(f"{GRAPH}:{id}", tuple(texts))
        for id, texts in entities.select("id", "texts").iter_rows()
    }

    def entity(key: str) -> Entity:
        return with_id.get(key) or text_entity(key)

    _note_unlisted_entities(nodes.names, bool(files.entities), context)
    if context.stats.supplied_split:
        _note_overlap(edges, context)
    else:
        texts = texts_frame({key: entity(key).texts for key in nodes.names})
        edges = with_split(edges, nodes, texts, images.digests, context)
    files_by_id = {entity(key).id: file for key, file in images.files.items()}
    yield from plan_graph(GRAPH, edges, edges, entity, files_by_id, context)
    yield from plan_pairs({entity(key): file for key, file in images.files.items()}, context)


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
    is_train = pl.col("split") == SPLITS.index("train")
    count = len(edges.remove(is_train).join(edges.filter(is_train), on=TRIPLET, how="semi"))
    overlap = f" {count:,} of its held-out triplets are also in training." if count else ""
    context.stats.notes.append(f"The supplied split is kept as it is.{overlap}")
