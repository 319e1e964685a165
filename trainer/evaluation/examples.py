"""Picks the examples of --report, which show the baseline's choices beside the checkpoint's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from schemas.runtime.hashing import permutation
from schemas.runtime.html import inline_image
from trainer.model.queries import LazyImage, Query
from trainer.tasks.base import Predictions

EXAMPLES_PER_GROUP = 6
THUMBNAIL_SIZE = 128


def example_sections(
    all_predictions: Sequence[Predictions],
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yields a heading and a random sample of the queries that one model, both or none got right.

    Each group's heading gives its true size, so that the samples do not mislead.
    """
    for predictions in all_predictions:
        baseline_right = predictions.baseline.rank == 1
        checkpoint_right = predictions.checkpoint.rank == 1
        groups = {
            "Only the checkpoint is right": checkpoint_right & ~baseline_right,
            "Only the baseline is right": baseline_right & ~checkpoint_right,
            "Both are right": baseline_right & checkpoint_right,
            "Neither is right": ~baseline_right & ~checkpoint_right,
        }
        for title, is_member in groups.items():
            rows = np.flatnonzero(is_member)
            shown = rows[permutation(len(rows), title)[:EXAMPLES_PER_GROUP]].tolist()
            name = predictions.matching.name.capitalize()
            heading = f"{name}. {title}: {len(rows):,} of {len(is_member):,}"
            yield heading, [_example(predictions, row) for row in shown]


def _example(predictions: Predictions, row: int) -> dict[str, Any]:
    """Returns a query, and each model's best candidates with whether they are right."""
    matching = predictions.matching
    return {
        "query": _for_page(matching.queries[row]),
        "answers": [
            [
                (_for_page(matching.candidates[number][0]), number in matching.right[row])
                for number in result.top[row].tolist()
            ]
            for result in (predictions.baseline, predictions.checkpoint)
        ],
    }


def _for_page(query: Query) -> list[dict[str, str]]:
    """Returns the parts of a query as texts and inline thumbnails."""
    return [
        {"image": inline_image(part.load(THUMBNAIL_SIZE))}
        if isinstance(part, LazyImage)
        else {"text": str(part)}
        for part in query.parts
    ]
