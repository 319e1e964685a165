"""The images of a user's entities: which one each gets, and the image-text pairs that follow."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.exclusions import pixel_digest_of
from pipeline.hold_out import READING_THREADS
from pipeline.sources import GRAPH
from pipeline.tasks import Planning, Task, Workshop, divide
from schemas.errors import require
from schemas.files import File
from schemas.hashing import stable_hash
from schemas.picture_finder import find_images
from schemas.pictures import BadPicture
from schemas.records import Entity, Record, pair_record
from schemas.threads import parallel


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
    planning: Planning,
) -> EntityImages:
    """One image for each entity, since a record holds one. They are in --images or by `table`."""
    seed, ledger, found = planning.settings.seed, planning.ledger, _find(paths, table, planning)
    digests = _pixel_digests(found, planning)
    barred = _excluded(found, digests, planning)
    images = EntityImages({}, {}, [])
    for id, own in sorted(paths.items()):
        path, *others = sorted(
            own, key=lambda p: (p in barred, not found[p].url, stable_hash(seed, id, p))
        )
        for file in dict.fromkeys(found[other] for other in others if other not in barred):
            if file != found[path]:
                reason = "further_image_of_entity" if file.url else "image_missing"
                ledger.reject(file.name, f"entity {id}", reason, rows=0)
        if not (texts[id] or id in in_facts):
            ledger.reject(found[path].name, f"entity {id}", "in_no_fact_and_without_text", rows=0)
        if path in barred and texts[id]:
            continue
        if path in barred:
            images.excluded.append(id)
        if path in digests:
            images.digests[id] = digests[path]
        images.files[id] = found[path]
    return images


def _find(paths: Mapping[str, Collection[str]], table: File, planning: Planning) -> dict[str, File]:
    inputs, flag = planning.inputs, planning.inputs.graph.images
    require(
        paths or not flag,
        "--images is given, but no table names a picture. Give --entities a column 'image'.",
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
        planning.account.append(f"Found {count:,} of the {len(files):,} images named, in {url}")
    return files


def _pixel_digests(found: Mapping[str, File], planning: Planning) -> dict[str, int]:
    """Copies of a photo often differ in their metadata, so this decodes each image."""
    draws_split = planning.settings.held_out and not planning.ledger.supplied_split
    if not (draws_split or any(planning.inputs.excluded)):
        return {}
    digests = dict(parallel(pixel_digest_of, set(found.values()), READING_THREADS))
    return {path: digest for path, file in found.items() if (digest := digests[file])}


def _excluded(
    found: Mapping[str, File], digests: Mapping[str, int], planning: Planning
) -> set[str]:
    """The paths whose file is on --exclude, or is a copy of one that is."""
    excluded = planning.inputs.excluded
    if not any(excluded):
        return set()
    as_typed = {path: File(f"images/{path}", url="") for path in found}
    named = {p for p, file in found.items() if any(map(excluded.covers, (file, as_typed[p])))}
    copied = {digests[path] for path in named if path in digests} | excluded.pixel_digests
    barred = named | {path for path, digest in digests.items() if digest in copied}
    planning.ledger.notes.append(f"--exclude keeps {len(barred):,} of its images out of training.")
    return barred


def plan_pairs(
    entities: Sequence[Entity], files: Mapping[str, File], planning: Planning
) -> Iterator[Task]:
    settings, ledger = planning.settings, planning.ledger
    pairs = [(entity, files[entity.id]) for entity in entities if entity.texts]
    pairs.sort(key=lambda pair: stable_hash(settings.seed, pair[0].id))
    taken = pairs[: settings.limit]
    ledger.read += sum(len(entity.texts) for entity, _ in pairs)
    ledger.leave_out("over_limit", sum(len(entity.texts) for entity, _ in pairs[len(taken) :]))
    for entity, file in (pair for pair in taken if not pair[1].url):
        ledger.reject(file.name, f"the pair of {entity.id}", "image_missing", len(entity.texts))
    taken = [(entity, file) for entity, file in taken if file.url]
    text_bytes = sum(len(text) for entity, _ in taken for text in entity.texts)
    planning.expect(len(taken), len(taken), 2 * text_bytes)  # the texts are their own id too
    return divide("pairs", _produce_pairs, taken, settings.images_per_shard)


def _produce_pairs(pairs: Sequence[tuple[Entity, File]], shop: Workshop) -> Iterator[Record]:
    for (entity, file), stored in shop.parallel(lambda pair: shop.store_file(pair[1]), pairs):
        if isinstance(stored, BadPicture):
            place = f"the pair of {entity.id}"
            shop.ledger.reject(file.name, place, str(stored), len(entity.texts))
        else:
            shop.ledger.trained_pictures.append(stored.id)
            yield pair_record(GRAPH, entity.id, stored.jpeg, entity.texts)
