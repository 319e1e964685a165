"""What can be asked of the model, and how a batch of it becomes tensors.

This is all index work, done in the loader's workers, so a training step loops over no samples.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from schemas.io.images import Pixels


@dataclass(frozen=True)
class LazyImage:
    key: Hashable  # images with one key are loaded and encoded once
    load: Callable[[int], Pixels] = field(compare=False)  # at the given size


Text = str | tuple[int, ...]  # or its tokens
Part = Text | LazyImage


class Query(NamedTuple):
    """The arguments of Y or R. Any of them may be absent."""

    head: Part | None = None
    relation: str | None = None
    tail: Part | None = None

    @classmethod
    def alone(cls, part: Part) -> "Query":
        """Y(I,-,-) of an image and Y(-,-,T) of a text: the two that stand in for CLIP."""
        return cls(head=part) if isinstance(part, LazyImage) else cls(tail=part)

    @property
    def parts(self) -> list[Part]:
        return [part for part in self if part is not None]
