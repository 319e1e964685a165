"""Figures with a size, a colour and a shape, the facts that follow from them, and their images.

Facts obey rules, so a model can get right the ones that it has never seen.
"""

import io
import math
from itertools import pairwise, product
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

IMAGE_SIDE = 160
MIDDLE = IMAGE_SIDE // 2
BACKGROUND = (122, 117, 104)  # CLIP's mean pixel, which it normalises to zero
SIZES = {"small": 13, "big": 24}  # the radius in pixels


class Colour(NamedTuple):
    rgb: tuple[int, int, int]
    material: str  # what figures of this colour are made of


COLOURS = {
    "red": Colour((220, 30, 30), "brick"),
    "green": Colour((30, 160, 60), "moss"),
    "blue": Colour((30, 60, 220), "water"),
    "yellow": Colour((240, 220, 30), "gold"),
    "purple": Colour((140, 40, 170), "velvet"),
    "orange": Colour((250, 130, 20), "copper"),
    "black": Colour((20, 20, 20), "coal"),
    "pink": Colour((250, 140, 190), "candy"),
}


class Shape(NamedTuple):
    radii: tuple[float, ...]  # of its corners, which are evenly spaced around the centre
    location: str
    use: str
    predicate: str  # where it stands relative to the figure in the middle of a scene


SHAPES = {
    "circle": Shape((1.0,) * 32, "garden", "rolling", "above"),
    "square": Shape((1.0, 1.41) * 4, "kitchen", "stacking", "under"),
    "triangle": Shape((1.0,) * 3, "roof", "pointing", "near"),
    "diamond": Shape((1.0, 0.6) * 2, "mine", "cutting", "near"),
    "star": Shape((1.0, 0.4) * 5, "sky", "shining", "above"),
    "sparkle": Shape((1.0, 0.25) * 4, "fire", "glowing", "under"),
}


class Figure(NamedTuple):
    """An entity of the world, such as "small red circle"."""

    size: str
    colour: str
    shape: str

    @property
    def name(self) -> str:
        return " ".join(self)

    @property
    def opposite(self) -> "Figure":
        return self._replace(size="big" if self.size == "small" else "small")

    def facts(self) -> dict[str, str]:
        """Returns the tail of each of its facts, by ConceptNet's name for the relation."""
        return {
            "IsA": self.shape,
            "HasProperty": self.colour,
            "MadeOf": COLOURS[self.colour].material,
            "AtLocation": SHAPES[self.shape].location,
            "UsedFor": SHAPES[self.shape].use,
            "Antonym": self.opposite.name,
        }


FIGURES = [Figure(*traits) for traits in product(SIZES, COLOURS, SHAPES)]


class PlacedFigure(NamedTuple):
    figure: Figure
    x: int  # of the centre
    y: int

    @property
    def box(self) -> dict[str, int]:
        """Its bounding box, with Visual Genome's keys."""
        radius = SIZES[self.figure.size] + 1
        return {"x": self.x - radius, "y": self.y - radius, "w": 2 * radius, "h": 2 * radius}

    def corners(self) -> list[tuple[float, float]]:
        """Returns its polygon, clockwise from the top."""
        radii = [SIZES[self.figure.size] * radius for radius in SHAPES[self.figure.shape].radii]
        angles = (math.tau * corner / len(radii) for corner in range(len(radii)))
        return [
            (self.x + radius * math.sin(angle), self.y - radius * math.cos(angle))
            for radius, angle in zip(radii, angles, strict=True)
        ]


class Scene(NamedTuple):
    """The content of one square image."""

    placed: list[PlacedFigure]
    facts: list[tuple[int, str, int]]  # head, predicate, tail; the ends index `placed`
    side: int = IMAGE_SIDE

    @property
    def figures(self) -> list[Figure]:
        return [placed.figure for placed in self.placed]

    def captions(self) -> list[str]:
        """Returns three captions, which state the facts or, if there are none, name the figures."""
        names = [f"a {figure.name}" for figure in self.figures]
        clauses = [
            f"{names[head]} {predicate} {names[tail]}" for head, predicate, tail in self.facts
        ]
        caption = " and ".join(clauses or names)
        return [caption, f"a drawing of {caption}", f"there is {caption}"]

    def jpeg(self) -> bytes:
        image = Image.new("RGB", (self.side, self.side), BACKGROUND)
        for placed in self.placed:
            ImageDraw.Draw(image).polygon(placed.corners(), COLOURS[placed.figure.colour].rgb)
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return file.getvalue()


def place(figure: Figure, x: int, y: int, random: Random, jitter: int = 2) -> PlacedFigure:
    """Places a figure up to `jitter` pixels away from (x, y)."""
    return PlacedFigure(
        figure, x + random.randint(-jitter, jitter), y + random.randint(-jitter, jitter)
    )


def portrait(figure: Figure, random: Random) -> Scene:
    """Returns a scene with one figure in the middle."""
    return Scene([place(figure, MIDDLE, MIDDLE, random)], [])


def side_by_side(random: Random) -> Scene:
    """Returns a scene with one random figure to the left of another."""
    left, right = random.sample(FIGURES, 2)
    return Scene(
        [place(left, 45, MIDDLE, random), place(right, 115, MIDDLE, random)],
        [(0, "to the left of", 1)],
    )


def gathering(random: Random) -> Scene:
    """Returns a scene with two or three figures of one colour around one of the next colour.

    Each outer figure stands where the predicate of its shape says.
    """
    colour, next_colour = random.choice(list(pairwise([*COLOURS, "red"])))
    of_colour = [figure for figure in FIGURES if figure.colour == colour]
    centre = random.choice(of_colour)._replace(colour=next_colour)
    scene = Scene([place(centre, MIDDLE, MIDDLE, random)], [])
    spots = {"above": (MIDDLE, 27), "under": (MIDDLE, 133), "near": (27, MIDDLE)}
    for predicate in random.sample(list(spots), random.randint(2, 3)):
        figure = random.choice([f for f in of_colour if SHAPES[f.shape].predicate == predicate])
        scene.facts.append((len(scene.placed), predicate, 0))
        scene.placed.append(place(figure, *spots[predicate], random))
    return scene
