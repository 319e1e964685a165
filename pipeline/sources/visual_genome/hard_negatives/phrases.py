"""Chooses a photo's regions, and words what each shows.

A region is a square, so the stored crop is all of it, and it is what each phrase is judged on.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise, starmap

from pipeline.config import Settings
from pipeline.sources.visual_genome.boxes import Box, area, overlap, sides, square_around
from pipeline.sources.visual_genome.hard_negatives import vocabulary
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from schemas.records import Phrase
from schemas.runtime.hashing import stable_hash

MARGIN = 0.1
LEAST_SHOWN = 2 / 3  # of a thing's box
LEAST_SIDE = 1 / 14  # of the region's: one patch of ViT-B/16
BIGGER = 2.5  # times the area
HARD_NEGATIVES = 3
MAX_TRIES = 128  # regions of each kind. A try looks at all of the photo's objects

Worded = tuple[Box, list[Phrase]]


class PhraseGenerator:
    def __init__(
        self, graph: SceneGraph, size: tuple[int, int], settings: Settings, photo: int
    ) -> None:
        self._graph, self._size, self._settings = graph, size, settings
        self._salt = settings.seed, photo
        self._named = [thing for thing in graph.things if thing.name not in vocabulary.VAGUE]

    def regions(self) -> dict[Box, tuple[Phrase, ...]]:
        found: dict[Box, tuple[Phrase, ...]] = {}

        def take(regions: Iterable[Worded], most: int) -> None:
            worded = (region for region in islice(regions, MAX_TRIES) if region[1])
            for box, phrases in islice(worded, most):
                found[box] = tuple(dict.fromkeys([*found.get(box, ()), *phrases]))

        things, named = self._graph.things, sorted(self._named, key=self._draw)
        related = {(things[head], things[tail]) for head, _, tail in self._graph.facts}
        take(
            starmap(self._couple, sorted(related, key=self._draw)),
            self._settings.triplets_per_image,
        )
        take(map(self._single, named), max(len(found) // 2, 1))
        if not any(map(_has_position, found.values())):  # related things mostly overlap
            strangers = starmap(self._couple, pairwise(named[: MAX_TRIES + 1]))
            take((region for region in strangers if _has_position(region[1])), 1)
        return found

    def _draw(self, *what: object) -> int:
        return stable_hash(*self._salt, *what)

    def _shows(self, region: Box, thing: SceneObject) -> bool:
        shown = overlap(thing.box, region)
        least = max(self._settings.min_box_side, LEAST_SIDE * sides(region)[0])
        return min(sides(shown)) >= least and area(shown) >= LEAST_SHOWN * area(thing.box)

    def _single(self, thing: SceneObject) -> Worded:
        region = square_around([thing.box], self._size, MARGIN)
        if not self._shows(region, thing):
            return region, []
        return region, [*self._attributes(thing, None, region), *self._negations(thing, region)]

    def _couple(self, head: SceneObject, tail: SceneObject) -> Worded:
        """A name must point to one thing, or a near miss could be true of the other."""
        region = square_around([head.box, tail.box], self._size, MARGIN)
        if head.resembles(tail) or not all(
            thing.name not in vocabulary.VAGUE
            and self._shows(region, thing)
            and self._graph.is_alone(thing, region)
            for thing in (head, tail)
        ):
            return region, []
        phrases = list(self._relations(head, tail))
        for a, b in ((head, tail), (tail, head)):
            phrases += self._attributes(a, b, region)
            phrases += [*self._positions(a, b, region), *self._sizes(a, b, region)]
        return region, phrases

    def _relations(self, head: SceneObject, tail: SceneObject) -> Iterator[Phrase]:
        graph = self._graph
        for first, predicate, second in graph.facts:
            if (graph.things[first], graph.things[second]) != (head, tail):
                continue
            misses = [(head, other, tail) for other in vocabulary.contraries(predicate)]
            misses += [(tail, predicate, head)] * (predicate in vocabulary.ONE_WAY)
            texts = [f"{a.name} {p} {b.name}" for a, p, b in misses if not graph.supports(a, p, b)]
            if texts:
                yield Phrase("relation", f"{head.name} {predicate} {tail.name}", tuple(texts))

    def _attributes(
        self, thing: SceneObject, other: SceneObject | None, region: Box
    ) -> Iterator[Phrase]:
        """The hardest misses trade an attribute with the other thing, so they come first."""
        graph, own = self._graph, self._graph.attributes(thing)
        possible, others = graph.may_be(thing, region), graph.attributes(other) if other else set()
        for group in vocabulary.ATTRIBUTES:
            if set(group) & set(vocabulary.words(thing.name)):
                continue
            false = [word for word in group if word not in possible]
            false.sort(key=lambda word: (word not in others, self._draw(thing.box, word)))
            for word in (word for word in group if word in own and false):
                misses = [f"{miss} {thing.name}" for miss in false]
                # A thing with no colour on record may well have this one.
                if other and others & set(group) and word not in graph.may_be(other, region):
                    misses.insert(0, f"{word} {other.name}")
                texts = tuple(f"a photo of {miss}" for miss in misses[:HARD_NEGATIVES])
                yield Phrase("attribute", f"a photo of {word} {thing.name}", texts)

    def _positions(self, left: SceneObject, right: SceneObject, region: Box) -> Iterator[Phrase]:
        a, b = overlap(left.box, region), overlap(right.box, region)
        if a[2] <= b[0] and a[0] + a[2] < region[0] + region[2] < b[0] + b[2]:
            yield from _opposed("position", "{} on the left", left, "{} on the right", right)

    def _sizes(self, small: SceneObject, big: SceneObject, region: Box) -> Iterator[Phrase]:
        a, b = overlap(small.box, region), overlap(big.box, region)
        disputed = vocabulary.BIG & self._graph.may_be(small, region) or (
            vocabulary.SMALL & self._graph.may_be(big, region)
        )
        is_within = all(x < y for x, y in zip(sides(a), sides(b), strict=True))
        if is_within and area(b) >= BIGGER * area(a) and not disputed:
            yield from _opposed("size", "small {}", small, "big {}", big)

    def _negations(self, thing: SceneObject, region: Box) -> Iterator[Phrase]:
        """What is absent is something else of the photo, of which the region shows no trace."""
        present_kinds = self._graph.kinds_within(region)
        absent = (t for t in self._named if t.kinds.isdisjoint(present_kinds))
        if other := min(absent, key=lambda t: self._draw(thing.box, t.box, t.name), default=None):
            present, missing = f"a photo of {thing.name}", f"a photo of {other.name}"
            yield Phrase("negation", present, (f"not {present}", missing))
            yield Phrase("negation", f"not {missing}", (f"not {present}", missing), negated=True)


def _has_position(phrases: Iterable[Phrase]) -> bool:
    return any(phrase.skill == "position" for phrase in phrases)


def _opposed(
    skill: str, first: str, a: SceneObject, second: str, b: SceneObject
) -> Iterator[Phrase]:
    """Now and then one half alone, or a model could go by the order and ignore the words."""
    true, false = ([first.format(x.name), second.format(y.name)] for x, y in ((a, b), (b, a)))
    yield Phrase(skill, " and ".join(true), (" and ".join(false),))
    if (half := stable_hash(a.box, b.box) % 8) < 2:
        yield Phrase(skill, true[half], tuple(false))
