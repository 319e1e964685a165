from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from trainer.engine.sampler import EpochSampler, SourceMixture


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(0, 99))
def test_an_epoch_has_each_record_once(sizes, seed):
    ranges = [range(100 * shard, 100 * shard + size) for shard, size in enumerate(sizes)]
    sampler = EpochSampler(ranges, seed)
    for epoch in (2, 0, 1):
        seen = [sampler[epoch * sampler.size + index] for index in range(sampler.size)]
        assert sorted(seen) == [record for shard in ranges for record in shard]


def test_each_epoch_and_seed_has_its_own_order_in_blocks_of_neighbours():
    orders = [
        tuple(EpochSampler([range(800)], seed)[800 * epoch + index] for index in range(80))
        for seed in (0, 1)
        for epoch in (0, 1)
    ]
    assert len(set(orders)) == 4
    for order in orders:
        jumps = sum(after != before + 1 for before, after in pairwise(order))
        assert jumps <= 11


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 60), min_size=1))
def test_sources_are_drawn_by_their_weights_with_no_gap(weights):
    mixture = SourceMixture(weights)
    total = sum(weights.values())
    seen = Counter()
    for position in range(2 * total):
        source, index = mixture[position]
        assert index == seen[source]
        seen[source] += 1
        for name, weight in weights.items():
            assert abs(seen[name] - (position + 1) * weight / total) < len(weights)
    assert seen == {source: 2 * weight for source, weight in weights.items()}
