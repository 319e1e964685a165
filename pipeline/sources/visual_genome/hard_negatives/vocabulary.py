"""Which words mean much the same, and which exclude each other.

Taking two words for alike only costs a phrase, so the groups err on that side.
"""

import re
from functools import cache


def _groups(*lines: str) -> list[frozenset[str]]:
    return [frozenset(line.split(", ")) for line in lines]


# Predicates that could describe the same two things.
_UP, _DOWN, _FRONT, _BEHIND, _INSIDE, _WEARS, _HOLDS, _OWNS, _PART = _FAMILIES = _groups(
    "on, above, over, atop, covering, riding, sitting on, standing on, laying on, lying on, "
    "walking on, parked on, growing on, mounted on, painted on, on back of, on top",
    "under, underneath, beneath, below, covered in, hanging from",
    "in front of, before",
    "behind, on back of, in back of",
    "in, inside, within, flying in, walking in, sitting in, standing in",
    "wearing, wears",
    "holding, holds, carrying, carries, using, eating",
    "has, with, contains, made of",
    "of, part of, belonging to",
)
# If one holds from a to b, the other may hold from b to a.
_CONVERSES = [(_UP, _DOWN), (_FRONT, _BEHIND), (_INSIDE | _PART, _OWNS), (_UP, _WEARS)]
_CONVERSES += [(_INSIDE, _HOLDS)]
_CONTRARIES = [(_UP - _BEHIND, "under"), (_DOWN, "above"), (_FRONT, "behind")]
_CONTRARIES += [
    (_BEHIND, "in front of"),
    (_WEARS, "holding"),
    (_HOLDS - {"carrying", "carries", "using"}, "wearing"),
]
# Only these may have their ends swapped: never "near", "and", or one that we do not know.
ONE_WAY = frozenset().union(*_FAMILIES) - {"with"}

# A thing has one word of each line, unless it is annotated with more.
ATTRIBUTES = [
    line.split()
    for line in (
        "white black red green blue yellow brown grey gray silver orange pink purple",
        "wooden metal plastic glass brick stone leather",
        "open closed",
        "empty full",
        "wet dry",
        "clean dirty",
        "standing sitting",
    )
]
_ALIKE_ATTRIBUTES = _groups(
    "grey, gray, silver, white, light, chrome",
    "grey, gray, silver, black, dark, metal, metallic, steel",
    "white, cream, beige, ivory",
    "brown, tan, beige, wood, wooden, bronze, dark",
    "yellow, gold, golden, blond, blonde, tan, cream",
    "red, maroon, burgundy, brick",
    "orange, peach, copper",
    "blue, navy, teal, turquoise, dark",
    "green, teal, olive",
    "purple, violet, lavender, maroon",
    "metal, metallic, steel, iron, chrome, aluminum, brass",
    "stone, granite, marble, concrete, brick, bricks",
    "closed, shut, locked",
    "full, filled",
    "open, opened",
    "sitting, seated",
)
MANY_COLOURS = {"colorful", "colourful", "multicolored", "colored", "striped", "plaid", "rainbow"}
BIG, SMALL = {"big", "large", "huge", "giant"}, {"small", "little", "tiny"}

VAGUE = {"object", "objects", "thing", "things", "item", "items", "scene", "area", "background"}
VAGUE |= {"photo", "image", "part", "this", "it", "they", "room", "view"}
_ALIKE_THINGS = _groups(
    "person, people, man, men, woman, women, guy, lady, boy, girl, child, children, kid, player, "
    "pedestrian, student, worker, crowd, he, she, baby, adult, couple, group, rider, skier, surfer",
    "vehicle, car, van, truck, suv, bus, taxi, cab, sedan, minivan, jeep, automobile, traffic",
    "bike, bicycle, motorcycle, motorbike, scooter, vehicle",
    "building, house, store, shop, tower, skyscraper, structure, facade, apartment, wall",
    "road, street, sidewalk, pavement, ground, floor, flooring, path, walkway, lane, curb, carpet, "
    "rug, tile, field, grass",
    "tree, plant, bush, shrub, leaf, leaves, foliage, flower, branch, grass, hedge",
    "table, desk, counter, countertop, furniture, surface, desktop",
    "chair, seat, sofa, couch, bench, stool, armchair, furniture",
    "cabinet, cupboard, drawer, shelf, bookshelf, bookcase, dresser, furniture",
    "computer, laptop, monitor, screen, pc, cpu, desktop, tv, television, display",
    "light, lamp, streetlight, lamppost, fixture, bulb, headlight, lantern",
    "pole, post, lamppost, pillar, column",
    "cup, mug, glass, wineglass, bottle, jar, vase, container, bowl, dish, plate, pot",
    "window, glass, pane",
    "shirt, top, jacket, coat, sweater, blouse, clothes, clothing, suit, dress, uniform, tshirt",
    "pants, jeans, trousers, shorts, slacks, clothes, clothing",
    "shoe, sneaker, boot, sandal, footwear, foot, feet",
    "bag, purse, backpack, handbag, luggage, suitcase, briefcase",
    "hat, cap, helmet",
    "picture, photograph, painting, poster, frame, art, artwork, sign",
    "paper, book, notebook, document, magazine, binder, folder",
    "phone, telephone, cellphone",
    "pillow, cushion",
    "curtain, drape, blind, shade",
    "utensil, silverware, fork, knife, spoon",
    "animal, dog, cat, horse, cow, sheep, bird, elephant, zebra, giraffe, bear",
    "food, meal, pizza, sandwich, bread, cake, fruit, vegetable, meat, salad",
    "water, sea, ocean, lake, river, wave",
)


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def _stem(word: str) -> str:
    return re.sub(r"(?<=..)(ies|ves|es|fe|s|e|y|f)$", "", re.sub("ss(es)?$", "", word))


_STEMS = [frozenset(map(_stem, group)) for group in _ALIKE_THINGS]


@cache
def kinds(name: str) -> frozenset[str | int]:
    """Two names, or synsets, may mean one thing if their kinds meet."""
    found = words(name.partition(".")[0])
    stems = {_stem(word) for word in found if word not in ("a", "an", "the", "of")}
    groups = (n for n, group in enumerate(_STEMS) if stems & group)
    return frozenset([*stems, *groups])


@cache
def alike_attributes(word: str) -> frozenset[str]:
    return frozenset([word]).union(*(group for group in _ALIKE_ATTRIBUTES if word in group))


@cache
def alike_predicates(predicate: str) -> frozenset[str]:
    return frozenset([predicate]).union(*(family for family in _FAMILIES if predicate in family))


@cache
def converses(predicate: str) -> frozenset[str]:
    both_ways = [*_CONVERSES, *(pair[::-1] for pair in _CONVERSES)]
    return frozenset().union(*(other for family, other in both_ways if predicate in family))


def contraries(predicate: str) -> list[str]:
    return [other for family, other in _CONTRARIES if predicate in family]
