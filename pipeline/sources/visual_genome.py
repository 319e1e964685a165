"""Visual Genome's annotations: which pictures to take, with which relationships."""

import string
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Raw

from pipeline.hold_out import SPLITS, assign_splits, digest_of
from pipeline.inputs import Inputs
from pipeline.phrases.annotations import SceneGraphs
from pipeline.reserved import Reserved
from pipeline.scenes import Fact, Scene, crop_scenes
from pipeline.sources.visual_genome_files import Annotations, ImageData
from pipeline.tasks import Planning, Task, divide
from schemas import photo_sets
from schemas.errors import require
from schemas.files import File, parse_item
from schemas.folders import Folder
from schemas.hashing import hash_each, stable_hash
from schemas.relations import VISUAL_GENOME

CROPS_A_TRIPLET, CROPS_A_SUBGRAPH, REGIONS_A_TRIPLET = 2, 3, 1.5
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def locate(inputs: Inputs) -> list[File]:
    folder = inputs["visual_genome"]
    names = r"relationships\.json", r"scene_graphs\.json"
    links = folder.need("relationships.json, packed or unpacked", *names)
    require(
        folder.matching(photo_sets.VISUAL_GENOME.file_name),
        f"{folder.url} holds no pictures: add images.zip and images2.zip, packed or unpacked.",
    )
    return [links, folder.need("image_data.json, packed or unpacked", r"image_data\.json")]


def plan(planning: Planning, located: list[File]) -> Iterator[Task]:
    folder, ledger, settings = planning.inputs["visual_genome"], planning.ledger, planning.settings
    file, image_data = located
    images = _image_data(image_data)
    files = photo_sets.VISUAL_GENOME.find(folder)
    reserved = Reserved(planning.inputs)

    scenes = []
    graphs = SceneGraphs(folder, ledger) if settings.hard_negatives else None
    for id, facts in _facts(file, _predicates(folder, planning), graphs, planning).items():
        image = images.get(id)
        if image is None:  # its COCO id is unknown, so it could be a test picture
            ledger.reject(file.name, f"image {id}", "image_data_missing", len(facts))
        elif reason := reserved.reason(image.ids):
            ledger.leave_out(reason, len(facts))
        elif id not in files:
            ledger.reject(file.name, f"image {id}", "image_missing", len(facts))
        else:
            size = image.width, image.height
            graph = graphs.packed[id] if graphs else None
            scenes.append(Scene(id, image.coco_id, image.ids, size, files[id], facts, graph))
    scenes.sort(key=lambda scene: stable_hash(settings.seed, "order", scene.id))
    _hold_out(scenes, settings.held_out, settings.seed)
    shown = (f"{scene.file.name}: {scene.facts[0]}" for scene in scenes)
    planning.preview(f"{len(scenes):,} photos with (box, predicate, box) facts", shown)

    ledger.notes += reserved.overlaps({scene.coco_id for scene in scenes if scene.coco_id})
    ledger.notes.append("Touches benchmarks made from Visual Genome, such as ARO and GQA.")
    drawn = sum(min(len(scene.facts), settings.triplets_per_image) for scene in scenes)
    crops_each = CROPS_A_TRIPLET + REGIONS_A_TRIPLET * settings.hard_negatives
    crops = crops_each * drawn + CROPS_A_SUBGRAPH * len(scenes)
    planning.expect(drawn + len(scenes), 0.75 * crops)  # a crop has less detail than a photo
    per_task = settings.images_per_shard // (CROPS_A_TRIPLET * settings.triplets_per_image)
    for group, training in (("triplets", True), ("held_out", False)):
        members = [scene for scene in scenes if (scene.split == "train") == training]
        yield from divide(group, crop_scenes, members, per_task)


def _hold_out(scenes: list[Scene], share: float, seed: int) -> None:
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


def _predicates(folder: Folder, planning: Planning) -> Callable[[str], str]:
    """VG150's cleaning: lower case, no punctuation, the aliases in file order."""
    aliases: dict[str, str] = {}
    if file := folder.find(r"relationship_alias\.txt"):
        for line in file.read().decode("utf-8-sig", "replace").splitlines():
            names = [name.strip().lower() for name in line.split(",")]
            aliases |= dict.fromkeys(filter(None, names), aliases.get(names[0], names[0]))
    else:
        planning.ledger.notes.append("No relationship_alias.txt: predicates are not merged.")

    @cache
    def clean(predicate: str) -> str:
        phrase = " ".join(predicate.lower().translate(_NO_PUNCTUATION).split())
        return aliases.get(phrase, phrase)

    return clean


def _facts(
    file: File, clean: Callable[[str], str], graphs: SceneGraphs | None, planning: Planning
) -> dict[int, list[Fact]]:
    facts, ledger = defaultdict(list), planning.ledger
    for record, raw in enumerate(file.read_json(list[Raw])[: planning.settings.limit]):
        image = parse_item(raw, Annotations)
        if image is None or (id := image.number) is None:
            ledger.read += 1
            ledger.reject(file.name, f"record {record}", "annotation_malformed")
            continue
        ledger.read += len(image.relationships)
        links = [link and (link[0], clean(link[1]), link[2]) for link in image.links()]
        if graphs:
            graphs.add(id, image.objects, filter(None, links))
        for position, link in enumerate(links):
            if link is None:
                place = f"image {id}, relationship {position}"
                ledger.reject(file.name, place, "annotation_malformed")
                continue
            head, phrase, tail = link
            if not (phrase and (planning.settings.all_predicates or phrase in VISUAL_GENOME)):
                ledger.leave_out("other_relation")
            elif head.number is not None and head.number == tail.number:
                ledger.leave_out("self_relation")
            else:
                facts[id].append((head.box, phrase, tail.box))
    return facts
