"""Chooses the image of each entity of a user's own graph."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import polars as pl

from pipeline.graph.splits import READING_THREADS
from pipeline.planning.exclusions import pixel_digest_of
from pipeline.planning.tasks import (
    PlanContext,
)
from pipeline.sources.own_graph.names import ID_PREFIX
from schemas.errors import require
from schemas.io.files import File
from schemas.io.image_finder import find_images
from schemas.runtime.hashing import stable_hash
from schemas.runtime.threads import parallel_map


class EntityImages(NamedTuple):
    """The chosen images, by the key of their entity."""

    files: dict[str, File]  # a missing image has no URL, and its name says why
    digests: dict[str, int]  # of their pixels, for the split, and so only of entities in facts
    excluded: list[str]  # entities that are nothing but an excluded image, so must not train


def choose_images(
    entities: pl.DataFrame, keys_in_facts: Collection[str], table: File, context: PlanContext
) -> EntityImages:
    """Chooses one image for each entity, since a record holds one, and lists its others as rejects.

    `entities` has the columns `id`, `texts` and `image_paths`. The images lie below --images, or
    else beside `table`. An entity with a text gets no image if all of its own are on --exclude.
    """
    entities = entities.filter(pl.col("image_paths").list.len() > 0).sort("id")
    files = _find_files(set(entities["image_paths"].explode()), table, context)
    digests = _pixel_digests(files, context)
    excluded = _excluded_paths(files, digests, context)
    chosen = {}
    for id, texts, paths in entities.select("id", "texts", "image_paths").iter_rows():
        # Excluded and missing images come last, and the seed decides among the rest.
        path, *others = sorted(
            paths,
            key=lambda p: (
                p in excluded,
                not files[p].url,
                stable_hash(context.settings.seed, id, p),
            ),
        )
        for file in dict.fromkeys(files[other] for other in others if other not in excluded):
            if file != files[path]:
                reason = "further_image_of_entity" if file.url else "image_missing"
                context.stats.reject(file.name, f"entity {id}", reason, rows=0)
        if not texts and ID_PREFIX + id not in keys_in_facts:
            context.stats.reject(
                files[path].name, f"entity {id}", "in_no_fact_and_without_text", rows=0
            )
        if path not in excluded or not texts:
            chosen[ID_PREFIX + id] = path
    return EntityImages(
        files={key: files[path] for key, path in chosen.items()},
        digests={
            key: digests[path]
            for key, path in chosen.items()
            if path in digests and key in keys_in_facts
        },
        excluded=[key for key, path in chosen.items() if path in excluded],
    )


def _find_files(paths: Collection[str], table: File, context: PlanContext) -> dict[str, File]:
    """Returns the file of each path that the tables name."""
    flag = context.graph.images
    require(
        paths or not flag,
        "--images is given, but no table names an image. Give --entities a column 'image'.",
    )
    url = flag or table.url.rpartition("/")[0]
    found = find_images(paths, url, lambda: context.folder_at(url), bool(flag))
    files = {
        path: file if isinstance(file, File) else File(f"{path} ({file})", url="")
        for path, file in sorted(found.items())
    }
    for file in files.values():
        if file.name == file.url:  # it lies in no listed folder, so no fingerprint covers it yet
            context.watch(file.url)
    if files:
        count = sum(bool(file.url) for file in files.values())
        context.input_report.append(f"Found {count:,} of the {len(files):,} images named, in {url}")
    return files


def _pixel_digests(files: Mapping[str, File], context: PlanContext) -> dict[str, int]:
    """Returns a hash of each readable image's pixels, by path, if the split or --exclude needs it.

    This decodes every image, because copies of a photo often differ in their metadata.
    """
    draws_split = context.settings.held_out and not context.stats.supplied_split
    if not (draws_split or any(context.excluded)):
        return {}
    digests = dict(parallel_map(pixel_digest_of, set(files.values()), READING_THREADS))
    return {path: digest for path, file in files.items() if (digest := digests[file])}


def _excluded_paths(
    files: Mapping[str, File], digests: Mapping[str, int], context: PlanContext
) -> set[str]:
    """Returns the paths whose image is on --exclude, or has the same pixels as one that is."""
    exclusions = context.excluded
    if not any(exclusions):
        return set()
    # The list may name the file that was found, or repeat the path as the table spells it.
    listed = {
        path
        for path, file in files.items()
        if exclusions.covers(file) or exclusions.covers(File(f"images/{path}", url=""))
    }
    listed_digests = {digests[path] for path in listed & digests.keys()} | exclusions.pixel_digests
    paths = listed | {path for path, digest in digests.items() if digest in listed_digests}
    context.stats.notes.append(f"--exclude keeps {len(paths):,} of its images out of training.")
    return paths
