"""Reads Visual Genome as triplets and subgraphs of box crops, with optional hard negatives.

This module reads the annotations, and selects and splits the photos. crops.py runs on the workers,
and turns each photo into records.
"""

import string
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from msgspec import Raw

from pipeline.graph.splits import TRAIN, assign_splits, file_digest
from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.tasks import Plan, PlanContext, divide_evenly
from pipeline.sources.visual_genome.crops import AnnotatedPhoto, BoxFact, crop_photos
from pipeline.sources.visual_genome.hard_negatives.annotations import SceneGraphBuilder
from pipeline.sources.visual_genome.json_records import ImageData, ImageRelationships
from schemas.errors import require
from schemas.io import photo_sets
from schemas.io.files import File, parse_item
from schemas.relations import VISUAL_GENOME
from schemas.runtime.hashing import hash_each, stable_hash
from schemas.splits import SPLITS

# Typical values, for the size of a task and the estimate of the output's size.
CROPS_PER_TRIPLET = 2
CROPS_PER_SUBGRAPH = 3
REGIONS_PER_TRIPLET = 1.5
CROP_TO_PHOTO_BYTES = 0.75  # a crop has less detail than a whole photo

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def locate(context: PlanContext) -> list[File]:
    """Returns the relationships and image_data.json, having checked that there are images too."""
    folder = context.folder("visual_genome")
    relationships = folder.require_file(
        "relationships.json, packed or unpacked", r"relationships\.json", r"scene_graphs\.json"
    )
    require(
        folder.matching(photo_sets.VISUAL_GENOME.file_name),
        f"{folder.url} holds no images: add images.zip and images2.zip, packed or unpacked.",
    )
    return [
        relationships,
        folder.require_file("image_data.json, packed or unpacked", r"image_data\.json"),
    ]


def plan(context: PlanContext, located: list[File]) -> Plan:
    """Plans one group of tasks for the training photos, and one for the held-out photos."""
    settings = context.settings
    photos = _select_photos(context, *located)
    photos.sort(key=lambda photo: stable_hash(settings.seed, "order", photo.id))  # a shuffle
    _hold_out(photos, settings.held_out, settings.seed)
    context.preview(
        f"{len(photos):,} photos with (box, predicate, box) facts",
        (f"{photo.file.name}: {photo.facts[0]}" for photo in photos),
    )

    triplets = sum(min(len(photo.facts), settings.triplets_per_image) for photo in photos)
    regions = REGIONS_PER_TRIPLET * triplets if settings.hard_negatives else 0
    crops = CROPS_PER_TRIPLET * triplets + CROPS_PER_SUBGRAPH * len(photos) + regions
    context.expect(triplets + len(photos), CROP_TO_PHOTO_BYTES * crops)

    per_task = settings.images_per_shard // (CROPS_PER_TRIPLET * settings.triplets_per_image)
    training = [photo for photo in photos if photo.split == "train"]
    held_out = [photo for photo in photos if photo.split != "train"]
    return {
        "triplets": [partial(crop_photos, part) for part in divide_evenly(training, per_task)],
        "held_out": [partial(crop_photos, part) for part in divide_evenly(held_out, per_task)],
    }


def _select_photos(
    context: PlanContext, relationships_file: File, image_data_file: File
) -> list[AnnotatedPhoto]:
    """Returns the photos that have a fact and a file, and are in no benchmark's test set."""
    folder = context.folder("visual_genome")
    stats = context.stats
    entries = (parse_item(raw, ImageData) for raw in image_data_file.read_json(list[Raw]))
    image_data = {entry.number: entry for entry in entries if entry}
    files = photo_sets.VISUAL_GENOME.find(folder)
    eval_filter = EvalImageFilter(context)
    scene_graphs = SceneGraphBuilder(folder, stats) if context.settings.hard_negatives else None

    photos = []
    for id, facts in _read_facts(relationships_file, scene_graphs, context).items():
        image = image_data.get(id)
        if image is None:  # its COCO id is unknown, so it could be a test image
            stats.reject(relationships_file.name, f"image {id}", "image_data_missing", len(facts))
        elif reason := eval_filter.reason(image.public_ids):
            stats.leave_out(reason, len(facts))
        elif id not in files:
            stats.reject(relationships_file.name, f"image {id}", "image_missing", len(facts))
        else:
            photos.append(
                AnnotatedPhoto(
                    id=id,
                    coco_id=image.coco_id,
                    public_ids=image.public_ids,
                    annotated_size=(image.width, image.height),
                    file=files[id],
                    facts=facts,
                    scene_graph=scene_graphs.packed[id] if scene_graphs else None,
                )
            )
    stats.notes += eval_filter.overlap_notes({photo.coco_id for photo in photos if photo.coco_id})
    stats.notes.append("Touches benchmarks made from Visual Genome, such as ARO and GQA.")
    return photos


