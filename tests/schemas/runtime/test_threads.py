from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.runtime.threads import parallel_map, prefetch


@given(st.lists(st.none() | st.integers()), st.integers(1, 3))
def test_every_item_comes_once_and_in_order(items, threads):
    assert list(prefetch(items)) == items
    assert list(parallel_map(repr, items, threads)) == [(item, repr(item)) for item in items]


@pytest.mark.parametrize(
    ("run", "max_ahead"), [(prefetch, 1), (lambda items: parallel_map(str, items, 2), 16)]
)
def test_an_endless_source_is_read_only_a_little_ahead(run, max_ahead):
    numbers = count()
    assert len(list(islice(run(numbers), 100))) == 100
    assert 100 < next(numbers) <= 100 + max_ahead


def test_an_error_arrives_after_the_items_before_it():
    items = prefetch(1 / n for n in (1, 0))
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
