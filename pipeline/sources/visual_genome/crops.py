"""From a photo and its scene graph to triplets and a subgraph of box crops."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, msgpack
from PIL import Image

from pipeline.graph.subgraphs import Adjacency
from pipeline.output.source_stats import SourceStats
from pipeline.planning.tasks import TaskContext
from pipeline.sources.visual_genome.boxes import Box, area, overlap, sides
from pipeline.sources.visual_genome.hard_negatives.phrases import PhraseGenerator
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, open_image, turned_upright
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
Fact = tuple[Box, str, Box]


class AnnotatedPhoto(Struct):
    id: int
    coco_id: int | None
    ids: list[ImageId]
    annotated_size: tuple[int | None, int | None]
    file: File
    facts: list[Fact]
    graph: bytes | None  # a SceneGraph, packed to save memory, if phrases are wanted
    split: Split = "train"


def crop_scenes(scenes: Sequence[AnnotatedPhoto], context: TaskContext) -> Iterator[Record]:
    for _, (records, stats) in context.parallel_map(
        lambda scene: _crop_scene(scene, context), scenes
    ):
        context.stats.add(stats)
        yield from records


def _crop_scene(scene: AnnotatedPhoto, context: TaskContext) -> tuple[list[Record], SourceStats]:
    """Boxes can be judged only against the decoded image, so the draws wait until here."""
    settings, stats = context.settings, SourceStats()
    try:
        original = scene.file.read_image()
        photo = _as_annotated(scene, original)
    except BadImage as fault:
        stats.reject(scene.file.name, f"image {scene.id}", str(fault), len(scene.facts))
        return [], stats
    facts = _usable_facts(scene, photo.size, settings.min_box_side, stats)
    facts.sort(key=lambda fact: stable_hash(settings.seed, scene.id, fact))
    drawn = facts[: settings.triplets_per_image]
    stats.leave_out("not_drawn", len(facts) - len(drawn))

    boxes = list(dict.fromkeys(box for head, _, tail in facts for box in (head, tail)))
    nodes = {box: _crop(scene, box) for box in boxes}
    values: list[RecordValue]
    values = [Triplet(SOURCE, nodes[h], phrase, nodes[t], scene.split) for h, phrase, t in drawn]
    if facts and scene.split == "train":
        stats.trained_images += [*scene.ids, content_id(original)]
        numbers = {box: number for number, box in enumerate(boxes)}
        graph = Adjacency(
            [numbers[fact[0]] for fact in facts], [numbers[fact[2]] for fact in facts]
        )
        tree = next(graph.trees(1, settings.seed, scene.id))
        edges = tuple(Edge(head, facts[edge][1], tail) for head, edge, tail in tree.edges)
        values.append(Subgraph(SOURCE, tuple(nodes[boxes[node]] for node in tree.nodes), edges))
        if scene.graph:
            annotations = msgpack.decode(scene.graph, type=SceneGraph)
            regions = PhraseGenerator(annotations, photo.size, settings, scene.id).regions()
            nodes |= {box: _crop(scene, box) for box in regions}
            values += [Region(SOURCE, nodes[box], phrases) for box, phrases in regions.items()]

    used = {entity for value in values for entity in value.entities}
    jpegs = {node.id: context.store(photo.crop(box)) for box, node in nodes.items() if node in used}
    return [graph_record(value, jpegs) for value in values], stats


def _crop(scene: AnnotatedPhoto, box: Box) -> Entity:
    return Entity(f"{SOURCE}:{scene.id}:{','.join(map(str, box))}")


def _as_annotated(scene: AnnotatedPhoto, original: bytes) -> Image.Image:
    """Boxes refer to the stored pixels, unless the annotated size is that of the turned image."""
    photo = open_image(original, upright=False)
    turned = photo.size != scene.annotated_size == photo.size[::-1]
    return turned_upright(photo) if turned else photo


def _usable_facts(
    scene: AnnotatedPhoto, size: tuple[int, int], min_side: int, stats: SourceStats
) -> list[Fact]:
    facts: dict[Fact, None] = {}
    for annotated_head, phrase, annotated_tail in scene.facts:
        head, tail = (overlap(box, (0, 0, *size)) for box in (annotated_head, annotated_tail))
        if fault := _fault(annotated_head, head) or _fault(annotated_tail, tail):
            place = f"image {scene.id}, {annotated_head} {phrase} {annotated_tail}"
            stats.reject(scene.file.name, place, fault)
        elif head == tail:
            stats.leave_out("self_relation")
        elif (head, phrase, tail) in facts:
            stats.leave_out("repeated")
        elif min(*sides(head), *sides(tail)) < min_side:
            stats.leave_out("box_too_small")
        else:
            facts[head, phrase, tail] = None
    return list(facts)


def _fault(annotated: Box, clipped: Box) -> str | None:
    if area(annotated) == 0:
        return "box_empty"
    # With most of a box outside, what is left is unlikely to show the object.
    return "box_outside_image" if 2 * area(clipped) < area(annotated) else None
