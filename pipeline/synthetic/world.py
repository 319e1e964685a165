"""Shapes with colours, sizes and positions, and facts that follow from them.

Facts obey rules, so a model can get right the ones that it has never seen.
"""

import io
import math
from itertools import pairwise, product
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

# Each colour's pixels, and what things of that colour are made of.
COLOURS = {
    "red": ((220, 30, 30), "brick"),
    "green": ((30, 160, 60), "moss"),
    "blue": ((30, 60, 220), "water"),
    "yellow": ((240, 220, 30), "gold"),
    "purple": ((140, 40, 170), "velvet"),
    "orange": ((250, 130, 20), "copper"),
    "black": ((20, 20, 20), "coal"),
    "pink": ((250, 140, 190), "candy"),
}
SIZES = {"small": 13, "big": 24}  # radius in pixels
SIDE = 160  # of an image


class Shape(NamedTuple):
    radii: tuple[float, ...]  # of its corners, evenly spaced around the centre
    home: str
    use: str
    stands: str  # where it stands, towards the thing in the middle of a scene


SHAPES = {
    "circle": Shape((1.0,) * 32, "garden", "rolling", "above"),
    "square": Shape((1.0, 1.41) * 4, "kitchen", "stacking", "under"),
    "triangle": Shape((1.0,) * 3, "roof", "pointing", "near"),
    "diamond": Shape((1.0, 0.6) * 2, "mine", "cutting", "near"),
    "star": Shape((1.0, 0.4) * 5, "sky", "shining", "above"),
    "sparkle": Shape((1.0, 0.25) * 4, "fire", "glowing", "under"),
}


class Figure(NamedTuple):
    size: str
    colour: str
    shape: str

    @property
    def name(self) -> str:
        return " ".join(self)

    @property
    def opposite(self) -> "Figure":
        return self._replace(size="big" if self.size == "small" else "small")

    def facts(self) -> list[tuple[str, str]]:
        """ConceptNet's relation, and the tail."""
        return [
            ("IsA", self.shape),
            ("HasProperty", self.colour),
            ("MadeOf", COLOURS[self.colour][1]),
            ("AtLocation", SHAPES[self.shape].home),
            ("UsedFor", SHAPES[self.shape].use),
            ("Antonym", self.opposite.name),
        ]


FIGURES = [Figure(*traits) for traits in product(SIZES, COLOURS, SHAPES)]


class Placed(NamedTuple):
    thing: Figure
    x: int  # of the centre
    y: int

    @property
    def box(self) -> dict[str, int]:
        reach = SIZES[self.thing.size] + 1
        return {"x": self.x - reach, "y": self.y - reach, "w": 2 * reach, "h": 2 * reach}


class Scene(NamedTuple):
    things: list[Placed]
    facts: list[tuple[int, str, int]]  # positions in `things`, and a predicate
    side: int = SIDE

    def captions(self) -> list[str]:
        names = [f"a {placed.thing.name}" for placed in self.things]
        sentences = [f"{names[h]} {predicate} {names[t]}" for h, predicate, t in self.facts]
        subject = " and ".join(sentences or names)
        return [subject, f"a drawing of {subject}", f"there is {subject}"]

    def jpeg(self) -> bytes:
        background = (122, 117, 104)  # what CLIP takes for zero
        image = Image.new("RGB", (self.side, self.side), background)
        pen = ImageDraw.Draw(image)
        for thing, x, y in self.things:
            radii, corners = SHAPES[thing.shape].radii, []
            for corner, radius in enumerate(radii):
                angle, reach = math.tau * corner / len(radii), radius * SIZES[thing.size]
                corners.append((x + reach * math.sin(angle), y - reach * math.cos(angle)))
            pen.polygon(corners, COLOURS[thing.colour][0])
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return file.getvalue()


def place(thing: Figure, x: int, y: int, random: Random, jitter: int = 2) -> Placed:
    return Placed(thing, x + random.randint(-jitter, jitter), y + random.randint(-jitter, jitter))


def portrait(thing: Figure, random: Random) -> Scene:
    return Scene([place(thing, SIDE // 2, SIDE // 2, random)], [])


def side_by_side(random: Random) -> Scene:
    left, right = random.sample(FIGURES, 2)
    things = [place(left, 45, SIDE // 2, random), place(right, 115, SIDE // 2, random)]
    return Scene(things, [(0, "to the left of", 1)])


def gathering(random: Random) -> Scene:
    """Things of one colour around one of the next colour. Each stands where its shape says."""
    colour, next_colour = random.choice(list(pairwise([*COLOURS, "red"])))
    alike = [thing for thing in FIGURES if thing.colour == colour]
    scene = Scene([place(random.choice(alike)._replace(colour=next_colour), 80, 80, random)], [])
    spots = {"above": (80, 27), "under": (80, 133), "near": (27, 80)}
    for predicate in random.sample(list(spots), random.randint(2, 3)):
        thing = random.choice([t for t in alike if SHAPES[t.shape].stands == predicate])
        scene.facts.append((len(scene.things), predicate, 0))
        scene.things.append(place(thing, *spots[predicate], random))
    return scene
