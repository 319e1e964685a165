"""Turns a photo and its relationships into records of box crops. This runs on the workers."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, msgpack, structs
from PIL import Image

from pipeline.graph.subgraphs import Adjacency
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import TaskContext
from pipeline.sources.visual_genome.boxes import Box
from pipeline.sources.visual_genome.hard_negatives.phrases import PhraseGenerator
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, apply_exif_orientation, open_image
from schemas.records import (
    Edge,
    Entity,
    Record,
    RecordValue,
    Region,
    Subgraph,
    Triplet,
    graph_record,
)
from schemas.runtime.hashing import stable_hash
from schemas.splits import Split

SOURCE = "visual_genome"
BoxFact = tuple[Box, str, Box]  # head, predicate, tail


class AnnotatedPhoto(Struct):
    """What a task needs to make one photo's records."""

    id: int
    coco_id: int | None
    public_ids: list[ImageId]  # in Visual Genome, COCO and Flickr
    annotated_size: tuple[int | None, int | None]  # width and height in image_data.json
    file: File
    facts: list[BoxFact]
    scene_graph: bytes | None  # for --hard-negatives: a SceneGraph, as MessagePack to save memory
    split: Split = "train"


def crop_photos(photos: Sequence[AnnotatedPhoto], context: TaskContext) -> Iterator[Record]:
    """Yields the records of one task's photos."""
    for _, (records, stats) in context.parallel_map(
        lambda photo: _crop_photo(photo, context), photos
    ):
        context.stats.add(stats)
        yield from records


def _crop_photo(photo: AnnotatedPhoto, context: TaskContext) -> tuple[list[Record], SourceStats]:
    """Returns a photo's triplets and, if it is for training, its subgraph and its regions.

    The triplets are drawn here and not in the plan, because boxes can be checked only against the
    decoded image. Several threads run this at once, so it counts rows in stats of its own.
    """
    settings = context.settings
    stats = SourceStats()
    try:
        original = photo.file.read_image()
        image = _open_as_annotated(original, photo)
    except BadImage as error:
        stats.reject(photo.file.name, f"image {photo.id}", str(error), len(photo.facts))
        return [], stats
    frame = Box(0, 0, *image.size)
    facts = _usable_facts(photo, frame, settings.min_box_side, stats)
    facts.sort(key=lambda fact: stable_hash(settings.seed, photo.id, fact))  # a shuffle
    drawn = facts[: settings.triplets_per_image]
    stats.leave_out("not_drawn", len(facts) - len(drawn))

    crops = {box: _crop_entity(photo, box) for head, _, tail in facts for box in (head, tail)}
    values: list[RecordValue] = [
        Triplet(SOURCE, crops[head], predicate, crops[tail], photo.split)
        for head, predicate, tail in drawn
    ]
    if facts and photo.split == "train":
        stats.trained_images += [*photo.public_ids, content_id(original)]
        values.append(_subgraph(facts, crops, settings.seed, photo.id))
        if photo.scene_graph:
            graph = msgpack.decode(photo.scene_graph, type=SceneGraph)
            regions = PhraseGenerator(graph, frame, settings, photo.id).regions()
            crops |= {box: _crop_entity(photo, box) for box in regions}
            values += [Region(SOURCE, crops[box], phrases) for box, phrases in regions.items()]

    used = {entity for value in values for entity in value.entities}
    jpegs = {
        entity.id: context.encode_image(image.crop(structs.astuple(box)))
        for box, entity in crops.items()
        if entity in used
    }
    return [graph_record(value, jpegs) for value in values], stats


def _crop_entity(photo: AnnotatedPhoto, box: Box) -> Entity:
    return Entity(f"{SOURCE}:{photo.id}:{box.left},{box.top},{box.right},{box.bottom}")


def _subgraph(facts: list[BoxFact], crops: dict[Box, Entity], *salt: int) -> Subgraph:
    """Samples one tree over all of a photo's usable facts, whether drawn as triplets or not."""
    boxes = list(crops)
    numbers = {box: number for number, box in enumerate(boxes)}
    heads, predicates, tails = zip(*facts, strict=True)
    graph = Adjacency([numbers[box] for box in heads], [numbers[box] for box in tails])
    tree = next(graph.trees(1, *salt))
    return Subgraph(
        SOURCE,
        nodes=tuple(crops[boxes[number]] for number in tree.nodes),
        edges=tuple(Edge(edge.head, predicates[edge.number], edge.tail) for edge in tree.edges),
    )


def _open_as_annotated(original: bytes, photo: AnnotatedPhoto) -> Image.Image:
    """Decodes a photo in the orientation that its boxes refer to.

    That is the orientation of the stored pixels. The EXIF rotation is applied only if the annotated
    size has width and height swapped.
    """
    image = open_image(original, upright=False)
    is_rotated = image.width != image.height and photo.annotated_size == (image.height, image.width)
    return apply_exif_orientation(image) if is_rotated else image


def _usable_facts(
    photo: AnnotatedPhoto, frame: Box, min_side: int, stats: SourceStats
) -> list[BoxFact]:
    """Returns the distinct facts whose boxes, clipped to `frame`, are valid and large enough."""
    facts: dict[BoxFact, None] = {}  # an ordered set
    for annotated_head, predicate, annotated_tail in photo.facts:
        head, tail = annotated_head.intersection(frame), annotated_tail.intersection(frame)
        if reason := _reject_reason(annotated_head, head) or _reject_reason(annotated_tail, tail):
            place = f"image {photo.id}, {annotated_head} {predicate} {annotated_tail}"
            stats.reject(photo.file.name, place, reason)
        elif head == tail:
            stats.leave_out("self_relation")
        elif (head, predicate, tail) in facts:
            stats.leave_out("repeated")
        elif min(head.width, head.height, tail.width, tail.height) < min_side:
            stats.leave_out("box_too_small")
        else:
            facts[head, predicate, tail] = None
    return list(facts)


def _reject_reason(annotated: Box, clipped: Box) -> str | None:
    if annotated.area == 0:
        return "box_empty"
    # With most of a box outside, what is left is unlikely to show the object.
    return "box_outside_image" if 2 * clipped.area < annotated.area else None
