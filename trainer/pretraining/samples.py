"""Draws what the model sees of a stored record: modalities, candidates and direction."""

from functools import partial
from typing import NamedTuple

from PIL import Image

from schemas.io.images import Pixels, decode_stored, fit
from schemas.records import Edge, Entity, Phrase, Record, Region, Subgraph, Triplet, text_entity
from schemas.relations import CAPTION_OF, IMAGE_OF, reversed_phrase
from schemas.runtime.hashing import stable_hash
from trainer.model.queries import LazyImage, Part
from trainer.model.tokenizer import seen_tokens


class SampledEntity(NamedTuple):
    id: str
    part: Part
    degree: int = 1
    digest: int | None = None  # of its image's pixels, where the shards have it

    @property
    def identity(self) -> tuple[int, int, int, int]:
        """What `losses.Ends` compares. Texts are known by their tokens, images by their pixels."""
        is_text = isinstance(self.part, str)
        content = (
            seen_tokens(self.part) if isinstance(self.part, str) else (self.digest or self.id,)
        )
        return (
            stable_hash(self.id) - 2**63,
            stable_hash(*content) - 2**63,
            int(not is_text),
            self.degree,
        )


class TripletSample(NamedTuple):
    head: SampledEntity
    relation: str
    tail: SampledEntity
    distilled: bool = False  # whether the teacher sees its two ends
    is_pair: bool = False
    phrase: Phrase | None = None  # that is its tail, if its head is a region


class SubgraphSample(NamedTuple):
    number: int  # tells it from the other subgraphs of the global batch
    nodes: list[SampledEntity]
    edges: tuple[Edge, ...]


def draw_triplet(record: Record, draw: int, reverse: bool = False) -> TripletSample:
    """A pair draws its direction. With `reverse`, so does a graph's triplet."""
    if isinstance(record.value, Region):
        return _draw_phrase(_draw_entities(record, draw)[0], record.value.phrases, draw)
    assert isinstance(record.value, Triplet)
    (head, tail), relation = _draw_entities(record, draw), record.value.relation
    is_pair = record.kind == "pairs"
    if draw % 2 and (is_pair or reverse):
        head, relation, tail = tail, CAPTION_OF if is_pair else reversed_phrase(relation), head
    return TripletSample(head, relation, tail, distilled=is_pair, is_pair=is_pair)


def _draw_phrase(crop: SampledEntity, phrases: tuple[Phrase, ...], draw: int) -> TripletSample:
    """The skill first, evenly, so that one with many phrases does not crowd out the others."""
    skills = sorted({phrase.skill for phrase in phrases})
    candidate, skill = divmod(draw, len(skills))
    fitting = [phrase for phrase in phrases if phrase.skill == skills[skill]]
    phrase = fitting[candidate % len(fitting)]
    return TripletSample(
        crop, IMAGE_OF, SampledEntity(text_entity(phrase.text).id, phrase.text), phrase=phrase
    )


def draw_subgraph(record: Record, draw: int, number: int) -> SubgraphSample:
    assert isinstance(record.value, Subgraph)
    return SubgraphSample(number, _draw_entities(record, draw), record.value.edges)


def _draw_entities(record: Record, draw: int) -> list[SampledEntity]:
    entities = enumerate(record.value.entities)
    return [_draw_entity(entity, record, stable_hash(draw, place)) for place, entity in entities]


def _draw_entity(entity: Entity, record: Record, draw: int) -> SampledEntity:
    """The modality first, evenly: one image must not be outvoted by ten glosses."""
    candidate, wants_text = divmod(draw, 2)
    if entity.texts and (wants_text or not entity.images):
        return SampledEntity(entity.id, entity.texts[candidate % len(entity.texts)], entity.degree)
    jpeg = record.members[entity.images[candidate % len(entity.images)]]
    image = LazyImage(entity.id, partial(load_stored, jpeg))
    return SampledEntity(entity.id, image, entity.degree, entity.image_digest or None)


def load_stored(jpeg: bytes, size: int) -> Pixels:
    pixels = decode_stored(jpeg)
    return pixels if len(pixels) == size else fit(Image.fromarray(pixels), size)
