"""All that a photo's annotations say, so that no near miss is something that they support."""

from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from pipeline.sources.visual_genome.boxes import Box, area, overlap
from pipeline.sources.visual_genome.hard_negatives import vocabulary

SAME_THING = 0.5  # of two boxes' union. Annotators often box one thing twice


class SceneObject(Struct, frozen=True, array_like=True, dict=True):
    box: Box
    name: str
    senses: tuple[str, ...] = ()  # its other names and its synsets
    attributes: tuple[str, ...] = ()

    @cached_property
    def kinds(self) -> frozenset[str | int]:
        return frozenset().union(*map(vocabulary.kinds, (self.name, *self.senses)))

    def resembles(self, other: "SceneObject") -> bool:
        return not self.kinds.isdisjoint(other.kinds)

    def is_twin(self, other: "SceneObject") -> bool:
        shared = area(overlap(self.box, other.box))
        return shared >= SAME_THING * (area(self.box) + area(other.box) - shared)


class SceneGraph(Struct, array_like=True):
    things: list[SceneObject]
    facts: list[tuple[int, str, int]]  # positions in `things`, and any predicate

    def alike(self, thing: SceneObject, within: Box) -> list[SceneObject]:
        """All that its name could mean in a region, itself included."""
        return [t for t in self.things if t.resembles(thing) and area(overlap(t.box, within))]

    def kinds_within(self, region: Box) -> frozenset[str | int]:
        return frozenset().union(*(t.kinds for t in self.things if area(overlap(t.box, region))))

    def is_alone(self, thing: SceneObject, within: Box) -> bool:
        return all(map(thing.is_twin, self.alike(thing, within)))

    def attributes(self, thing: SceneObject) -> set[str]:
        """As annotated on any of its boxes."""
        twins = (t for t in self.things if t.name == thing.name and t.is_twin(thing))
        return {attribute for twin in twins for attribute in twin.attributes}

    def may_be(self, thing: SceneObject, within: Box) -> frozenset[str]:
        """Every attribute that may be true of something by that name in a region."""
        said = _words(self.alike(thing, within))
        if said & vocabulary.MANY_COLOURS:
            said.update(vocabulary.ATTRIBUTES[0])
        return frozenset().union(*map(vocabulary.alike_attributes, said))

    def supports(self, head: SceneObject, predicate: str, tail: SceneObject) -> bool:
        """Whether the photo has a fact that says as much, of any things by those names."""
        forwards, backwards = (
            vocabulary.alike_predicates(predicate),
            vocabulary.converses(predicate),
        )
        for first, said, second in self.facts:
            a, b = self.things[first], self.things[second]
            if (said in forwards and a.resembles(head) and b.resembles(tail)) or (
                said in backwards and a.resembles(tail) and b.resembles(head)
            ):
                return True
        return False


def _words(things: Iterable[SceneObject]) -> set[str]:
    return {w for t in things for text in (t.name, *t.attributes) for w in vocabulary.words(text)}
