"""Turns a batch of queries into index tensors.

This runs in the loader's workers, so a training step loops over no samples.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from schemas.texts import KEPT_TOKENS, count_cut, may_be_cut
from trainer.model.packed import Packing, SharedPrefixes
from trainer.model.queries import LazyImage, Part, Query, Text
from trainer.model.tokenizer import tokenize

# Rows of the fusion's learned marks. The first two are also tokens in their own right.
READ_OUT, MASK, HEAD, RELATION, TAIL = range(5)


class TowerInputs(NamedTuple):
    images: Tensor  # [images, size, size, 3], uint8
    tokens: Tensor  # the last of each distinct beginning of a text
    positions: Tensor  # of that token in its text
    shared: SharedPrefixes
    packing: Packing

    def texts(self) -> list[tuple[int, ...]]:
        tokens = self.tokens[self.shared.rows].tolist()
        return [tuple(tokens[a:b]) for a, b in pairwise(self.packing.starts.tolist())]


class FusionInputs(NamedTuple):
    rows: Tensor  # for each token, its row in [read-out, mask, image tokens, text tokens]
    roles: Tensor  # for each token, its mark
    packing: Packing
    read: Tensor  # for each sequence, the token to read
    entities: Tensor  # [sequences, 2]: rows in [absent, images, texts] of the head and the tail
    has_image: Tensor  # for each sequence
    is_lone: Tensor  # it has one entity and no relation
    y: dict[str, Tensor]  # for each named list of Y queries, their sequences
    r: dict[str, Tensor]


class ModelInputs(NamedTuple):
    towers: TowerInputs
    fusion: FusionInputs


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
        return self.image_tokens if isinstance(part, LazyImage) else len(self.tokens(part))

    def pack(self, queries: Mapping[str, Sequence[Query]], r: Iterable[str] = ()) -> ModelInputs:
        parts = self.parts_of(queries)
        return ModelInputs(self.pack_parts(parts), self.pack_queries(queries, parts, r))

    def parts_of(self, queries: Mapping[str, Sequence[Query]]) -> list[Part]:
        return self.distinct(p for group in queries.values() for q in group for p in q.parts)

    def distinct(self, parts: Iterable[Part]) -> list[Part]:
        """Each once, in the order that the towers return them: images, then texts by length."""
        return sorted(dict.fromkeys(parts), key=self._order)

    def _order(self, part: Part) -> tuple[int, tuple[int, ...]]:
        tokens = () if isinstance(part, LazyImage) else self.tokens(part)
        return len(tokens), tokens

    def pack_parts(self, parts: Sequence[Part], each: Callable[..., Iterable] = map) -> TowerInputs:
        """`each` maps the loading over the images: a thread pool's `map` does it in parallel."""
        lazy_images = [part for part in parts if isinstance(part, LazyImage)]
        images = np.empty((len(lazy_images), self.image_size, self.image_size, 3), np.uint8)
        for row, pixels in enumerate(each(lambda p: p.load(self.image_size), lazy_images)):
            images[row] = pixels
        texts = [self.tokens(part) for part in parts if not isinstance(part, LazyImage)]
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
        found = {
            name: long_tensor([sequence[item] for item in group]) for name, group in asked.items()
        }
        entities = long_tensor([(numbers[q.head], numbers[q.tail]) for q, _ in distinct]).view(
            -1, 2
        )
        lazy_images = sum(isinstance(part, LazyImage) for part in parts)
        return FusionInputs(
            rows=long_tensor(np.repeat(firsts, lengths.ravel()) + _offsets(lengths.ravel())),
            roles=long_tensor(
                np.tile([READ_OUT, HEAD, RELATION, TAIL], len(runs)).repeat(lengths.ravel())
            ),
            packing=packing,
            read=packing.starts[:-1] + long_tensor(at_relation * (1 + lengths[:, 1])),
            entities=entities,
            has_image=((entities > 0) & (entities <= lazy_images)).any(1),
            is_lone=long_tensor([query.count(None) == 2 for query, _ in distinct]).bool(),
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
    shared = SharedPrefixes(long_tensor(rows), long_tensor(firsts))
    return TowerInputs(
        images, long_tensor(tokens), long_tensor(positions), shared, Packing.of(lengths)
    )


def _offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """0 to length - 1, for each length in turn."""
    counts = np.asarray(lengths, np.int64)
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def long_tensor(values: Sequence[object] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.int64))
