"""Chooses regions of a photo, and writes true phrases and hard negatives for each.

A region is a square, so the stored crop shows all of it. Each phrase is judged on its region, not
on the whole photo. docs/data.md has an example of each skill.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise, starmap

from pipeline.captions import vocabulary
from pipeline.config import Settings
from pipeline.sources.visual_genome.boxes import Box, square_around
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from schemas.records import Phrase
from schemas.runtime.hashing import stable_hash

REGION_MARGIN = 0.1
MIN_VISIBLE_SHARE = 2 / 3  # of an object's box must lie in the region
MIN_SIDE_SHARE = 1 / 14  # of the region's side, for an object's sides: one patch of ViT-B/16
MIN_AREA_RATIO = 2.5  # between a "big" object and a "small" one
MAX_ATTRIBUTE_NEGATIVES = 3
MAX_TRIES = 128  # regions in each search, since a try looks at all of the photo's objects

Candidate = tuple[Box, list[Phrase]]  # a region and its phrases, of which it may have none


class PhraseGenerator:
    """Makes the regions and phrases of one photo, whose whole area is `frame`."""

    def __init__(self, graph: SceneGraph, frame: Box, settings: Settings, photo_id: int) -> None:
        self._graph = graph
        self._frame = frame
        self._settings = settings
        self._photo_id = photo_id
        self._named = [obj for obj in graph.objects if obj.name not in vocabulary.VAGUE_NAMES]

    def regions(self) -> dict[Box, tuple[Phrase, ...]]:
        """Returns the phrases of each chosen region.

        It takes up to --triplets-per-image regions around two related objects, and half as many
        around single objects. Related objects mostly overlap, so if no region has a left and a
        right, it takes one more around any two objects.
        """
        chosen: dict[Box, tuple[Phrase, ...]] = {}

        def take(candidates: Iterable[Candidate], count: int) -> None:
            usable = ((box, phrases) for box, phrases in islice(candidates, MAX_TRIES) if phrases)
            for box, phrases in islice(usable, count):
                chosen[box] = tuple(dict.fromkeys([*chosen.get(box, ()), *phrases]))

        related = {
            (self._graph.objects[head], self._graph.objects[tail])
            for head, _, tail in self._graph.facts
        }
        take(
            starmap(self._around_pair, sorted(related, key=self._random_key)),
            self._settings.triplets_per_image,
        )
        shuffled = sorted(self._named, key=self._random_key)
        take(map(self._around_object, shuffled), max(len(chosen) // 2, 1))
        if not any(map(_has_position, chosen.values())):
            any_pairs = starmap(self._around_pair, pairwise(shuffled[: MAX_TRIES + 1]))
            take(((box, phrases) for box, phrases in any_pairs if _has_position(phrases)), 1)
        return chosen

    def _random_key(self, *values: object) -> int:
        """Returns a sort key that shuffles, and depends only on the seed, photo and values."""
        return stable_hash(self._settings.seed, self._photo_id, *values)

    def _is_visible(self, obj: SceneObject, region: Box) -> bool:
        """Returns whether the region shows most of the object, and large enough to recognise."""
        visible = obj.box.intersection(region)
        min_side = max(self._settings.min_box_side, MIN_SIDE_SHARE * region.width)
        return (
            min(visible.width, visible.height) >= min_side
            and visible.area >= MIN_VISIBLE_SHARE * obj.box.area
        )

    def _around_object(self, obj: SceneObject) -> Candidate:
        """Returns the region around one object, with phrases of attribute and negation."""
        region = square_around(obj.box, obj.box, self._frame, REGION_MARGIN)
        if not self._is_visible(obj, region):
            return region, []
        return region, [*self._attributes(obj, None, region), *self._negations(obj, region)]

    def _around_pair(self, head: SceneObject, tail: SceneObject) -> Candidate:
        """Returns the region around an object pair, with phrases of every skill but negation.

        Each name must point to one object, or a hard negative could be true of another.
        """
        region = square_around(head.box, tail.box, self._frame, REGION_MARGIN)
        if head.resembles(tail) or not all(
            obj.name not in vocabulary.VAGUE_NAMES
            and self._is_visible(obj, region)
            and self._graph.is_unambiguous(obj, region)
            for obj in (head, tail)
        ):
            return region, []
        phrases = list(self._relations(head, tail))
        for a, b in ((head, tail), (tail, head)):
            phrases += [
                *self._attributes(a, b, region),
                *self._positions(a, b, region),
                *self._sizes(a, b, region),
            ]
        return region, phrases

    def _relations(self, head: SceneObject, tail: SceneObject) -> Iterator[Phrase]:
        """Yields "lamp on floor", against "lamp under floor" and "floor on lamp"."""
        for predicate in self._graph.predicates_between(head, tail):
            altered = [(head, contrary, tail) for contrary in vocabulary.contraries(predicate)]
            if predicate in vocabulary.ASYMMETRIC_PREDICATES:
                altered.append((tail, predicate, head))
            if negatives := tuple(
                f"{a.name} {claim} {b.name}"
                for a, claim, b in altered
                if not self._graph.supports(a, claim, b)
            ):
                yield Phrase("relation", f"{head.name} {predicate} {tail.name}", negatives)

    def _attributes(
        self, obj: SceneObject, other: SceneObject | None, region: Box
    ) -> Iterator[Phrase]:
        """Yields "black keyboard", against "white keyboard" and "black desk".

        The hardest negatives trade an attribute with the other object, so they come first.
        """
        annotated = self._graph.annotated_attributes(obj)
        possible = self._graph.possible_attributes(obj, region)
        of_other = self._graph.annotated_attributes(other) if other else set()
        for group in vocabulary.ATTRIBUTE_GROUPS:
            true = [word for word in group if word in annotated]
            false = [word for word in group if word not in possible]
            # A name such as "glass" or "red car" already says which word of the group holds.
            if not (true and false) or set(group) & set(vocabulary.words(obj.name)):
                continue
            false.sort(key=lambda word: (word not in of_other, self._random_key(obj.box, word)))
            for word in true:
                negatives = [f"a photo of {wrong} {obj.name}" for wrong in false]
                if (
                    other
                    and of_other & set(group)  # with no colour on record, it may well have this one
                    and word not in self._graph.possible_attributes(other, region)
                ):
                    negatives.insert(0, f"a photo of {word} {other.name}")
                yield Phrase(
                    "attribute",
                    f"a photo of {word} {obj.name}",
                    tuple(negatives[:MAX_ATTRIBUTE_NEGATIVES]),
                )

    def _positions(self, left: SceneObject, right: SceneObject, region: Box) -> Iterator[Phrase]:
        """Yields phrases if the boxes are apart, with their centres on two sides of the middle."""
        a, b = left.box.intersection(region), right.box.intersection(region)
        if a.right <= b.left and a.left + a.right < region.left + region.right < b.left + b.right:
            yield from _contrast("position", "{} on the left", left, "{} on the right", right)

    def _sizes(self, small: SceneObject, big: SceneObject, region: Box) -> Iterator[Phrase]:
        """Yields phrases if `big` is wider, taller and much larger, and no attribute disagrees."""
        a, b = small.box.intersection(region), big.box.intersection(region)
        if (
            a.width < b.width
            and a.height < b.height
            and b.area >= MIN_AREA_RATIO * a.area
            and vocabulary.BIG.isdisjoint(self._graph.possible_attributes(small, region))
            and vocabulary.SMALL.isdisjoint(self._graph.possible_attributes(big, region))
        ):
            yield from _contrast("size", "small {}", small, "big {}", big)

    def _negations(self, obj: SceneObject, region: Box) -> Iterator[Phrase]:
        """Yields "a photo of cup" and "not a photo of shirt", against their opposites.

        The absent object is elsewhere in the photo, and nothing like it reaches into the region.
        """
        present = self._graph.concepts_in(region)
        absent = min(
            (other for other in self._named if other.concepts.isdisjoint(present)),
            key=lambda other: self._random_key(obj.box, other.box, other.name),
            default=None,
        )
        if absent:
            negatives = f"not a photo of {obj.name}", f"a photo of {absent.name}"
            yield Phrase("negation", f"a photo of {obj.name}", negatives)
            yield Phrase("negation", f"not a photo of {absent.name}", negatives, negated=True)


def _has_position(phrases: Iterable[Phrase]) -> bool:
    return any(phrase.skill == "position" for phrase in phrases)


def _contrast(
    skill: str, a_template: str, a: SceneObject, b_template: str, b: SceneObject
) -> Iterator[Phrase]:
    """Yields "small mouse and big desk", against the same phrase with the names swapped.

    One pair in four also gets one half alone, such as "big desk". Otherwise a model could go by the
    order of the names and ignore the other words.
    """
    true = a_template.format(a.name), b_template.format(b.name)
    false = a_template.format(b.name), b_template.format(a.name)
    yield Phrase(skill, " and ".join(true), (" and ".join(false),))
    if (half := stable_hash(a.box, b.box) % 8) < len(true):
        yield Phrase(skill, true[half], false)
