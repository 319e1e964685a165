"""Hypothesis strategies for the model's queries, and the checks that tests of them share."""

from contextlib import contextmanager

import torch
from hypothesis import strategies as st

from tests.support.reference import noise
from trainer.model.queries import Query

# Two share a prefix, one is also a relation, one needs cleaning, and one is truncated.
TEXTS = ["dog", "a small red circle!", "a small dog", "is a", "Café & crème", "word " * 200]
ENTITIES = st.one_of(st.none(), st.sampled_from(TEXTS), st.integers(0, 3).map(noise))
RELATIONS = st.sampled_from([None, "is a", "near"])
QUERIES = st.lists(
    st.builds(Query, ENTITIES, RELATIONS, ENTITIES).filter(lambda query: query.head or query.tail),
    min_size=1,
    max_size=8,
)


def distinct_parts(queries):
    return {part for query in queries for part in query.parts}


def assert_close(actual, expected):
    """Allows for the rounding of float32 sums that are taken in another order."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5)


@contextmanager
def count_encoded(model):
    """Yields a list that gets the number of images and texts in each pass through the towers."""
    counts = []
    with model.towers.register_forward_hook(lambda _, __, out: counts.append(len(out.embeddings))):
        yield counts
