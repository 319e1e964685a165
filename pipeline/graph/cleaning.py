"""Cleans a graph's table of edges, and numbers its entities."""

import polars as pl

from pipeline.graph.splits import Nodes
from pipeline.planning.tasks import PlanContext
from schemas.runtime.hashing import hash_each, mix, stable_hash


def clean_edges(edges: pl.DataFrame, context: PlanContext) -> tuple[pl.DataFrame, Nodes]:
    """Drops loops and repeats from (head, relation, tail, weight), and numbers what is left.

    Adds `head_number` and `tail_number`, and `draw`, a hash of the seed and the edge.
    Nothing in the result depends on the order of the input. Edges that bring their own `split`
    are all kept, since published scores count their rows.
    """
    settings, stats = context.settings, context.stats
    distinct = edges
    if "split" not in edges.columns:
        proper = edges.filter(pl.col("head") != pl.col("tail"))
        distinct = proper.group_by("head", "relation", "tail").agg(pl.col("weight").max())
        stats.leave_out("self_relation", len(edges) - len(proper))
        stats.leave_out("repeated", len(proper) - len(distinct))

    ends = pl.concat([distinct["head"], distinct["tail"]]).to_frame("name")
    named = ends.unique().sort("name").with_row_index("number")
    numbers = ends.join(named, on="name", maintain_order="left")["number"]
    names, heads, tails = named["name"], numbers[: len(distinct)], numbers[len(distinct) :]
    hashes = hash_each(names.to_list(), settings.seed)
    head_hashes, tail_hashes = hashes[heads.to_numpy()], hashes[tails.to_numpy()]
    phrases = {phrase: stable_hash(phrase) for phrase in distinct["relation"].unique()}
    relations = distinct["relation"].replace_strict(phrases, return_dtype=pl.UInt64).to_numpy()
    numbered = distinct.with_columns(
        head_number=heads,
        tail_number=tails,
        draw=mix(mix(head_hashes, relations), tail_hashes),
    ).sort("draw", "^split$")
    kept = numbered[: settings.limit]
    stats.leave_out("over_limit", len(numbered) - len(kept))
    return kept, Nodes(names, hashes)


def without_entities(edges: pl.DataFrame, names: list[str], context: PlanContext) -> pl.DataFrame:
    """Leaves out the edges of entities that were only an excluded image.

    The dev and test edges of a supplied split stay, since they do not train.
    """
    touched = pl.col("head").is_in(names) | pl.col("tail").is_in(names)
    kept = edges.remove(touched & (pl.col("split") == 0) if "split" in edges.columns else touched)
    context.stats.leave_out("excluded", len(edges) - len(kept))
    return kept
