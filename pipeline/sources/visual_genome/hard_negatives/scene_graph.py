"""A photo's objects and facts, with the queries that tell whether a phrase could be true of it."""

from functools import cached_property

from msgspec import Struct

from pipeline.captions import vocabulary
from pipeline.sources.visual_genome.boxes import Box

DUPLICATE_BOX_IOU = 0.5  # annotators often draw two boxes around one object


class SceneObject(Struct, frozen=True, array_like=True, dict=True):
    """An annotated object.

    Random draws hash the fields in this order, so reordering them would change the shards.
    """

    box: Box
    name: str
    synonyms: tuple[str, ...] = ()  # its other names and its WordNet synsets
    attributes: tuple[str, ...] = ()

    @cached_property
    def concepts(self) -> frozenset[str | int]:
        return frozenset().union(*map(vocabulary.concepts, (self.name, *self.synonyms)))

    def resembles(self, other: "SceneObject") -> bool:
        """Returns whether one name could refer to either object, as with "man" and "person"."""
        return not self.concepts.isdisjoint(other.concepts)

    def has_duplicate_box(self, other: "SceneObject") -> bool:
        shared = self.box.intersection(other.box).area
        return shared >= DUPLICATE_BOX_IOU * (self.box.area + other.box.area - shared)


class SceneGraph(Struct, array_like=True):
    """All that a photo's annotations say. No hard negative may be something that they support."""

    objects: list[SceneObject]
    facts: list[tuple[int, str, int]]  # head, any predicate, tail; the ends index `objects`

    def referents(self, obj: SceneObject, region: Box) -> list[SceneObject]:
        """Returns the objects in a region that the name of `obj` could mean, itself included."""
        return [
            other
            for other in self.objects
            if other.resembles(obj) and other.box.intersection(region).area
        ]

    def concepts_in(self, region: Box) -> frozenset[str | int]:
        """Returns the concepts of all objects that reach into a region."""
        return frozenset().union(
            *(obj.concepts for obj in self.objects if obj.box.intersection(region).area)
        )

    def is_unambiguous(self, obj: SceneObject, region: Box) -> bool:
        """Returns whether the object's name can mean nothing else in a region."""
        return all(map(obj.has_duplicate_box, self.referents(obj, region)))

    def annotated_attributes(self, obj: SceneObject) -> set[str]:
        """Returns the attributes of the object and of its duplicate boxes."""
        return {
            attribute
            for other in self.objects
            if other.name == obj.name and other.has_duplicate_box(obj)
            for attribute in other.attributes
        }

    def possible_attributes(self, obj: SceneObject, region: Box) -> frozenset[str]:
        """Returns every attribute that may be true of any of the object's `referents`."""
        words = {
            word
            for referent in self.referents(obj, region)
            for text in (referent.name, *referent.attributes)
            for word in vocabulary.words(text)
        }
        if words & vocabulary.MULTICOLOURED:
            words.update(vocabulary.COLOURS)
        return frozenset().union(*map(vocabulary.similar_attributes, words))

    def predicates_between(self, head: SceneObject, tail: SceneObject) -> list[str]:
        return [
            predicate
            for a, predicate, b in self.facts
            if self.objects[a] == head and self.objects[b] == tail
        ]

    def supports(self, head: SceneObject, predicate: str, tail: SceneObject) -> bool:
        """Returns whether a fact says the same in any words, of any objects by these names."""
        similar = vocabulary.similar_predicates(predicate)
        converses = vocabulary.converses(predicate)
        return any(
            self.objects[a].resembles(head) and self.objects[b].resembles(tail)
            for a, annotated, b in self.facts
            if annotated in similar
        ) or any(
            self.objects[a].resembles(tail) and self.objects[b].resembles(head)
            for a, annotated, b in self.facts
            if annotated in converses
        )
