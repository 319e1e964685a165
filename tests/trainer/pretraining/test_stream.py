from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.shard_reader import ShardReader
from tests.support.helpers import build
from trainer.pretraining.stream import Stream


@given(size=st.integers(1, 12).map(lambda n: 4 * n), step=st.integers(0, 10**6), data=st.data())
def test_the_split_is_exact_however_the_batch_is_divided(shards, size, step, data):
    stream = Stream(ShardReader(str(shards)), size, seed=0)
    samples, graphs = stream.samples(step)
    assert len(samples) == size and len(graphs) == -(-size // 16)
    pairs = [sample.relation in ("image of", "caption of") for sample in samples]
    assert sum(pairs) == size // 4 and pairs == [sample.is_pair for sample in samples]
    assert all(sample.distilled for sample in samples if sample.is_pair)
    assert abs(sum(s.distilled for s in samples if not s.is_pair) - size * 3 / 16) < 1

    count = data.draw(st.integers(1, size))
    micro_batches = [stream.samples(step, index, count) for index in range(count)]
    assert Counter(sample for share, _ in micro_batches for sample in share) == Counter(samples)
    assert sorted(graph for _, share in micro_batches for graph in share) == sorted(graphs)
    assert {len(share) for share, _ in micro_batches} <= {size // count, -(-size // count)}


def test_a_coco_image_weighs_as_much_as_its_captions(shards):
    stream = Stream(ShardReader(str(shards)), 4 * (60 + 51 * 3), seed=0)
    pairs = [sample for sample in stream.samples(0)[0] if sample.is_pair]
    ids = [(s.head if s.relation == "image of" else s.tail).id for s in pairs]
    assert Counter(id.split(":")[0] for id in ids) == {"cc3m": 60, "coco": 153}
    assert 80 < [sample.relation for sample in pairs].count("caption of") < 135
    assert len({(s.head, s.tail) for s in pairs}) > 60 + 51  # other draws on each pass
    assert stream.progress(1)["passes"]["coco"] == 3


@pytest.mark.parametrize(("source", "distilled", "graphs"), [("conceptnet", 4, 1), ("coco", 16, 0)])
def test_one_kind_alone_fills_the_batch(world, tmp_path, source, distilled, graphs):
    stream = Stream(ShardReader(str(build(world, tmp_path, "--sources", source))), 16, seed=0)
    samples, subgraphs = stream.samples(3)
    assert len(samples) == 16
    assert sum(sample.distilled for sample in samples) == distilled
    assert len(subgraphs) == graphs


def test_reversed_triplets_are_the_same_facts_from_the_other_end(shards):
    plain, both = (Stream(ShardReader(str(shards)), 400, 0, reverse=flag) for flag in (False, True))
    turned = 0
    for a, b in zip(plain.samples(0)[0], both.samples(0)[0], strict=True):
        if a != b:
            assert (b.head, b.relation, b.tail) == (
                a.tail,
                f"inverse of {a.relation}",
                a.head,
            ) and not a.is_pair
            turned += 1
    assert 120 < turned < 180
