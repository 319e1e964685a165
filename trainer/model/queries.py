"""What can be asked of the model, and how a batch of it becomes tensors.

This is all index work, done in the loader's workers, so a training step loops over no samples.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from open_clip.tokenizer import SimpleTokenizer
from torch import Tensor

from schemas.pictures import Pixels
from schemas.texts import KEPT_TOKENS, count_cut, may_be_cut
from trainer.model.packed import Packing, Shared

# Rows of the fusion's learned marks. The first two are also tokens in their own right.
READ_OUT, MASK, HEAD, RELATION, TAIL = range(5)


@dataclass(frozen=True)
class Picture:
    key: Hashable  # pictures with one key are loaded and encoded once
    load: Callable[[int], Pixels] = field(compare=False)  # at the given size


Text = str | tuple[int, ...]  # or its tokens
Part = Text | Picture


class Query(NamedTuple):
    """The arguments of Y or R. Any of them may be absent."""

    head: Part | None = None
    relation: str | None = None
    tail: Part | None = None

    @classmethod
    def alone(cls, part: Part) -> "Query":
        """Y(I,-,-) of a picture and Y(-,-,T) of a text: the two that stand in for CLIP."""
        return cls(head=part) if isinstance(part, Picture) else cls(tail=part)

    @property
    def parts(self) -> list[Part]:
        return [part for part in self if part is not None]


class TowerInputs(NamedTuple):
    images: Tensor  # [pictures, size, size, 3], uint8
    tokens: Tensor  # the last of each distinct beginning of a text
    positions: Tensor  # of that token in its text
    shared: Shared
    packing: Packing

    def texts(self) -> list[tuple[int, ...]]:
        tokens = self.tokens[self.shared.rows].tolist()
        return [tuple(tokens[a:b]) for a, b in pairwise(self.packing.starts.tolist())]


class FusionInputs(NamedTuple):
    rows: Tensor  # for each token, its row in [read-out, mask, image tokens, text tokens]
    roles: Tensor  # for each token, its mark
    packing: Packing
    read: Tensor  # for each sequence, the token to read
    entities: Tensor  # [sequences, 2]: rows in [absent, pictures, texts] of the head and the tail
    has_picture: Tensor  # for each sequence
    is_lone: Tensor  # it has one entity and no relation
    y: dict[str, Tensor]  # for each named list of Y queries, their sequences
    r: dict[str, Tensor]


class Inputs(NamedTuple):
    towers: TowerInputs
    fusion: FusionInputs


@cache
def _tokenizer() -> SimpleTokenizer:
    return SimpleTokenizer()


@lru_cache(maxsize=1 << 18)
def tokenize(text: str) -> tuple[int, ...]:
    """With its start and end marks, and at full length."""
    tokenizer = _tokenizer()
    marks = tokenizer.sot_token_id, tokenizer.eot_token_id
    words = (token for token in tokenizer.encode(text) if token not in marks)  # text stays text
    return marks[0], *words, marks[1]


def seen_tokens(text: str) -> tuple[int, ...]:
    """What CLIP sees of a text. Texts that are equal in this cannot be told apart."""
    return tokenize(text)[1:-1][:KEPT_TOKENS]


@dataclass(frozen=True)
class Packer:
    image_size: int
    image_tokens: int
    context_length: int

    def tokens(self, text: Text) -> tuple[int, ...]:
        tokens = tokenize(text) if isinstance(text, str) else text
        fits = len(tokens) <= self.context_length
        return tokens if fits else (*tokens[: self.context_length - 1], tokens[-1])

    def count_cut(self, parts: Iterable[Part]) -> tuple[int, int]:
        """How many of the texts are cut short, and how many of those then equal another."""
        limit = self.context_length - 2
        texts = {p for p in parts if isinstance(p, str) and (limit < KEPT_TOKENS or may_be_cut(p))}

        def word_by_word(text: str) -> list[int]:  # words repeat, so the cache does the work
            return [token for word in text.split() for token in tokenize(word)[1:-1]]

        return count_cut(texts, word_by_word, limit)

    def length(self, part: Part) -> int:
        return self.image_tokens if isinstance(part, Picture) else len(self.tokens(part))

    def pack(self, queries: Mapping[str, Sequence[Query]], r: Iterable[str] = ()) -> Inputs:
        parts = self.parts_of(queries)
        return Inputs(self.pack_parts(parts), self.pack_queries(queries, parts, r))

    def parts_of(self, queries: Mapping[str, Sequence[Query]]) -> list[Part]:
        return self.distinct(p for group in queries.values() for q in group for p in q.parts)

    def distinct(self, parts: Iterable[Part]) -> list[Part]:
        """Each once, in the order that the towers return them: pictures, then texts by length."""
        return sorted(dict.fromkeys(parts), key=self._order)

    def _order(self, part: Part) -> tuple[int, tuple[int, ...]]:
        tokens = () if isinstance(part, Picture) else self.tokens(part)
        return len(tokens), tokens

    def pack_parts(self, parts: Sequence[Part], each: Callable[..., Iterable] = map) -> TowerInputs:
        """`each` maps the loading over the pictures: a thread pool's `map` does it in parallel."""
        pictures = [part for part in parts if isinstance(part, Picture)]
        images = np.empty((len(pictures), self.image_size, self.image_size, 3), np.uint8)
        for row, pixels in enumerate(each(lambda p: p.load(self.image_size), pictures)):
            images[row] = pixels
        texts = [self.tokens(part) for part in parts if not isinstance(part, Picture)]
        return pack_tokens(torch.from_numpy(images), texts)

    def pack_queries(
        self, queries: Mapping[str, Sequence[Query]], parts: Sequence[Part], r: Iterable[str] = ()
    ) -> FusionInputs:
        """`r` names the lists whose R is wanted; the others give Y."""
        spans: dict[Part | None, tuple[int, int]] = {None: (0, 0)}  # first row, and length
        numbers: dict[Part | None, int] = {None: 0}
        row = 2
        for number, part in enumerate(parts, 1):
            spans[part], numbers[part] = (row, self.length(part)), number
            row += spans[part][1]

        r = set(r)
        asked = {name: [(q, name in r) for q in group] for name, group in queries.items()}
        distinct = list(dict.fromkeys(item for group in asked.values() for item in group))
        distinct.sort(key=lambda item: spans[item[0].head][1] + spans[item[0].tail][1])
        sequence = {item: number for number, item in enumerate(distinct)}

        # Each sequence is four runs of rows. A relation is one token: its text's end mark.
        runs = np.array(
            [
                [(READ_OUT, 1), spans[h], (sum(spans[rel]) - 1 if rel else MASK, 1), spans[t]]
                for (h, rel, t), _ in distinct
            ],
            np.int64,
        ).reshape(-1, 4, 2)
        firsts, lengths = runs[..., 0], runs[..., 1]
        packing = Packing.of(lengths.sum(1).tolist())
        at_relation = np.array([reads_r for _, reads_r in distinct], bool)
        found = {name: longs([sequence[item] for item in group]) for name, group in asked.items()}
        entities = longs([(numbers[q.head], numbers[q.tail]) for q, _ in distinct]).view(-1, 2)
        pictures = sum(isinstance(part, Picture) for part in parts)
        return FusionInputs(
            rows=longs(np.repeat(firsts, lengths.ravel()) + _offsets(lengths.ravel())),
            roles=longs(
                np.tile([READ_OUT, HEAD, RELATION, TAIL], len(runs)).repeat(lengths.ravel())
            ),
            packing=packing,
            read=packing.starts[:-1] + longs(at_relation * (1 + lengths[:, 1])),
            entities=entities,
            has_picture=((entities > 0) & (entities <= pictures)).any(1),
            is_lone=longs([query.count(None) == 2 for query, _ in distinct]).bool(),
            y={name: rows for name, rows in found.items() if name not in r},
            r={name: rows for name, rows in found.items() if name in r},
        )


def pack_tokens(images: Tensor, texts: Sequence[Sequence[int]]) -> TowerInputs:
    beginnings: dict[tuple[int, int], int] = {}  # a row, by the row before it and its token
    rows = []
    for text in texts:
        row = -1
        for token in text:
            rows.append(row := beginnings.setdefault((row, token), len(beginnings)))
    lengths, firsts = [len(text) for text in texts], np.unique(rows, return_index=True)[1]
    tokens, positions = [token for _, token in beginnings], _offsets(lengths)[firsts]
    shared = Shared(longs(rows), longs(firsts))
    return TowerInputs(images, longs(tokens), longs(positions), shared, Packing.of(lengths))


def _offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """0 to length - 1, for each length in turn."""
    counts = np.asarray(lengths, np.int64)
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def longs(values: Sequence[object] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.int64))
