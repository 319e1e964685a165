"""Cleans a graph's table of edges, and numbers its entities."""

import polars as pl

from pipeline.graph.splits import TRAIN
from pipeline.planning.tasks import PlanContext
from schemas.runtime.hashing import hash_each, mix, stable_hash

# The table that a source hands to `clean_edges`. `head` and `tail` are the names of entities.
EDGE_SCHEMA = {"head": pl.String, "relation": pl.String, "tail": pl.String, "weight": pl.Float64}


def clean_edges(edges: pl.DataFrame, context: PlanContext) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Drops self-loops and repeated edges, numbers the entities, and applies --limit.

    `edges` has the columns of EDGE_SCHEMA. Returns two tables:

    - The edges, which also have `head_number`, `tail_number` and `draw`, a hash of the seed and the
      edge. They are sorted by `draw`, a shuffle that does not depend on the order of the input.
    - The entities, sorted by `name`, with their `number` and a `hash` of the seed and the name.

    If `edges` has a `split` column, the user supplied the split. Then loops and repeats are kept,
    since published scores count those rows.
    """
    distinct = edges
    if "split" not in edges.columns:
        loopless = edges.filter(pl.col("head") != pl.col("tail"))
        distinct = loopless.group_by("head", "relation", "tail").agg(pl.col("weight").max())
        context.stats.leave_out("self_relation", len(edges) - len(loopless))
        context.stats.leave_out("repeated", len(loopless) - len(distinct))

    ends = pl.concat([distinct["head"], distinct["tail"]]).to_frame("name")
    entities = ends.unique().sort("name").with_row_index("number")
    numbers = ends.join(entities, on="name", maintain_order="left")["number"]
    heads, tails = numbers[: len(distinct)], numbers[len(distinct) :]

    entity_hashes = hash_each(entities["name"].to_list(), context.settings.seed)
    relation_hashes = distinct["relation"].replace_strict(
        {relation: stable_hash(relation) for relation in distinct["relation"].unique()},
        return_dtype=pl.UInt64,
    )
    head_and_relation = mix(entity_hashes[heads.to_numpy()], relation_hashes.to_numpy())
    shuffled = distinct.with_columns(
        head_number=heads,
        tail_number=tails,
        draw=mix(head_and_relation, entity_hashes[tails.to_numpy()]),
    ).sort("draw", "^split$")  # a pattern, so that the column may be absent

    kept = shuffled[: context.settings.limit]
    context.stats.leave_out("over_limit", len(shuffled) - len(kept))
    return kept, entities.with_columns(hash=entity_hashes)


def without_entities(edges: pl.DataFrame, names: list[str], context: PlanContext) -> pl.DataFrame:
    """Returns the edges that touch none of `names`: entities that had only an excluded image.

    The dev and test edges of a supplied split stay, since nothing trains on them.
    """
    is_excluded = pl.col("head").is_in(names) | pl.col("tail").is_in(names)
    if "split" in edges.columns:
        is_excluded &= pl.col("split") == TRAIN
    kept = edges.remove(is_excluded)
    context.stats.leave_out("excluded", len(edges) - len(kept))
    return kept
