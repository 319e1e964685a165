"""A page of examples: the baseline's best candidates beside the checkpoint's."""

from typing import Any

import numpy as np

from schemas.runtime.hashing import permutation
from schemas.runtime.html import inline_image, write_page
from trainer.evaluation.comparison import Comparison
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import LazyImage, Part, Query

EXAMPLES_PER_GROUP = 6
THUMBNAIL = 128


def write_examples(
    url: str,
    comparison: Comparison,
    matchings: list[Matching],
    ours: list[MatchResult],
    theirs: list[MatchResult],
) -> None:
    """Gains, losses and the rest are each sampled at random, under their true counts."""
    sections = []
    for matching, *results in zip(matchings, theirs, ours, strict=True):
        before, after = (result.rank == 1 for result in results)
        groups = {
            "Only the checkpoint is right": after & ~before,
            "Only the baseline is right": before & ~after,
            "Both are right": before & after,
            "Neither is right": ~before & ~after,
        }
        for title, members in groups.items():
            rows = np.flatnonzero(members)
            shown = rows[permutation(len(rows), title)[:EXAMPLES_PER_GROUP]].tolist()
            heading = f"{matching.name.capitalize()}. {title}: {len(rows):,} of {len(members):,}"
            sections.append((heading, [_example(matching, row, results) for row in shown]))
    write_page(url, "trainer", "examples.html", comparison=comparison, sections=sections)


def _example(matching: Matching, row: int, results: list[MatchResult]) -> dict[str, Any]:
    right = matching.right[row]
    return {
        "query": _shown(matching.queries[row]),
        "answers": [
            [(_shown(matching.candidates[n][0]), n in right) for n in result.top[row].tolist()]
            for result in results
        ],
    }


def _shown(query: Query) -> list[dict[str, str]]:
    return [_show(part) for part in query.parts]


def _show(part: Part) -> dict[str, str]:
    if isinstance(part, LazyImage):
        return {"image": inline_image(part.load(THUMBNAIL))}
    return {"text": str(part)}
