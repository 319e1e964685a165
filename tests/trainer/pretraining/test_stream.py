from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.records import Entity, Phrase, Record, Region, Triplet
from schemas.shard_reader import ShardReader
from tests.support.helpers import build
from trainer.engine.sampler import EpochSampler, SourceMixture
from trainer.pretraining.samples import draw_triplet
from trainer.pretraining.stream import Stream


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(0, 99))
def test_a_pass_sees_each_record_once(sizes, seed):
    ranges = [range(100 * shard, 100 * shard + size) for shard, size in enumerate(sizes)]
    passes = EpochSampler(ranges, seed)
    for number in (2, 0, 1):
        seen = [passes[number * passes.size + place] for place in range(passes.size)]
        assert sorted(seen) == [record for shard in ranges for record in shard]


def test_each_pass_and_seed_has_its_own_order_in_runs_of_neighbours():
    orders = [
        [EpochSampler([range(800)], s)[800 * p + n] for n in range(80)]
        for s in (0, 1)
        for p in (0, 1)
    ]
    assert len({tuple(order) for order in orders}) == 4
    assert all(sum(b != a + 1 for a, b in pairwise(o)) <= 11 for o in orders)


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 60), min_size=1))
def test_sources_are_drawn_by_their_weights_with_no_gap(weights):
    mixture, seen, total = SourceMixture(weights), Counter(), sum(weights.values())
    for position in range(2 * total):
        source, at = mixture[position]
        assert at == seen[source]
        seen[source] += 1
        assert all(
            abs(seen[s] - (position + 1) * w / total) < len(weights) for s, w in weights.items()
        )
    assert seen == {source: 2 * weight for source, weight in weights.items()}


@given(size=st.integers(1, 12).map(lambda n: 4 * n), step=st.integers(0, 10**6), data=st.data())
def test_the_split_is_exact_however_the_batch_is_divided(shards, size, step, data):
    stream = Stream(ShardReader(str(shards)), size, seed=0)
    samples, graphs = stream.samples(step, 0, 1)
    assert len(samples) == size and len(graphs) == -(-size // 16)
    pairs = [sample.relation in ("image of", "caption of") for sample in samples]
    assert sum(pairs) == size // 4 and pairs == [sample.is_pair for sample in samples]
    assert all(sample.distilled for sample in samples if sample.is_pair)
    assert abs(sum(s.distilled for s in samples if not s.is_pair) - size * 3 / 16) < 1

    count = data.draw(st.integers(1, size))
    pieces = [stream.samples(step, piece, count) for piece in range(count)]
    assert Counter(sample for piece, _ in pieces for sample in piece) == Counter(samples)
    assert sorted(graph for _, piece in pieces for graph in piece) == sorted(graphs)
    assert {len(piece) for piece, _ in pieces} <= {size // count, -(-size // count)}


def test_a_coco_image_weighs_as_much_as_its_captions(shards):
    stream = Stream(ShardReader(str(shards)), 4 * (60 + 51 * 3), seed=0)
    pairs = [sample for sample in stream.samples(0, 0, 1)[0] if sample.is_pair]
    ids = [(s.head if s.relation == "image of" else s.tail).id for s in pairs]
    assert Counter(id.split(":")[0] for id in ids) == {"cc3m": 60, "coco": 153}
    assert 80 < [sample.relation for sample in pairs].count("caption of") < 135
    assert len({(s.head, s.tail) for s in pairs}) > 60 + 51  # other draws on each pass
    assert stream.progress(1)["passes"]["coco"] == 3


def test_the_modality_is_drawn_first_and_evenly():
    both = Entity("node", tuple("abcdefghi"), ("0.jpg",))
    record = Record(Triplet("visualsem", both, "is a", both), {"0.jpg": b""})
    samples = [draw_triplet(record, draw) for draw in range(2000)]
    kinds = Counter((isinstance(s.head.part, str), isinstance(s.tail.part, str)) for s in samples)
    assert len(kinds) == 4 and all(430 < count < 570 for count in kinds.values())
    assert {s.head.part for s in samples if isinstance(s.head.part, str)} == set("abcdefghi")


@pytest.mark.parametrize(("source", "distilled", "graphs"), [("conceptnet", 4, 1), ("coco", 16, 0)])
def test_one_part_alone_fills_the_batch(world, tmp_path, source, distilled, graphs):
    stream = Stream(ShardReader(str(build(world, tmp_path, "--sources", source))), 16, seed=0)
    samples, subgraphs = stream.samples(3, 0, 1)
    assert (len(samples), sum(s.distilled for s in samples), len(subgraphs)) == (
        16,
        distilled,
        graphs,
    )


def test_reversed_triplets_are_the_same_facts_from_the_other_end(shards):
    plain, both = (Stream(ShardReader(str(shards)), 400, 0, reverse=flag) for flag in (False, True))
    turned = 0
    for a, b in zip(plain.samples(0, 0, 1)[0], both.samples(0, 0, 1)[0], strict=True):
        if a != b:
            assert b[:3] == (a.tail, f"inverse of {a.relation}", a.head) and not a.is_pair
            turned += 1
    assert 120 < turned < 180


def test_a_region_draws_its_skill_first_and_evenly():
    phrases = [Phrase("size", "a", ("b",)), *(Phrase("attribute", t, ("b",)) for t in "xyz")]
    region = Region("visual_genome", Entity("crop", images=("0.jpg",)), tuple(phrases))
    drawn = Counter(draw_triplet(Record(region, {"0.jpg": b""}), n).tail.part for n in range(600))
    assert drawn == {"a": 300, "x": 100, "y": 100, "z": 100}
