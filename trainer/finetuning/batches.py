"""Each step's queries, and the candidates that they choose among."""

from typing import NamedTuple

import torch
from torch import Tensor

from schemas.errors import require
from schemas.runtime.hashing import permutation, stable_hash
from trainer.engine.sampler import EpochSampler, even_share
from trainer.inference.matching import Matching
from trainer.model.packer import ModelInputs, Packer
from trainer.model.queries import Query


class FinetuneBatch(NamedTuple):
    inputs: ModelInputs
    right: Tensor  # [this piece's queries, the global batch's candidates]
    worth: Tensor  # of each right candidate


class FinetuneBatches:
    def __init__(
        self, matching: Matching, packer: Packer, size: int, labels: int, seed: int
    ) -> None:
        self._matching, self._packer, self._seed = matching, packer, seed
        self._size, self._labels = size, labels
        self.usable = [row for row, credits in enumerate(matching.right) if credits]
        require(self.usable, "no training item has a right answer among the candidates.")
        self._order = EpochSampler([range(len(self.usable))], seed, run=1)

    def __call__(self, step: int, piece: int, pieces: int) -> FinetuneBatch:
        matching = self._matching
        rows = [self.usable[self._order[step * self._size + n]] for n in range(self._size)]
        columns = {number: column for column, number in enumerate(self._candidates(step, rows))}
        credits = [matching.right[row] for row in rows]
        if matching.kind == "gallery":  # one caption for two images is right for both
            merged: dict[Query, dict[int, float]] = {}
            for row in rows:
                merged.setdefault(matching.queries[row], {}).update(matching.right[row])
            credits = [merged[matching.queries[row]] for row in rows]

        own = even_share(self._size, piece, pieces)
        worth = torch.full((len(own), len(columns)), -1.0)
        for at, place in enumerate(own):
            for number, credit in credits[place].items():
                worth[at, columns[number]] = credit
        chosen = list(columns)
        queries = {
            "queries": [matching.queries[rows[place]] for place in own],
            "candidates": [
                self._prompt(step, chosen[n]) for n in even_share(len(chosen), piece, pieces)
            ],
        }
        return FinetuneBatch(self._packer.pack(queries), worth >= 0, worth.clamp(min=0))

    def _candidates(self, step: int, rows: list[int]) -> list[int]:
        """The batch's right answers; and of a set of labels, others at random up to the limit."""
        chosen = dict.fromkeys(number for row in rows for number in self._matching.right[row])
        if self._matching.kind == "labels":
            for number in permutation(len(self._matching.candidates), self._seed, step).tolist():
                if len(chosen) >= self._labels:
                    break
                chosen[number] = None
        return list(chosen)

    def _prompt(self, step: int, number: int) -> Query:
        prompts = self._matching.candidates[number]
        return prompts[stable_hash(self._seed, step, number) % len(prompts)]

    def progress(self, steps: int) -> dict[str, float]:
        return {"passes": round(steps * self._size / len(self.usable), 4)}
