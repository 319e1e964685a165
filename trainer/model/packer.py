"""Turns a batch of queries into the model's input tensors.

Each distinct image and text passes through the towers once, and each distinct query through the
fusion once. So the inputs are the distinct parts, and index tensors that assemble the queries from
the towers' outputs. This runs in the loader's workers, so a training step loops over no samples.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from schemas.texts import MAX_TEXT_TOKENS, count_truncated, may_be_truncated
from trainer.model.packed import Packing, SharedPrefixes
from trainer.model.queries import LazyImage, Part, Query, Text
from trainer.model.tokenizer import tokenize

# The rows of the fusion's role embeddings. The first two also serve as tokens: the read-out token
# starts every sequence, and the mask token stands in for an absent relation.
Role = IntEnum("Role", ["READ_OUT", "MASK", "HEAD", "RELATION", "TAIL"], start=0)


class TowerInputs(NamedTuple):
    """A batch's distinct images and texts. Texts that begin alike share the rows of that prefix."""

    images: Tensor  # [images, size, size, 3], uint8
    token_ids: Tensor  # [rows]
    positions: Tensor  # [rows]: the position of each row's token in its text
    prefixes: SharedPrefixes  # between those rows and the texts' tokens
    packing: Packing  # of the texts' tokens

    def texts(self) -> list[tuple[int, ...]]:
        """Returns the token ids of each text."""
        ids = self.token_ids[self.prefixes.row_of_token].tolist()
        return [tuple(ids[start:stop]) for start, stop in pairwise(self.packing.starts.tolist())]


class FusionInputs(NamedTuple):
    """The fusion's packed sequences, one for each distinct query, as indices of tower outputs."""

    token_rows: Tensor  # [tokens]: rows of the table [read-out, mask, *image tokens, *text tokens]
    roles: Tensor  # [tokens]: each token's Role
    packing: Packing
    pooled: Tensor  # [sequences]: the token to output: the read-out for Y, the relation for R
    entities: Tensor  # [sequences, 2]: the head's and the tail's rows of [absent, *images, *texts]
    has_image: Tensor  # [sequences], bool
    is_single_entity: Tensor  # [sequences], bool: one entity and no relation
    y_sequences: dict[str, Tensor]  # for each named list of Y queries, the sequence of each query
    r_sequences: dict[str, Tensor]  # likewise for the lists of R queries


class ModelInputs(NamedTuple):
    towers: TowerInputs
    fusion: FusionInputs


class _FusionSequence(NamedTuple):
    """A query whose parts are replaced by their numbers. The number 0 means absent."""

    head: int
    relation: int
    tail: int
    wants_r: bool


