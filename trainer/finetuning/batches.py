"""Builds the batches of fine-tuning: each step's queries, and the candidates they choose among."""

from collections import defaultdict
from typing import NamedTuple

import torch

from schemas.errors import require
from schemas.runtime.hashing import permutation, stable_hash
from trainer.engine.sampler import EpochSampler, even_share
from trainer.inference.matching import Matching
from trainer.model.packer import ModelInputs, Packer
from trainer.model.queries import Query


class FinetuneBatch(NamedTuple):
    """A micro-batch, with a share of the global batch's queries and a share of its candidates."""

    inputs: ModelInputs  # gives the features "queries" and "candidates"
    is_right: torch.Tensor  # [this micro-batch's queries, the global batch's candidates], bool
    credit: torch.Tensor  # the same shape: what each right answer is worth, which may be 0


class FinetuneBatches:
    """The `make_batch` of fine-tuning."""

    def __init__(
        self, matching: Matching, packer: Packer, batch_size: int, labels_per_step: int, seed: int
    ) -> None:
        self._matching = matching
        self._packer = packer
        self._batch_size = batch_size
        self._labels_per_step = labels_per_step
        self._seed = seed
        self.answerable = [query for query, credits in enumerate(matching.right) if credits]
        require(self.answerable, "no training item has a right answer among the candidates.")
        self._sampler = EpochSampler([range(len(self.answerable))], seed, block_size=1)

    def __call__(self, step: int, index: int = 0, count: int = 1) -> FinetuneBatch:
        """Returns micro-batch `index` of the `count` in a step's global batch."""
        # Queries and candidates are known by their numbers in the matching.
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        queries = [self.answerable[self._sampler[position]] for position in positions]
        candidates = self._candidates(step, queries)
        column_of = {candidate: column for column, candidate in enumerate(candidates)}
        credits = self._credits(queries)

        rows = even_share(len(queries), index, count)
        credit = torch.full((len(rows), len(candidates)), -1.0)  # -1 marks a wrong answer
        for row in rows:
            for candidate, value in credits[row].items():
                credit[row - rows.start, column_of[candidate]] = value
        columns = even_share(len(candidates), index, count)
        inputs = self._packer.pack(
            {
                "queries": [self._matching.queries[queries[row]] for row in rows],
                "candidates": [self._draw_prompt(step, candidates[column]) for column in columns],
            }
        )
        return FinetuneBatch(inputs, is_right=credit >= 0, credit=credit.clamp(min=0))

    def _candidates(self, step: int, queries: list[int]) -> list[int]:
        """Returns the queries' right answers. A task with labels adds others, up to the limit."""
        chosen = dict.fromkeys(
            answer for query in queries for answer in self._matching.right[query]
        )
        if self._matching.kind == "labels":
            for label in permutation(len(self._matching.candidates), self._seed, step).tolist():
                if len(chosen) >= self._labels_per_step:
                    break
                chosen[label] = None
        return list(chosen)

    def _credits(self, queries: list[int]) -> list[dict[int, float]]:
        """Returns, for each query, its right candidates with their credits.

        In retrieval, equal queries share their answers: a caption of two images is right for both.
        """
        matching = self._matching
        if matching.kind != "gallery":
            return [matching.right[query] for query in queries]
        shared: dict[Query, dict[int, float]] = defaultdict(dict)
        for query in queries:
            shared[matching.queries[query]].update(matching.right[query])
        return [shared[matching.queries[query]] for query in queries]

    def _draw_prompt(self, step: int, candidate: int) -> Query:
        prompts = self._matching.candidates[candidate]
        return prompts[stable_hash(self._seed, step, candidate) % len(prompts)]

    def progress(self, steps: int) -> dict[str, float]:
        """Returns the passes over the training data after this many steps, for the log."""
        return {"passes": round(steps * self._batch_size / len(self.answerable), 4)}
