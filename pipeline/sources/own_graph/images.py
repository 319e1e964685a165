"""The images of a user's entities: which one each gets, and the image-text pairs that follow."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.graph.splits import READING_THREADS
from pipeline.planning.exclusions import pixel_digest_of
from pipeline.planning.tasks import PlanContext, ShardTask, TaskContext, divide_into_tasks
from pipeline.sources import GRAPH
from schemas.errors import require
from schemas.io.files import File
from schemas.io.image_finder import find_images
from schemas.io.images import BadImage
from schemas.records import Entity, Record, pair_record
from schemas.runtime.hashing import stable_hash
from schemas.runtime.threads import parallel_map


class EntityImages(NamedTuple):
    """Each by the entity's id."""

    files: dict[str, File]  # one that was not found has no URL, and the cause in its name
    digests: dict[str, int]  # of their pixels, if the split or --exclude needs them
    excluded: list[str]  # entities that are nothing but an excluded image, so must not train


def choose_images(
    paths: Mapping[str, Collection[str]],
    texts: Mapping[str, Sequence[str]],
    in_facts: Collection[str],
    table: File,
    context: PlanContext,
) -> EntityImages:
    """One image for each entity, since a record holds one. They are in --images or by `table`."""
    seed, stats, found = context.settings.seed, context.stats, _find(paths, table, context)
    digests = _pixel_digests(found, context)
    barred = _excluded(found, digests, context)
    images = EntityImages({}, {}, [])
    for id, own in sorted(paths.items()):
        path, *others = sorted(
            own, key=lambda p: (p in barred, not found[p].url, stable_hash(seed, id, p))
        )
        for file in dict.fromkeys(found[other] for other in others if other not in barred):
            if file != found[path]:
                reason = "further_image_of_entity" if file.url else "image_missing"
                stats.reject(file.name, f"entity {id}", reason, rows=0)
        if not (texts[id] or id in in_facts):
            stats.reject(found[path].name, f"entity {id}", "in_no_fact_and_without_text", rows=0)
        if path in barred and texts[id]:
            continue
        if path in barred:
            images.excluded.append(id)
        if path in digests:
            images.digests[id] = digests[path]
        images.files[id] = found[path]
    return images


def _find(
    paths: Mapping[str, Collection[str]], table: File, context: PlanContext
) -> dict[str, File]:
    inputs, flag = context.inputs, context.inputs.graph.images
    require(
        paths or not flag,
        "--images is given, but no table names an image. Give --entities a column 'image'.",
    )
    url = flag or table.url.rpartition("/")[0]
    cells = {cell for own in paths.values() for cell in own}
    files = {}
    for cell, found in sorted(find_images(cells, url, lambda: inputs.at(url), bool(flag)).items()):
        files[cell] = File(f"{cell} ({found})", url="") if isinstance(found, str) else found
        if files[cell].name == files[cell].url:  # found by its path, in no listed folder
            inputs.watch(files[cell].url)
    if files:
        count = sum(bool(file.url) for file in files.values())
        context.account.append(f"Found {count:,} of the {len(files):,} images named, in {url}")
    return files


def _pixel_digests(found: Mapping[str, File], context: PlanContext) -> dict[str, int]:
    """Copies of a photo often differ in their metadata, so this decodes each image."""
    draws_split = context.settings.held_out and not context.stats.supplied_split
    if not (draws_split or any(context.inputs.excluded)):
        return {}
    digests = dict(parallel_map(pixel_digest_of, set(found.values()), READING_THREADS))
    return {path: digest for path, file in found.items() if (digest := digests[file])}


def _excluded(
    found: Mapping[str, File], digests: Mapping[str, int], context: PlanContext
) -> set[str]:
    """The paths whose file is on --exclude, or is a copy of one that is."""
    excluded = context.inputs.excluded
    if not any(excluded):
        return set()
    as_typed = {path: File(f"images/{path}", url="") for path in found}
    named = {p for p, file in found.items() if any(map(excluded.covers, (file, as_typed[p])))}
    copied = {digests[path] for path in named if path in digests} | excluded.pixel_digests
    barred = named | {path for path, digest in digests.items() if digest in copied}
    context.stats.notes.append(f"--exclude keeps {len(barred):,} of its images out of training.")
    return barred


def plan_pairs(
    entities: Sequence[Entity], files: Mapping[str, File], context: PlanContext
) -> Iterator[ShardTask]:
    settings, stats = context.settings, context.stats
    pairs = [(entity, files[entity.id]) for entity in entities if entity.texts]
    pairs.sort(key=lambda pair: stable_hash(settings.seed, pair[0].id))
    taken = pairs[: settings.limit]
    stats.read += sum(len(entity.texts) for entity, _ in pairs)
    stats.leave_out("over_limit", sum(len(entity.texts) for entity, _ in pairs[len(taken) :]))
    for entity, file in (pair for pair in taken if not pair[1].url):
        stats.reject(file.name, f"the pair of {entity.id}", "image_missing", len(entity.texts))
    taken = [(entity, file) for entity, file in taken if file.url]
    text_bytes = sum(len(text) for entity, _ in taken for text in entity.texts)
    context.expect(len(taken), len(taken), 2 * text_bytes)  # the texts are their own id too
    return divide_into_tasks("pairs", _produce_pairs, taken, settings.images_per_shard)


def _produce_pairs(pairs: Sequence[tuple[Entity, File]], context: TaskContext) -> Iterator[Record]:
    for (entity, file), stored in context.parallel_map(
        lambda pair: context.store_file(pair[1]), pairs
    ):
        if isinstance(stored, BadImage):
            place = f"the pair of {entity.id}"
            context.stats.reject(file.name, place, str(stored), len(entity.texts))
        else:
            context.stats.trained_images.append(stored.id)
            yield pair_record(GRAPH, entity.id, stored.jpeg, entity.texts)