def _hold_out(photos: list[AnnotatedPhoto], share: float, seed: int) -> None:
    """Moves about `share` of the photos to dev and test.

    A photo is never held out if COCO has it too, or if another id has the same file, since that
    copy could be trained on. Only files of equal size are read to find out.
    """
    candidates = [photo for photo in photos if photo.coco_id is None]
    splits = assign_splits(
        hash_each((photo.id for photo in candidates), seed, "split"),
        held_out_share=min(1, share * len(photos) / max(len(candidates), 1)),
    )
    files_by_size = defaultdict(list)
    for photo in photos:
        files_by_size[photo.file.size].append(photo.file)
    digest = cache(file_digest)
    for photo, split in zip(candidates, splits.tolist(), strict=True):
        same_size = (file for file in files_by_size[photo.file.size] if file != photo.file)
        if split != TRAIN and not any(digest(file) == digest(photo.file) for file in same_size):
            photo.split = SPLITS[split]


def _predicate_cleaner(context: PlanContext) -> Callable[[str], str]:
    """Returns a function that cleans a predicate as VG150 does.

    It lowers the case, drops punctuation, and applies the aliases in the order of their file.
    """
    aliases: dict[str, str] = {}
    if file := context.folder("visual_genome").find(r"relationship_alias\.txt"):
        for line in file.read().decode("utf-8-sig", "replace").splitlines():
            # All names on a line mean the first, which an earlier line may have made an alias.
            names = [name.strip().lower() for name in line.split(",")]
            aliases |= dict.fromkeys(filter(None, names), aliases.get(names[0], names[0]))
    else:
        context.stats.notes.append("No relationship_alias.txt: predicates are not merged.")

    @cache
    def clean(predicate: str) -> str:
        phrase = " ".join(predicate.lower().translate(_NO_PUNCTUATION).split())
        return aliases.get(phrase, phrase)

    return clean


def _read_facts(
    file: File, scene_graphs: SceneGraphBuilder | None, context: PlanContext
) -> dict[int, list[BoxFact]]:
    """Returns the facts with a wanted predicate, by photo id. `scene_graphs` is given all facts."""
    stats = context.stats
    clean_predicate = _predicate_cleaner(context)
    selected = defaultdict(list)
    for record_number, raw in enumerate(file.read_json(list[Raw])[: context.settings.limit]):
        image = parse_item(raw, ImageRelationships)
        if image is None or (id := image.number) is None:
            stats.read += 1
            stats.reject(file.name, f"record {record_number}", "annotation_malformed")
            continue
        stats.read += len(image.relationships)
        facts = list(image.facts(clean_predicate))
        if scene_graphs:
            scene_graphs.add(id, image.objects, filter(None, facts))
        for number, fact in enumerate(facts):
            if fact is None:
                stats.reject(
                    file.name, f"image {id}, relationship {number}", "annotation_malformed"
                )
                continue
            head, predicate, tail = fact
            if not (predicate and (context.settings.all_predicates or predicate in VISUAL_GENOME)):
                stats.leave_out("other_relation")
            elif head.number is not None and head.number == tail.number:
                stats.leave_out("self_relation")
            else:
                selected[id].append((head.box, predicate, tail.box))
    return selected
