"""Turns a cleaned and split table of edges into shard tasks of triplets and subgraphs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from math import ceil

import polars as pl
from msgspec import msgpack, structs

from pipeline.graph.splits import TRAIN
from pipeline.graph.subgraphs import Adjacency
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import (
    Plan,
    PlanContext,
    ShardTask,
    StoredImage,
    TaskContext,
    divide_evenly,
)
from schemas.io.files import File
from schemas.io.images import BadImage
from schemas.records import (
    Edge,
    Entity,
    Record,
    RecordValue,
    Subgraph,
    Triplet,
    graph_record,
    with_entities,
)
from schemas.runtime.console import describe_item
from schemas.splits import SPLITS

TEXTS_PER_RECORD = 16  # of one entity; more only if it has too few records to hold all its texts
IMAGES_PER_RECORD = {"triplets": 2, "held_out": 2, "subgraphs": 8}  # roughly, by task group
TEXT_SHARD_FACTOR = 10  # without images, a shard holds this many times --images-per-shard records


def plan_graph(
    source: str,
    edges: pl.DataFrame,
    chosen: pl.DataFrame,
    make_entity: Callable[[str], Entity],
    images: Mapping[str, File],
    context: PlanContext,
) -> Plan:
    """Returns the tasks that store a graph's triplets and subgraphs.

    Args:
        source: The name that the records carry.
        edges: The result of `with_split`. Subgraphs grow over all of its training edges.
        chosen: The rows of `edges` that are stored as triplets.
        make_entity: Returns the id and the texts for a name in `head` or `tail`.
        images: The image of each entity that has one, by entity id.
    """
    training_ends = pl.concat(chosen.filter(split=TRAIN).select("head", "tail").get_columns())
    degrees = dict(training_ends.value_counts().iter_rows())
    entity = cache(lambda name: structs.replace(make_entity(name), degree=degrees.get(name, 1)))
    rows = chosen.sort("draw", "split").select("head", "relation", "tail", "split")
    triplets = [
        Triplet(source, entity(head), relation, entity(tail), SPLITS[split])
        for head, relation, tail, split in rows.iter_rows()
    ]
    context.preview(f"{len(triplets):,} triplets", (_describe(t, images) for t in triplets))

    training = [triplet for triplet in triplets if triplet.split == "train"]
    held_out = [triplet for triplet in triplets if triplet.split != "train"]
    count = ceil(len(training) / context.settings.triplets_per_subgraph)
    subgraphs = _subgraphs(source, edges.filter(split=TRAIN), entity, count, context.settings.seed)
    return {
        "triplets": list(_plan_group("triplets", training, images, context)),
        "held_out": list(_plan_group("held_out", held_out, images, context)),
        "subgraphs": list(_plan_group("subgraphs", list(subgraphs), images, context)),
    }


def _plan_group(
    group: str, values: Sequence[RecordValue], images: Mapping[str, File], context: PlanContext
) -> Iterator[ShardTask]:
    """Divides the records of one task group into tasks of about one shard each."""
    # Missing images are rejected here, so that a wrong --images stops the build before it writes.
    if missing := {id: "image_missing" for id, file in images.items() if not file.url}:
        values = list(_without_bad_images(values, missing, images, context.stats))
    values = _spread_texts(values)
    context.expect(len(values), len(_ids_with_images(values, images)))

    shard_size = context.settings.images_per_shard
    per_task = shard_size // IMAGES_PER_RECORD[group] if images else shard_size * TEXT_SHARD_FACTOR
    for part in divide_evenly(values, per_task):
        task_images = {id: images[id] for id in sorted(_ids_with_images(part, images))}
        packed_values = msgpack.encode(part)  # pickle is far slower
        context.expect(0, 0, len(packed_values))
        yield partial(_produce, group, packed_values, task_images)


def _ids_with_images(values: Iterable[RecordValue], images: Mapping[str, File]) -> list[str]:
    """Returns an entity id for each image that these records will hold."""
    ids = (entity.id for value in values for entity in value.entities)
    return [id for id in ids if id in images] if images else []


def _describe(triplet: Triplet, images: Mapping[str, File]) -> str:
    head, tail = (
        describe_item(end.texts, images[end.id].name if end.id in images else None)
        for end in triplet.entities
    )
    return f"({head}, {triplet.relation}, {tail})"


def _spread_texts(values: Sequence[RecordValue]) -> Sequence[RecordValue]:
    """Spreads the texts of an entity that has very many over the records that hold it.

    Each record keeps the first text, and takes the next few of the others in turn. Every text is
    still stored, but the size grows as texts plus edges, not as their product.
    """
    record_counts = Counter(
        entity.id
        for value in values
        for entity in value.entities
        if len(entity.texts) > TEXTS_PER_RECORD
    )
    if not record_counts:
        return values
    texts_used: Counter[str] = Counter()

    def with_next_texts(entity: Entity) -> Entity:
        if entity.id not in record_counts:
            return entity
        others = len(entity.texts) - 1
        count = max(TEXTS_PER_RECORD - 1, ceil(others / record_counts[entity.id]))
        texts = [entity.texts[1 + (texts_used[entity.id] + n) % others] for n in range(count)]
        texts_used[entity.id] += count
        return structs.replace(entity, texts=(entity.texts[0], *texts))

    return [with_entities(value, list(map(with_next_texts, value.entities))) for value in values]


def _subgraphs(
    source: str, edges: pl.DataFrame, entity: Callable[[str], Entity], count: int, seed: int
) -> Iterator[Subgraph]:
    """Samples up to `count` trees over `edges`, and fills in their entities and relations."""
    graph = Adjacency(edges["head_number"].to_numpy(), edges["tail_number"].to_numpy())
    trees = list(graph.trees(count, seed, source))
    # One look-up for all trees, whose rows are then taken in the same order.
    used = pl.Series([edge.number for tree in trees for edge in tree.edges], dtype=pl.UInt32)
    rows = edges[used].select("head", "relation", "tail").iter_rows()
    for tree in trees:
        names = [""] * len(tree.nodes)
        stored_edges = []
        for edge in tree.edges:
            names[edge.head], relation, names[edge.tail] = next(rows)
            stored_edges.append(Edge(edge.head, relation, edge.tail))
        yield Subgraph(source, tuple(map(entity, names)), tuple(stored_edges))


def _produce(
    group: str, packed_values: bytes, images: Mapping[str, File], context: TaskContext
) -> Iterator[Record]:
    """Runs on a worker: encodes each of the task's images once, and returns its records."""
    values = msgpack.decode(
        packed_values, type=list[Subgraph] if group == "subgraphs" else list[Triplet]
    )
    if not images:
        return (Record(value, {}) for value in values)

    results = dict(
        context.parallel_map(
            lambda id: context.encode_image_file(images[id], with_digest=True), images
        )
    )
    stored = {id: result for id, result in results.items() if isinstance(result, StoredImage)}
    errors = {id: str(result) for id, result in results.items() if isinstance(result, BadImage)}
    if group != "held_out":
        context.stats.trained_images += [image.id for image in stored.values()]
    jpegs = {id: image.jpeg for id, image in stored.items()}
    digests = {id: image.pixel_digest or 0 for id, image in stored.items()}
    return (
        graph_record(value, jpegs, digests)
        for value in _without_bad_images(values, errors, images, context.stats)
    )


def _without_bad_images(
    values: Iterable[RecordValue],
    reasons: Mapping[str, str],
    images: Mapping[str, File],
    stats: SourceStats,
) -> Iterator[RecordValue]:
    """Rejects each value that has an entity whose id is in `reasons`, and yields the others."""
    for value in values:
        bad_id = next((entity.id for entity in value.entities if entity.id in reasons), None)
        if bad_id is None:
            yield value
        elif isinstance(value, Triplet):
            stats.reject(images[bad_id].name, f"a triplet with {bad_id}", reasons[bad_id])
        else:  # a subgraph is not an input row, so it costs none
            stats.reject(images[bad_id].name, f"a subgraph with {bad_id}", reasons[bad_id], rows=0)
