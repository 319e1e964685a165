"""Word lists that say which words mean much the same, and which exclude each other.

Wrongly taking two words as similar only costs a phrase, while missing a synonym makes a hard
negative that is true. So the groups are generous.
"""

import re
from functools import cache


def _groups(*lines: str) -> list[frozenset[str]]:
    return [frozenset(line.split(", ")) for line in lines]


# The predicates on one line could all describe the same two objects.
_UP, _DOWN, _FRONT, _BEHIND, _INSIDE, _WEARS, _HOLDS, _OWNS, _PART = _PREDICATE_GROUPS = _groups(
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
# If one group holds from a to b, the other may hold from b to a.
_CONVERSES = [
    (_UP, _DOWN),
    (_FRONT, _BEHIND),
    (_INSIDE | _PART, _OWNS),
    (_UP, _WEARS),
    (_INSIDE, _HOLDS),
]
# If a predicate of the group holds from a to b, this predicate does not.
_CONTRARIES = {
    _UP - _BEHIND: "under",
    _DOWN: "above",
    _FRONT: "behind",
    _BEHIND: "in front of",
    _WEARS: "holding",
    _HOLDS - {"carrying", "carries", "using"}: "wearing",
}
# Only these become false when their ends are swapped: not "near", "and" or any unknown predicate.
ASYMMETRIC_PREDICATES = frozenset().union(*_PREDICATE_GROUPS) - {"with"}

# An object has only one attribute of each group, unless it is annotated with more.
ATTRIBUTE_GROUPS = [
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
COLOURS = ATTRIBUTE_GROUPS[0]
_SIMILAR_ATTRIBUTES = _groups(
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
MULTICOLOURED = {"colorful", "colourful", "multicolored", "colored", "striped", "plaid", "rainbow"}
BIG, SMALL = {"big", "large", "huge", "giant"}, {"small", "little", "tiny"}

# Names that say too little about an object to be used in a phrase.
(VAGUE_NAMES,) = _groups(
    "object, objects, thing, things, item, items, scene, area, background, photo, image, part, "
    "this, it, they, room, view"
)
_SIMILAR_NAMES = _groups(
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
    """Cuts off enough of a noun's ending to make singular and plural equal, as in "shelves"."""
    return re.sub(r"(?<=..)(ies|ves|es|fe|s|e|y|f)$", "", re.sub("ss(es)?$", "", word))


_SIMILAR_STEMS = [frozenset(map(_stem, group)) for group in _SIMILAR_NAMES]


@cache
def concepts(name: str) -> frozenset[str | int]:
    """Returns the word stems of a name or a synset, and the numbers of the groups that have them.

    Two names may refer to the same object if they share a concept.
    """
    lemma = name.partition(".")[0]  # a synset looks like dog.n.01
    stems = {_stem(word) for word in words(lemma) if word not in ("a", "an", "the", "of")}
    groups = (number for number, group in enumerate(_SIMILAR_STEMS) if stems & group)
    return frozenset([*stems, *groups])


@cache
def similar_attributes(word: str) -> frozenset[str]:
    """Returns the word, and every attribute that could describe the same look."""
    return frozenset([word]).union(*(group for group in _SIMILAR_ATTRIBUTES if word in group))


@cache
def similar_predicates(word: str) -> frozenset[str]:
    """Returns the predicate, and every other that could describe the same two objects."""
    return frozenset([word]).union(*(group for group in _PREDICATE_GROUPS if word in group))


@cache
def converses(predicate: str) -> frozenset[str]:
    """Returns the predicates that may say the same with the ends swapped: "under" for "on"."""
    both_ways = [*_CONVERSES, *((b, a) for a, b in _CONVERSES)]
    return frozenset().union(*(converse for group, converse in both_ways if predicate in group))


def contraries(predicate: str) -> list[str]:
    """Returns the predicates that are false of two objects if this one is true of them."""
    return [contrary for group, contrary in _CONTRARIES.items() if predicate in group]
