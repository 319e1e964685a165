"""From a table of edges to tasks: the hold-out, the subgraphs and the pictures of any graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from msgspec import msgpack, structs

from pipeline.hold_out import SPLITS, assign_splits, pair_hashes
from pipeline.subgraphs import Graph
from pipeline.tasks import Planning, Task, Workshop, divide
from schemas.files import File
from schemas.hashing import hash_each, mix, stable_hash
from schemas.pictures import BadPicture
from schemas.records import Edge, Entity, Record, Subgraph, Triplet, Value, graph_record


def clean_edges(edges: pl.DataFrame, planning: Planning) -> pl.DataFrame:
    """Drops loops and repeats from (head, relation, tail, weight), and numbers what is left.

    Adds `head_number` and `tail_number`, `split`, and `draw`, a hash of the seed and the edge.
    Nothing in the result depends on the order of the input. Edges that bring their own `split`
    are all kept, since published scores count their rows.
    """
    settings, ledger = planning.settings, planning.ledger
    distinct = edges
    if "split" not in edges.columns:
        proper = edges.filter(pl.col("head") != pl.col("tail"))
        distinct = proper.group_by("head", "relation", "tail").agg(pl.col("weight").max())
        ledger.leave_out("self_relation", len(edges) - len(proper))
        ledger.leave_out("repeated", len(proper) - len(distinct))

    ends = pl.concat([distinct["head"], distinct["tail"]]).to_frame("name")
    named = ends.unique().sort("name").with_row_index("number")
    numbers = ends.join(named, on="name", maintain_order="left")["number"]
    names, heads, tails = named["name"], numbers[: len(distinct)], numbers[len(distinct) :]
    hashes = hash_each(names.to_list(), settings.seed)
    head_hashes, tail_hashes = hashes[heads.to_numpy()], hashes[tails.to_numpy()]
    phrases = {phrase: stable_hash(phrase) for phrase in distinct["relation"].unique()}
    relations = distinct["relation"].replace_strict(phrases, return_dtype=pl.UInt64).to_numpy()
    drawn_splits = assign_splits(pair_hashes(head_hashes, tail_hashes), settings.held_out)
    numbered = distinct.with_columns(
        head_number=heads,
        tail_number=tails,
        split=edges.get_column("split", default=drawn_splits),
        draw=mix(mix(head_hashes, relations), tail_hashes),
    ).sort("draw", "split")
    kept = numbered[: settings.limit]
    ledger.leave_out("over_limit", len(numbered) - len(kept))
    return kept


def plan_graph(
    source: str,
    edges: pl.DataFrame,
    chosen: pl.DataFrame,
    described: Callable[[str], Entity],
    pictures: Mapping[str, File],
    planning: Planning,
) -> Iterator[Task]:
    """Stores the `chosen` edges as triplets, and grows subgraphs over all training `edges`."""
    settings, stored = planning.settings, chosen.filter(split=0)
    degrees = dict(pl.concat([stored["head"], stored["tail"]]).value_counts().iter_rows())
    entity = cache(lambda name: structs.replace(described(name), degree=degrees.get(name, 1)))
    rows = chosen.sort("draw", "split").select("head", "relation", "tail", "split").iter_rows()
    triplets = [Triplet(source, entity(h), r, entity(t), SPLITS[split]) for h, r, t, split in rows]
    training = [triplet for triplet in triplets if triplet.split == "train"]
    held_out = [triplet for triplet in triplets if triplet.split != "train"]
    count = -(-len(training) // settings.triplets_per_subgraph)
    subgraphs = _subgraphs(source, edges.filter(split=0), entity, count, settings.seed)

    groups: dict[str, Sequence[Value]]
    groups = {"triplets": training, "held_out": held_out, "subgraphs": list(subgraphs)}
    for group, values in groups.items():
        ends = (entity for value in values for entity in value.entities) if pictures else ()
        planning.expect(len(values), sum(entity.id in pictures for entity in ends))
        per_task = settings.images_per_shard * 10
        if pictures:
            per_task = settings.images_per_shard // (8 if group == "subgraphs" else 2)
        for task in divide(group, _produce, values, per_task):  # type: ignore[arg-type]
            ids = (
                {entity.id for value in task.work for entity in value.entities} if pictures else ()
            )
            files = {id: pictures[id] for id in sorted(ids) if id in pictures}
            packed = msgpack.encode(task.work)  # pickle is far slower
            yield replace(task, work=(group, packed, files))


def _subgraphs(
    source: str, edges: pl.DataFrame, entity: Callable[[str], Entity], count: int, seed: int
) -> Iterator[Subgraph]:
    graph = Graph(edges["head_number"].to_numpy(), edges["tail_number"].to_numpy())
    trees = list(graph.trees(count, seed, source))
    used = np.array([edge for tree in trees for _, edge, _ in tree.edges], np.int64)
    rows = edges[used].select("head", "relation", "tail").iter_rows()
    for tree in trees:
        names, links = [""] * len(tree.nodes), []
        for head, _, tail in tree.edges:
            names[head], relation, names[tail] = next(rows)
            links.append(Edge(head, relation, tail))
        yield Subgraph(source, tuple(map(entity, names)), tuple(links))


def _produce(work: tuple[str, bytes, dict[str, File]], shop: Workshop) -> Iterator[Record]:
    group, packed, files = work
    values = msgpack.decode(packed, type=list[Subgraph] if group == "subgraphs" else list[Triplet])
    stored = shop.store_files(files, trained_on=group != "held_out")
    jpegs = {id: jpeg for id, jpeg in stored.items() if isinstance(jpeg, bytes)}
    faults = {id: str(fault) for id, fault in stored.items() if isinstance(fault, BadPicture)}
    for value in values:
        if not files:
            yield Record(value, {})
        elif bad := next((entity.id for entity in value.entities if entity.id in faults), None):
            rows = isinstance(value, Triplet)  # a subgraph is not an input row
            place = f"{'a triplet' if rows else 'a subgraph'} with {bad}"
            shop.ledger.reject(files[bad].name, place, faults[bad], int(rows))
        else:
            yield graph_record(value, jpegs)
