"""From a table of edges to tasks: the hold-out, the subgraphs and the pictures of any graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from msgspec import msgpack, structs

from pipeline.hold_out import SPLITS, Nodes
from pipeline.ledger import Ledger
from pipeline.subgraphs import Graph
from pipeline.tasks import Planning, Stored, Task, Workshop, divide
from schemas.console import in_words
from schemas.files import File
from schemas.hashing import hash_each, mix, stable_hash
from schemas.pictures import BadPicture
from schemas.records import (
    Edge,
    Entity,
    Record,
    Subgraph,
    Triplet,
    Value,
    graph_record,
    with_entities,
)

TEXTS_PER_RECORD = 16  # of one entity, unless it has too few records to hold them all so


def clean_edges(edges: pl.DataFrame, planning: Planning) -> tuple[pl.DataFrame, Nodes]:
    """Drops loops and repeats from (head, relation, tail, weight), and numbers what is left.

    Adds `head_number` and `tail_number`, and `draw`, a hash of the seed and the edge.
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
    numbered = distinct.with_columns(
        head_number=heads,
        tail_number=tails,
        draw=mix(mix(head_hashes, relations), tail_hashes),
    ).sort("draw", "^split$")
    kept = numbered[: settings.limit]
    ledger.leave_out("over_limit", len(numbered) - len(kept))
    return kept, Nodes(names, hashes)


def without_entities(edges: pl.DataFrame, names: list[str], planning: Planning) -> pl.DataFrame:
    """Leaves out the edges of entities that were only an excluded image.

    The dev and test edges of a supplied split stay, since they do not train.
    """
    touched = pl.col("head").is_in(names) | pl.col("tail").is_in(names)
    kept = edges.remove(touched & (pl.col("split") == 0) if "split" in edges.columns else touched)
    planning.ledger.leave_out("excluded", len(edges) - len(kept))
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
    shown = (_in_words(triplet, pictures) for triplet in triplets)
    planning.preview(f"{len(triplets):,} triplets", shown)
    training = [triplet for triplet in triplets if triplet.split == "train"]
    held_out = [triplet for triplet in triplets if triplet.split != "train"]
    count = -(-len(training) // settings.triplets_per_subgraph)
    subgraphs = _subgraphs(source, edges.filter(split=0), entity, count, settings.seed)

    groups: dict[str, Sequence[Value]]
    groups = {"triplets": training, "held_out": held_out, "subgraphs": list(subgraphs)}
    missing = {id: "image_missing" for id, file in pictures.items() if not file.url}
    for group, values in groups.items():
        if missing:  # known now, so that a wrong --images stops the build before it writes
            values = list(_without_faults(values, missing, pictures, planning.ledger))
        values = _with_texts_shared_out(values)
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
            planning.expect(0, 0, len(packed))
            yield replace(task, work=(group, packed, files))


def _in_words(triplet: Triplet, pictures: Mapping[str, File]) -> str:
    head, tail = (
        in_words(end.texts, pictures[end.id].name if end.id in pictures else None)
        for end in triplet.entities
    )
    return f"({head}, {triplet.relation}, {tail})"


def _with_texts_shared_out(values: Sequence[Value]) -> Sequence[Value]:
    """Gives each record of an entity with many texts the first, and its turn of the others.

    Every text is still stored, but the size grows as texts plus edges, not as their product.
    """
    ends = (entity for value in values for entity in value.entities)
    records = Counter(entity.id for entity in ends if len(entity.texts) > TEXTS_PER_RECORD)
    turns: Counter[str] = Counter()

    def share(entity: Entity) -> Entity:
        if entity.id not in records:
            return entity
        others = len(entity.texts) - 1
        count = max(TEXTS_PER_RECORD - 1, -(-others // records[entity.id]))
        first, turns[entity.id] = turns[entity.id], turns[entity.id] + count
        texts = (entity.texts[1 + turn % others] for turn in range(first, first + count))
        return structs.replace(entity, texts=(entity.texts[0], *texts))

    if not records:
        return values
    return [with_entities(value, list(map(share, value.entities))) for value in values]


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
    if not files:
        yield from (Record(value, {}) for value in values)
        return
    results = dict(shop.parallel(lambda id: shop.store_file(files[id], True), files))
    stored = {id: result for id, result in results.items() if isinstance(result, Stored)}
    faults = {id: str(fault) for id, fault in results.items() if isinstance(fault, BadPicture)}
    jpegs = {id: image.jpeg for id, image in stored.items()}
    digests = {id: image.pixel_digest or 0 for id, image in stored.items()}
    if group != "held_out":
        shop.ledger.trained_pictures += [image.id for image in stored.values()]
    for value in _without_faults(values, faults, files, shop.ledger):
        yield graph_record(value, jpegs, digests)


def _without_faults(
    values: Iterable[Value], faults: Mapping[str, str], files: Mapping[str, File], ledger: Ledger
) -> Iterator[Value]:
    """Rejects each value that has an entity whose image has a fault."""
    for value in values:
        if bad := next((entity.id for entity in value.entities if entity.id in faults), None):
            rows = isinstance(value, Triplet)  # a subgraph is not an input row
            place = f"{'a triplet' if rows else 'a subgraph'} with {bad}"
            ledger.reject(files[bad].name, place, faults[bad], int(rows))
        else:
            yield value
