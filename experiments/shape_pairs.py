"""A world of two shapes an image, for the paper's probes: negation, colour, size and position.

Some combinations are in no training image, so that a probe can ask about them.
"""

from itertools import product
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from pipeline.synthetic import formats
from pipeline.synthetic.world import SIZES, Figure, Scene, place
from schemas.runtime.hashing import stable_hash

SIDE = 108  # just room for two, so a region around both is the whole image
JITTER = 1
COLOURS = ("red", "green", "blue", "yellow", "black", "pink")
SHAPES = ("square", "sparkle", "triangle", "diamond")  # that can be told apart at 12 pixels
KNOWN = [Figure(*traits) for traits in product(SIZES, COLOURS, SHAPES)]
# What a question shows for the first time: this image; these two coloured shapes together, in
# any size and place; or a red square, which no training image or text has.
Novelty = Literal["scenes", "combinations", "things"]
PROBES = ("negation", "colour", "size", "position")


class ProbeQuestion(NamedTuple):
    scene: Scene
    true: str
    false: str


def _is_new(thing: Figure) -> bool:
    return thing[1:] == ("red", "square")


def _novelty(a: Figure, b: Figure) -> Novelty | None:
    """Of a question about `a` beside `b`. A fifth of the combinations are kept out of training."""
    if a.shape == b.shape or a.colour == b.colour or _is_new(b):
        return None
    if _is_new(a):
        return "things"
    # With their colours swapped too, or which colours occur would give away which shape has each.
    traits = sorted([a.colour, a.shape, b.colour, b.shape])
    return "scenes" if stable_hash(*traits) % 5 else "combinations"


def _draw_couple(random: Random, novelty: Novelty) -> tuple[Figure, Figure]:
    while True:
        a, b = random.sample(KNOWN, 2)
        if _novelty(a, b) == novelty:
            return a, b


def _side_by_side(left: Figure, right: Figure, random: Random) -> Scene:
    things = [
        place(left, 27, SIDE // 2, random, JITTER),
        place(right, 81, SIDE // 2, random, JITTER),
    ]
    return Scene(things, [(0, "near", 1)], SIDE)


def _stacked(top: Figure, bottom: Figure, random: Random) -> Scene:
    things = [
        place(top, SIDE // 2, 27, random, JITTER),
        place(bottom, SIDE // 2, 81, random, JITTER),
    ]
    return Scene(things, [random.choice([(0, "above", 1), (1, "under", 0)])], SIDE)


def _close_up(thing: Figure, random: Random) -> Scene:
    side = round(2.4 * (SIZES[thing.size] + 1))
    return Scene([place(thing, side // 2, side // 2, random, JITTER)], [], side)


def _captions(scene: Scene) -> list[str]:
    """True sentences in the probes' own forms. Like real captions, none is negated."""
    things = [placed.thing for placed in scene.things]
    found = [f"a photo of {thing.colour} {thing.shape}" for thing in things]
    if len(things) == 1:
        return [*found, f"a photo of {things[0].shape}"]
    a, b = things
    if a.size != b.size:
        small, big = sorted(things, key=lambda thing: SIZES[thing.size])
        found.append(f"small {small.shape} and big {big.shape}")
    if scene.facts[0][1] == "near":
        return [*found, f"{a.shape} on the left and {b.shape} on the right"]
    return [*found, f"{a.shape} above {b.shape}"]


def write_shape_pairs(root: Path, images: int, seed: int) -> None:
    """Writes Visual Genome, COCO and ConceptNet."""
    random = Random(seed)
    couples = [_draw_couple(random, "scenes") for _ in range(images)]
    scenes = [(_side_by_side if n % 4 else _stacked)(*c, random) for n, c in enumerate(couples)]
    captioned = scenes + [_close_up(a, random) for a, _ in couples[::4]]
    sources = {
        "visual_genome": formats.visual_genome(scenes, shared=0),
        "coco": formats.coco(captioned, _captions),
        "conceptnet": formats.conceptnet([thing for thing in KNOWN if not _is_new(thing)]),
    }
    formats.write_sources(root, sources, packed=True)


def questions(probe: str, count: int, novelty: Novelty, seed: int) -> list[ProbeQuestion]:
    """Each is a choice of two texts."""
    random, found = Random(f"{probe} {novelty} {seed}"), list[ProbeQuestion]()
    while len(found) < count:
        a, b = _draw_couple(random, novelty)
        if probe == "size" and a.size == b.size:
            continue
        left, right = random.sample([a, b], 2)
        small, big = (a, b) if a.size == "small" else (b, a)
        template, true, false = {
            "negation": ("not a photo of {}", [b], [a]),
            "colour": (f"a photo of {a.colour} {{}}", [a], [b]),
            "size": ("small {} and big {}", [small, big], [big, small]),
            "position": ("{} on the left and {} on the right", [left, right], [right, left]),
        }[probe]
        scene = _close_up(a, random) if probe == "negation" else _side_by_side(left, right, random)
        texts = (template.format(*(thing.shape for thing in things)) for things in (true, false))
        found.append(ProbeQuestion(scene, *texts))
    return found