@dataclass(frozen=True)
class Packer:
    """Packs queries for one model. It holds no weights, so it is cheap to send to a worker."""

    image_size: int
    image_tokens: int  # the patches of an image, without the class token
    context_length: int  # the most tokens in a text, with its start and end tokens

    def pack(
        self, queries: Mapping[str, Sequence[Query]], r_names: Collection[str] = ()
    ) -> ModelInputs:
        """Packs named lists of queries. The model gives R for those in `r_names`, and else Y."""
        parts = self.parts_of(queries)
        return ModelInputs(self.pack_parts(parts), self.pack_queries(queries, parts, r_names))

    def parts_of(self, queries: Mapping[str, Sequence[Query]]) -> list[Part]:
        """Returns the queries' distinct images and texts, in the order of `distinct`."""
        return self.distinct(part for query in chain(*queries.values()) for part in query.parts)

    def distinct(self, parts: Iterable[Part]) -> list[Part]:
        """Returns each part once, in the order of the towers' outputs: images, then texts.

        The texts are sorted by length, so that their `Packing` has few groups.
        """
        return sorted(dict.fromkeys(parts), key=self._sort_key)

    def _sort_key(self, part: Part) -> tuple[int, tuple[int, ...]]:
        tokens = () if isinstance(part, LazyImage) else self.tokens(part)
        return len(tokens), tokens

    def pack_parts(
        self, parts: Sequence[Part], map_images: Callable[..., Iterable] = map
    ) -> TowerInputs:
        """Decodes the images and tokenizes the texts, which come in the order of `distinct`.

        To decode in parallel, pass a thread pool's `map` as `map_images`.
        """
        images = [part for part in parts if isinstance(part, LazyImage)]
        pixels = np.empty((len(images), self.image_size, self.image_size, 3), np.uint8)
        for row, decoded in enumerate(map_images(lambda i: i.load(self.image_size), images)):
            pixels[row] = decoded
        texts = [self.tokens(part) for part in parts if not isinstance(part, LazyImage)]
        return pack_tokens(torch.from_numpy(pixels), texts)

    def pack_queries(
        self,
        queries: Mapping[str, Sequence[Query]],
        parts: Sequence[Part],
        r_names: Collection[str] = (),
    ) -> FusionInputs:
        """Builds the fusion's sequences from the tokens that the towers will return for `parts`.

        A sequence is four runs of consecutive rows of the token table. For example, if an image
        has the rows 2 to 17 and the text "is a" has the rows 18 to 21:

                                 read-out   head    relation   tail
            (image, "is a", -)   0          2..17   21         no rows
            (image, -, -)        0          2..17   1          no rows

        An entity keeps all its tokens. A relation is one token: the end token of its text, or the
        mask token if it is absent.
        """
        # Number the parts from 1, and find their rows in the token table.
        numbers = {part: number for number, part in enumerate([None, *parts])}
        lengths = [0, *map(self.length, parts)]
        part_lengths = np.array(lengths)
        part_ends = len([Role.READ_OUT, Role.MASK]) + part_lengths.cumsum()
        part_starts = part_ends - part_lengths
        relation_rows = np.where([bool(part) for part in numbers], part_ends - 1, Role.MASK)

        # Make one sequence of each distinct query, and sort the sequences by length.
        requested = {
            name: [
                _FusionSequence(numbers[head], numbers[relation], numbers[tail], name in r_names)
                for head, relation, tail in group
            ]
            for name, group in queries.items()
        }
        sequences = sorted(
            dict.fromkeys(chain(*requested.values())),
            key=lambda sequence: lengths[sequence.head] + lengths[sequence.tail],
        )
        index_of = {sequence: index for index, sequence in enumerate(sequences)}
        indices = {name: long_tensor([index_of[s] for s in requested[name]]) for name in queries}

        # Lay out the runs of each sequence. `run_starts` and `run_lengths` are [sequences, 4].
        heads, relations, tails, wants_r = np.fromiter(chain(*sequences), np.int64).reshape(-1, 4).T
        one = np.ones_like(heads)
        run_starts = np.column_stack(
            [Role.READ_OUT * one, part_starts[heads], relation_rows[relations], part_starts[tails]]
        )
        run_lengths = np.column_stack([one, part_lengths[heads], one, part_lengths[tails]])
        run_roles = np.tile([Role.READ_OUT, Role.HEAD, Role.RELATION, Role.TAIL], len(sequences))

        packing = Packing.from_lengths(run_lengths.sum(1).tolist())
        is_image = np.array([isinstance(part, LazyImage) for part in numbers])
        return FusionInputs(
            token_rows=long_tensor(run_starts.repeat(run_lengths.ravel()) + _ranges(run_lengths)),
            roles=long_tensor(run_roles.repeat(run_lengths.ravel())),
            packing=packing,
            pooled=packing.starts[:-1] + long_tensor(np.where(wants_r, 1 + part_lengths[heads], 0)),
            entities=long_tensor(np.column_stack([heads, tails])),
            has_image=torch.from_numpy(is_image[heads] | is_image[tails]),
            is_single_entity=torch.from_numpy(np.count_nonzero([heads, relations, tails], 0) == 1),
            y_sequences={name: rows for name, rows in indices.items() if name not in r_names},
            r_sequences={name: rows for name, rows in indices.items() if name in r_names},
        )

    def tokens(self, text: Text) -> tuple[int, ...]:
        """Returns a text's token ids, truncated to the context length. The end token is kept."""
        tokens = tokenize(text) if isinstance(text, str) else text
        fits = len(tokens) <= self.context_length
        return tokens if fits else (*tokens[: self.context_length - 1], tokens[-1])

    def length(self, part: Part) -> int:
        """Returns the number of tokens that the towers return for an image or a text."""
        return self.image_tokens if isinstance(part, LazyImage) else len(self.tokens(part))

    def count_truncated(self, parts: Iterable[Part]) -> tuple[int, int]:
        """Counts the distinct texts that are truncated, and those that then equal another."""
        limit = self.context_length - 2  # without the start and end tokens
        # `may_be_truncated` saves tokenizing short texts, but assumes CLIP's context length.
        texts = {
            p
            for p in parts
            if isinstance(p, str) and (limit < MAX_TEXT_TOKENS or may_be_truncated(p))
        }
        return count_truncated(texts, _tokenize_by_word, limit)


def _tokenize_by_word(text: str) -> list[int]:
    """Tokenizes each word separately. Words repeat, so most are in the tokenizer's cache."""
    return [token for word in text.split() for token in tokenize(word)[1:-1]]


def pack_tokens(images: Tensor, texts: Sequence[Sequence[int]]) -> TowerInputs:
    """Packs tokenized texts, with one row for each distinct prefix. `images` pass through."""
    trie: dict[tuple[int, int], int] = {}  # from (the previous row, a token id) to that token's row
    row_of_token = []
    for text in texts:
        row = -1
        for token in text:
            row = trie.setdefault((row, token), len(trie))
            row_of_token.append(row)
    _, token_of_row = np.unique(row_of_token, return_index=True)
    lengths = [len(text) for text in texts]
    return TowerInputs(
        images=images,
        token_ids=long_tensor([token for _, token in trie]),
        positions=long_tensor(_ranges(lengths)[token_of_row]),
        prefixes=SharedPrefixes(long_tensor(row_of_token), long_tensor(token_of_row)),
        packing=Packing.from_lengths(lengths),
    )


def _ranges(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Concatenates range(length) for each length: [2, 3] gives [0, 1, 0, 1, 2]."""
    counts = np.asarray(lengths, np.int64).ravel()
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def long_tensor(values: Sequence[object] | np.ndarray) -> Tensor:
    """Returns an int64 tensor, by way of NumPy, which converts a list faster than torch does."""
    return torch.from_numpy(np.asarray(values, np.int64))
