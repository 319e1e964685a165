"""From a table of edges to tasks: the hold-out, the subgraphs and the images of any graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from msgspec import msgpack, structs

from pipeline.graph.subgraphs import Adjacency
from pipeline.output.source_stats import SourceStats
from pipeline.planning.tasks import (
    PlanContext,
    ShardTask,
    StoredImage,
    TaskContext,
    divide_into_tasks,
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

TEXTS_PER_RECORD = 16  # of one entity, unless it has too few records to hold them all so


def plan_graph(
    source: str,
    edges: pl.DataFrame,
    chosen: pl.DataFrame,
    described: Callable[[str], Entity],
    images: Mapping[str, File],
    context: PlanContext,
) -> Iterator[ShardTask]:
    """Stores the `chosen` edges as triplets, and grows subgraphs over all training `edges`."""
    settings, stored = context.settings, chosen.filter(split=0)
    degrees = dict(pl.concat([stored["head"], stored["tail"]]).value_counts().iter_rows())
    entity = cache(lambda name: structs.replace(described(name), degree=degrees.get(name, 1)))
    rows = chosen.sort("draw", "split").select("head", "relation", "tail", "split").iter_rows()
    triplets = [Triplet(source, entity(h), r, entity(t), SPLITS[split]) for h, r, t, split in rows]
    shown = (_in_words(triplet, images) for triplet in triplets)
    context.preview(f"{len(triplets):,} triplets", shown)
    training = [triplet for triplet in triplets if triplet.split == "train"]
    held_out = [triplet for triplet in triplets if triplet.split != "train"]
    count = -(-len(training) // settings.triplets_per_subgraph)
    subgraphs = _subgraphs(source, edges.filter(split=0), entity, count, settings.seed)

    groups: dict[str, Sequence[RecordValue]]
    groups = {"triplets": training, "held_out": held_out, "subgraphs": list(subgraphs)}
    missing = {id: "image_missing" for id, file in images.items() if not file.url}
    for group, values in groups.items():
        if missing:  # known now, so that a wrong --images stops the build before it writes
            values = list(_without_faults(values, missing, images, context.stats))
        values = _with_texts_shared_out(values)
        ends = (entity for value in values for entity in value.entities) if images else ()
        context.expect(len(values), sum(entity.id in images for entity in ends))
        per_task = settings.images_per_shard * 10
        if images:
            per_task = settings.images_per_shard // (8 if group == "subgraphs" else 2)
        for task in divide_into_tasks(group, _produce, values, per_task):  # type: ignore[arg-type]
            ids = {entity.id for value in task.work for entity in value.entities} if images else ()
            files = {id: images[id] for id in sorted(ids) if id in images}
            packed = msgpack.encode(task.work)  # pickle is far slower
            context.expect(0, 0, len(packed))
            yield replace(task, work=(group, packed, files))


def _in_words(triplet: Triplet, images: Mapping[str, File]) -> str:
    head, tail = (
        describe_item(end.texts, images[end.id].name if end.id in images else None)
        for end in triplet.entities
    )
    return f"({head}, {triplet.relation}, {tail})"


def _with_texts_shared_out(values: Sequence[RecordValue]) -> Sequence[RecordValue]:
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
    graph = Adjacency(edges["head_number"].to_numpy(), edges["tail_number"].to_numpy())
    trees = list(graph.trees(count, seed, source))
    used = np.array([edge for tree in trees for _, edge, _ in tree.edges], np.int64)
    rows = edges[used].select("head", "relation", "tail").iter_rows()
    for tree in trees:
        names, links = [""] * len(tree.nodes), []
        for head, _, tail in tree.edges:
            names[head], relation, names[tail] = next(rows)
            links.append(Edge(head, relation, tail))
        yield Subgraph(source, tuple(map(entity, names)), tuple(links))


def _produce(work: tuple[str, bytes, dict[str, File]], context: TaskContext) -> Iterator[Record]:
    group, packed, files = work
    values = msgpack.decode(packed, type=list[Subgraph] if group == "subgraphs" else list[Triplet])
    if not files:
        yield from (Record(value, {}) for value in values)
        return
    results = dict(context.parallel_map(lambda id: context.store_file(files[id], True), files))
    stored = {id: result for id, result in results.items() if isinstance(result, StoredImage)}
    faults = {id: str(fault) for id, fault in results.items() if isinstance(fault, BadImage)}
    jpegs = {id: image.jpeg for id, image in stored.items()}
    digests = {id: image.pixel_digest or 0 for id, image in stored.items()}
    if group != "held_out":
        context.stats.trained_images += [image.id for image in stored.values()]
    for value in _without_faults(values, faults, files, context.stats):
        yield graph_record(value, jpegs, digests)


def _without_faults(
    values: Iterable[RecordValue],
    faults: Mapping[str, str],
    files: Mapping[str, File],
    stats: SourceStats,
) -> Iterator[RecordValue]:
    """Rejects each value that has an entity whose image has a fault."""
    for value in values:
        if bad := next((entity.id for entity in value.entities if entity.id in faults), None):
            rows = isinstance(value, Triplet)  # a subgraph is not an input row
            place = f"{'a triplet' if rows else 'a subgraph'} with {bad}"
            stats.reject(files[bad].name, place, faults[bad], int(rows))
        else:
            yield value
