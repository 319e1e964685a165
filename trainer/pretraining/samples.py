"""Draws what the model sees of a stored record: an image or a text for each entity, and so on.

Every choice comes from `draw`, a hash of the seed and of the record's position in the stream.
"""

from functools import partial
from typing import NamedTuple

from schemas.io.images import load_stored
from schemas.records import Edge, Entity, Phrase, Record, Region, Subgraph, Triplet, text_entity
from schemas.relations import CAPTION_OF, IMAGE_OF, reversed_phrase
from schemas.runtime.hashing import stable_hash
from trainer.model.queries import LazyImage, Part


class SampledEntity(NamedTuple):
    """An entity with the one image or text that was drawn for it."""

    id: str
    part: Part
    degree: int = 1  # how many training triplets have it as their head or tail
    digest: int | None = None  # of its image's pixels, if the shards have one

    @property
    def is_text(self) -> bool:
        return isinstance(self.part, str)


class TripletSample(NamedTuple):
    """A graph's triplet, an image-text pair, or an image region with a phrase."""

    head: SampledEntity
    relation: str
    tail: SampledEntity
    distilled: bool = False  # whether KD applies to its head and tail
    is_pair: bool = False
    phrase: Phrase | None = None  # if the head is a region: the tail, with its hard negatives


class SubgraphSample(NamedTuple):
    number: int  # differs between the subgraphs of a global batch
    nodes: list[SampledEntity]
    edges: tuple[Edge, ...]


def draw_triplet(record: Record, draw: int, reverse: bool = False) -> TripletSample:
    """Returns a sample of a triplet, a pair or a region.

    Half of the draws turn a pair around. With `reverse`, they turn a graph's triplet around too.
    """
    if isinstance(record.value, Region):
        return _draw_phrase(_draw_entities(record, draw)[0], record.value.phrases, draw)
    assert isinstance(record.value, Triplet)
    head, tail = _draw_entities(record, draw)
    relation = record.value.relation
    is_pair = record.kind == "pairs"
    if draw % 2 and (is_pair or reverse):
        head, tail = tail, head
        relation = CAPTION_OF if is_pair else reversed_phrase(relation)
    return TripletSample(head, relation, tail, distilled=is_pair, is_pair=is_pair)


def _draw_phrase(region: SampledEntity, phrases: tuple[Phrase, ...], draw: int) -> TripletSample:
    """Draws a skill evenly and then one of its phrases, so that no skill crowds out the others."""
    skills = sorted({phrase.skill for phrase in phrases})
    phrase_draw, skill_index = divmod(draw, len(skills))
    of_skill = [phrase for phrase in phrases if phrase.skill == skills[skill_index]]
    phrase = of_skill[phrase_draw % len(of_skill)]
    tail = SampledEntity(text_entity(phrase.text).id, phrase.text)
    return TripletSample(region, IMAGE_OF, tail, phrase=phrase)


def draw_subgraph(record: Record, draw: int, number: int) -> SubgraphSample:
    assert isinstance(record.value, Subgraph)
    return SubgraphSample(number, _draw_entities(record, draw), record.value.edges)


def _draw_entities(record: Record, draw: int) -> list[SampledEntity]:
    return [
        _draw_entity(entity, record, stable_hash(draw, index))
        for index, entity in enumerate(record.value.entities)
    ]


def _draw_entity(entity: Entity, record: Record, draw: int) -> SampledEntity:
    """Draws a modality evenly and then an item, so that ten texts do not crowd out one image."""
    item_draw, wants_text = divmod(draw, 2)
    if entity.texts and (wants_text or not entity.images):
        return SampledEntity(entity.id, entity.texts[item_draw % len(entity.texts)], entity.degree)
    jpeg = record.members[entity.images[item_draw % len(entity.images)]]
    image = LazyImage(entity.id, partial(load_stored, jpeg))
    return SampledEntity(entity.id, image, entity.degree, entity.image_digest or None)
