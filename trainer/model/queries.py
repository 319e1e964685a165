"""Queries: what the model is asked about.

A knowledge graph is made of triplets (head, relation, tail), such as ("dog", "is a", "animal").
The head and the tail are entities, each an image or a text, and the relation is a phrase. A query
is a triplet in which any element may be absent, written "-". The model has two outputs for it:

Y(h,r,t) is the query's embedding, a unit vector in CLIP's embedding space.
    Y(I,-,-) of an image and Y(-,-,T) of a text take the place of CLIP's embeddings.
    Y(h,r,-) predicts the missing tail: it is trained to be near Y(-,-,t) of the true one.

R(h,r,t) is the fusion Transformer's hidden state at the relation's position.
    R(h,-,t) describes how two entities are related, and a classifier names the relation from it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from schemas.errors import UserError
from schemas.io.files import File
from schemas.io.images import BadImage, Pixels, open_image, resize_and_crop_exact


@dataclass(frozen=True)
class LazyImage:
    """An image that is decoded only when its batch is packed."""

    key: Hashable  # images with equal keys are loaded and encoded once
    load: Callable[[int], Pixels] = field(compare=False)  # from a size to [size, size, 3] uint8

    @classmethod
    def from_path(cls, path: str) -> "LazyImage":
        """Returns the image at a path or a URL. Loading it raises a UserError if it is unusable."""

        def load(size: int) -> Pixels:
            try:
                return resize_and_crop_exact(open_image(File.at(path).read_image()), size)
            except BadImage as fault:
                raise UserError(f"{path} cannot be used: {fault}.") from fault

        return cls(path, load)


Text = str | tuple[int, ...]  # a string, or its token ids with the start and end tokens
Part = Text | LazyImage  # one element of a query, which is what a tower encodes


class Query(NamedTuple):
    """The arguments of Y or R. None stands for an absent element."""

    head: Part | None = None
    relation: str | None = None
    tail: Part | None = None

    @classmethod
    def alone(cls, part: Part) -> "Query":
        """Returns the single-entity query that embeds an image, (I,-,-), or a text, (-,-,T)."""
        return cls(head=part) if isinstance(part, LazyImage) else cls(tail=part)

    @property
    def parts(self) -> list[Part]:
        """The elements that are present."""
        return [part for part in self if part is not None]
