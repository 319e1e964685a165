"""Visual Genome's annotations: which images to take, with which relationships."""

import string
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Raw

from pipeline.graph.splits import assign_splits, digest_of
from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.tasks import PlanContext, ShardTask, divide_into_tasks
from pipeline.sources.visual_genome.crops import AnnotatedPhoto, Fact, crop_scenes
from pipeline.sources.visual_genome.hard_negatives.annotations import SceneGraphs
from pipeline.sources.visual_genome.json_records import Annotations, ImageData
from schemas.errors import require
from schemas.io import photo_sets
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.relations import VISUAL_GENOME
from schemas.runtime.hashing import hash_each, stable_hash
from schemas.splits import SPLITS

CROPS_PER_TRIPLET, CROPS_PER_SUBGRAPH, REGIONS_PER_TRIPLET = 2, 3, 1.5
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def locate(inputs: SourceInputs) -> list[File]:
    folder = inputs["visual_genome"]
    names = r"relationships\.json", r"scene_graphs\.json"
    links = folder.need("relationships.json, packed or unpacked", *names)
    require(
        folder.matching(photo_sets.VISUAL_GENOME.file_name),
        f"{folder.url} holds no images: add images.zip and images2.zip, packed or unpacked.",
    )
    return [links, folder.need("image_data.json, packed or unpacked", r"image_data\.json")]


def plan(context: PlanContext, located: list[File]) -> Iterator[ShardTask]:
    folder, stats, settings = context.inputs["visual_genome"], context.stats, context.settings
    file, image_data = located
    images = _image_data(image_data)
    files = photo_sets.VISUAL_GENOME.find(folder)
    reserved = EvalImageFilter(context.inputs)

    scenes = []
    graphs = SceneGraphs(folder, stats) if settings.hard_negatives else None
    for id, facts in _facts(file, _predicates(folder, context), graphs, context).items():
        image = images.get(id)
        if image is None:  # its COCO id is unknown, so it could be a test image
            stats.reject(file.name, f"image {id}", "image_data_missing", len(facts))
        elif reason := reserved.reason(image.ids):
            stats.leave_out(reason, len(facts))
        elif id not in files:
            stats.reject(file.name, f"image {id}", "image_missing", len(facts))
        else:
            size = image.width, image.height
            graph = graphs.packed[id] if graphs else None
            scenes.append(
                AnnotatedPhoto(id, image.coco_id, image.ids, size, files[id], facts, graph)
            )
    scenes.sort(key=lambda scene: stable_hash(settings.seed, "order", scene.id))
    _hold_out(scenes, settings.held_out, settings.seed)
    shown = (f"{scene.file.name}: {scene.facts[0]}" for scene in scenes)
    context.preview(f"{len(scenes):,} photos with (box, predicate, box) facts", shown)

    stats.notes += reserved.overlaps({scene.coco_id for scene in scenes if scene.coco_id})
    stats.notes.append("Touches benchmarks made from Visual Genome, such as ARO and GQA.")
    drawn = sum(min(len(scene.facts), settings.triplets_per_image) for scene in scenes)
    crops_each = CROPS_PER_TRIPLET + REGIONS_PER_TRIPLET * settings.hard_negatives
    crops = crops_each * drawn + CROPS_PER_SUBGRAPH * len(scenes)
    context.expect(drawn + len(scenes), 0.75 * crops)  # a crop has less detail than a photo
    per_task = settings.images_per_shard // (CROPS_PER_TRIPLET * settings.triplets_per_image)
    for group, training in (("triplets", True), ("held_out", False)):
        members = [scene for scene in scenes if (scene.split == "train") == training]
        yield from divide_into_tasks(group, crop_scenes, members, per_task)


def _hold_out(scenes: list[AnnotatedPhoto], share: float, seed: int) -> None:
    """A photo is never held out if COCO has it too, or another id has the same file."""
    own = [scene for scene in scenes if scene.coco_id is None]
    hashes = hash_each((scene.id for scene in own), seed, "split")
    splits = assign_splits(hashes, min(1, share * len(scenes) / max(len(own), 1)))
    by_size, digest = defaultdict(list), cache(digest_of)
    for scene in scenes:
        by_size[scene.file.size].append(scene.file)
    for scene, split in zip(own, splits.tolist(), strict=True):
        others = (file for file in by_size[scene.file.size] if file != scene.file)
        if split and not any(digest(file) == digest(scene.file) for file in others):
            scene.split = SPLITS[split]


def _image_data(file: File) -> dict[int | None, ImageData]:
    images = (parse_item(raw, ImageData) for raw in file.read_json(list[Raw]))
    return {image.number: image for image in images if image}


def _predicates(folder: Folder, context: PlanContext) -> Callable[[str], str]:
    """VG150's cleaning: lower case, no punctuation, the aliases in file order."""
    aliases: dict[str, str] = {}
    if file := folder.find(r"relationship_alias\.txt"):
        for line in file.read().decode("utf-8-sig", "replace").splitlines():
            names = [name.strip().lower() for name in line.split(",")]
            aliases |= dict.fromkeys(filter(None, names), aliases.get(names[0], names[0]))
    else:
        context.stats.notes.append("No relationship_alias.txt: predicates are not merged.")

    @cache
    def clean(predicate: str) -> str:
        phrase = " ".join(predicate.lower().translate(_NO_PUNCTUATION).split())
        return aliases.get(phrase, phrase)

    return clean


def _facts(
    file: File, clean: Callable[[str], str], graphs: SceneGraphs | None, context: PlanContext
) -> dict[int, list[Fact]]:
    facts, stats = defaultdict(list), context.stats
    for record, raw in enumerate(file.read_json(list[Raw])[: context.settings.limit]):
        image = parse_item(raw, Annotations)
        if image is None or (id := image.number) is None:
            stats.read += 1
            stats.reject(file.name, f"record {record}", "annotation_malformed")
            continue
        stats.read += len(image.relationships)
        links = [link and (link[0], clean(link[1]), link[2]) for link in image.links()]
        if graphs:
            graphs.add(id, image.objects, filter(None, links))
        for position, link in enumerate(links):
            if link is None:
                place = f"image {id}, relationship {position}"
                stats.reject(file.name, place, "annotation_malformed")
                continue
            head, phrase, tail = link
            if not (phrase and (context.settings.all_predicates or phrase in VISUAL_GENOME)):
                stats.leave_out("other_relation")
            elif head.number is not None and head.number == tail.number:
                stats.leave_out("self_relation")
            else:
                facts[id].append((head.box, phrase, tail.box))
    return facts
