"""The feature cache gives the towers' outputs, and holds no more than it should."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.random_queries import QUERIES, assert_close, count_encoded, distinct_parts
from tests.support.reference import noise, perturbed_model
from trainer.model.feature_cache import FeatureCache

MODEL = perturbed_model()
UNLIMITED = 10**9


@settings(max_examples=25)
@given(st.lists(QUERIES, min_size=2, max_size=3), st.sampled_from([0, 5000, UNLIMITED]))
def test_a_cache_changes_no_output_and_encodes_a_part_once_while_it_has_room(batches, limit):
    inputs = [MODEL.packer.pack({"y": queries}) for queries in batches]
    expected = [MODEL(batch) for batch in inputs]
    cache = FeatureCache(MODEL.towers, limit)
    with patch.object(MODEL, "feature_cache", cache), count_encoded(MODEL) as counts:
        assert_close([MODEL(batch) for batch in inputs], expected)
    parts = [distinct_parts(queries) for queries in batches]
    if limit == 0:
        assert sum(counts) == sum(map(len, parts))
    if limit == UNLIMITED:
        assert sum(counts) == len(set().union(*parts))


def test_a_full_cache_keeps_what_came_first():
    cache = FeatureCache(MODEL.towers, limit=1)
    with count_encoded(MODEL) as counts:
        for text in ["dog", "cat", "dog", "cat"]:
            cache(MODEL.packer.pack_parts([text]))
    assert counts == [1, 1, 0, 1]


def test_an_entry_is_dropped_at_its_last_use():
    cache = FeatureCache(MODEL.towers)
    image, pack = noise(0), MODEL.packer.pack_parts
    cache.encode([image, "dog"], [image, "dog"], pack([image, "dog"]), evict={"dog"})
    assert list(cache._entries) == [image]
    features = cache.encode([image, "cat"], ["cat"], pack(["cat"]), evict={image, "cat"})
    assert not cache._entries
    assert_close(features, MODEL.towers(pack([image, "cat"])))
