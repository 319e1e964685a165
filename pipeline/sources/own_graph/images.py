"""Chooses the image of each entity of a user's own graph."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from pipeline.planning.named_images import excluded_paths, find_named_images, pixel_digests
from pipeline.planning.tasks import PlanContext
from pipeline.sources.own_graph.names import ID_PREFIX
from schemas.errors import require
from schemas.io.files import File
from schemas.runtime.hashing import stable_hash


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
    require(
        len(entities) or not context.own_data.images or context.own_data.pairs,
        "--images is given, but no table names an image. Give --entities a column 'image'.",
    )
    files = find_named_images(set(entities["image_paths"].explode()), table, context)
    draws_split = context.settings.held_out and not context.stats.supplied_split
    digests = pixel_digests(files) if draws_split or any(context.excluded) else {}
    excluded = excluded_paths(files, digests, context)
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
