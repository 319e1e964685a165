"""Draws what the model sees of a stored record: modalities, candidates and direction."""

from functools import partial
from typing import NamedTuple

from PIL import Image

from schemas.hashing import stable_hash
from schemas.pictures import Pixels, decode_stored, fit
from schemas.records import Edge, Entity, Record, Subgraph, Triplet
from schemas.relations import CAPTION_OF
from trainer.model.queries import Part, Picture


class Drawn(NamedTuple):
    id: str
    part: Part

    @property
    def identity(self) -> tuple[int, int, int]:
        """What `losses.Ends` compares. CLIP's tokenizer ignores case, so equal texts do too."""
        is_text = isinstance(self.part, str)
        content = ("text", self.part.lower()) if isinstance(self.part, str) else ("image", self.id)
        return stable_hash(self.id) - 2**63, stable_hash(*content) - 2**63, int(not is_text)


class Sample(NamedTuple):
    head: Drawn
    relation: str
    tail: Drawn
    distilled: bool = False  # whether the teacher sees its two ends


class GraphSample(NamedTuple):
    number: int  # tells it from the other subgraphs of the global batch
    nodes: list[Drawn]
    edges: tuple[Edge, ...]


def draw_triplet(record: Record, draw: int) -> Sample:
    assert isinstance(record.value, Triplet)
    head, tail = _draw_entities(record, draw)
    if record.kind == "pairs" and draw % 2:
        return Sample(tail, CAPTION_OF, head)
    return Sample(head, record.value.relation, tail)


def draw_subgraph(record: Record, draw: int, number: int) -> GraphSample:
    assert isinstance(record.value, Subgraph)
    return GraphSample(number, _draw_entities(record, draw), record.value.edges)


def _draw_entities(record: Record, draw: int) -> list[Drawn]:
    entities = enumerate(record.value.entities)
    return [_draw_entity(entity, record, stable_hash(draw, place)) for place, entity in entities]


def _draw_entity(entity: Entity, record: Record, draw: int) -> Drawn:
    """The modality first, evenly: one picture must not be outvoted by ten glosses."""
    candidate, wants_text = divmod(draw, 2)
    if entity.texts and (wants_text or not entity.images):
        return Drawn(entity.id, entity.texts[candidate % len(entity.texts)])
    jpeg = record.members[entity.images[candidate % len(entity.images)]]
    return Drawn(entity.id, Picture(entity.id, partial(_load, jpeg)))


def _load(jpeg: bytes, size: int) -> Pixels:
    pixels = decode_stored(jpeg)
    return pixels if len(pixels) == size else fit(Image.fromarray(pixels), size)
