"""A synthetic world of two figures an image, and probes of negation, colour, size and position.

Some combinations are in no training image, so that a probe can test whether a model generalises.
"""

from itertools import product
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from pipeline.synthetic import formats
from pipeline.synthetic.world import SIZES, Figure, Scene, place
from schemas.runtime.hashing import stable_hash

IMAGE_SIDE = 108  # just room for two figures, so a region around both is the whole image
FIRST, MIDDLE, SECOND = 27, 54, 81  # the coordinates at which figures stand
JITTER = 1
COLOURS = ("red", "green", "blue", "yellow", "black", "pink")
SHAPES = ("square", "sparkle", "triangle", "diamond")  # these can be told apart at 12 pixels
FIGURES = [Figure(*traits) for traits in product(SIZES, COLOURS, SHAPES)]
PROBES = ("negation", "colour", "size", "position")

# What a question shows that training did not:
#   scenes        only this exact image
#   combinations  these two coloured shapes together, in any size and place
#   things        a red square, which is in no training image or text
Novelty = Literal["scenes", "combinations", "things"]


class ProbeQuestion(NamedTuple):
    """An image, and a true and a false text to choose between."""

    scene: Scene
    true: str
    false: str


def _is_held_out(figure: Figure) -> bool:
    return figure.colour == "red" and figure.shape == "square"


def _novelty(a: Figure, b: Figure) -> Novelty | None:
    """Returns the novelty of a question about `a` beside `b`, or None if the pair is never used."""
    if a.shape == b.shape or a.colour == b.colour or _is_held_out(b):
        return None
    if _is_held_out(a):
        return "things"
    # A fifth of the combinations are held out, each together with its colours swapped. Otherwise
    # the colours in an image would give away which shape has which.
    traits = sorted([a.colour, a.shape, b.colour, b.shape])
    return "combinations" if stable_hash(*traits) % 5 == 0 else "scenes"


def _draw_pair(random: Random, novelty: Novelty) -> tuple[Figure, Figure]:
    while True:
        a, b = random.sample(FIGURES, 2)
        if _novelty(a, b) == novelty:
            return a, b


def _side_by_side(left: Figure, right: Figure, random: Random) -> Scene:
    return Scene(
        [place(left, FIRST, MIDDLE, random, JITTER), place(right, SECOND, MIDDLE, random, JITTER)],
        [(0, "near", 1)],
        IMAGE_SIDE,
    )


def _stacked(top: Figure, bottom: Figure, random: Random) -> Scene:
    return Scene(
        [place(top, MIDDLE, FIRST, random, JITTER), place(bottom, MIDDLE, SECOND, random, JITTER)],
        [random.choice([(0, "above", 1), (1, "under", 0)])],
        IMAGE_SIDE,
    )


def _close_up(figure: Figure, random: Random) -> Scene:
    """Returns one figure alone, with the margin that a region around its box would have."""
    side = round(2.4 * (SIZES[figure.size] + 1))
    return Scene([place(figure, side // 2, side // 2, random, JITTER)], [], side)


def _captions(scene: Scene) -> list[str]:
    """Returns true sentences in the probes' own forms. Like real captions, none is negated."""
    captions = [f"a photo of {figure.colour} {figure.shape}" for figure in scene.figures]
    if len(scene.figures) == 1:
        return [*captions, f"a photo of {scene.figures[0].shape}"]
    a, b = scene.figures
    if a.size != b.size:
        small, big = (a, b) if a.size == "small" else (b, a)
        captions.append(f"small {small.shape} and big {big.shape}")
    if (0, "near", 1) in scene.facts:
        return [*captions, f"{a.shape} on the left and {b.shape} on the right"]
    return [*captions, f"{a.shape} above {b.shape}"]


def write_shape_pairs(root: Path, images: int, seed: int) -> None:
    """Writes the training data as Visual Genome, COCO and ConceptNet."""
    random = Random(seed)
    pairs = [_draw_pair(random, "scenes") for _ in range(images)]
    scenes = [
        _stacked(a, b, random) if number % 4 == 0 else _side_by_side(a, b, random)
        for number, (a, b) in enumerate(pairs)
    ]
    close_ups = [_close_up(a, random) for a, _ in pairs[::4]]
    training_figures = [figure for figure in FIGURES if not _is_held_out(figure)]
    formats.write_source(root / "visual_genome", formats.visual_genome(scenes, shared=0))
    formats.write_source(root / "coco", formats.coco(scenes + close_ups, _captions))
    formats.write_source(root / "conceptnet", formats.conceptnet(training_figures))


def questions(probe: str, count: int, novelty: Novelty, seed: int) -> list[ProbeQuestion]:
    """Returns `count` random questions for one of the PROBES."""
    random = Random(f"{probe} {novelty} {seed}")
    result: list[ProbeQuestion] = []
    while len(result) < count:
        a, b = _draw_pair(random, novelty)
        if probe == "size" and a.size == b.size:
            continue
        left, right = random.sample([a, b], 2)
        small, big = (a, b) if a.size == "small" else (b, a)
        # The text is true with the first shape first, and false with the two swapped.
        template, first, second = {
            "negation": ("not a photo of {}", b.shape, a.shape),
            "colour": (f"a photo of {a.colour} {{}}", a.shape, b.shape),
            "size": ("small {} and big {}", small.shape, big.shape),
            "position": ("{} on the left and {} on the right", left.shape, right.shape),
        }[probe]
        scene = _close_up(a, random) if probe == "negation" else _side_by_side(left, right, random)
        result.append(
            ProbeQuestion(scene, template.format(first, second), template.format(second, first))
        )
    return result
