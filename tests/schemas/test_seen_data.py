import numpy as np

from schemas.records import Edge, Subgraph, Triplet, text_entity
from schemas.seen_data import SeenData, fact_hashes

DOG, ANIMAL, TAIL = map(text_entity, ["dog", "animal", "tail"])


def test_a_fact_is_seen_by_its_two_ends_in_any_direction_relation_or_spelling():
    subgraph = Subgraph("graph", (DOG, TAIL), (Edge(1, "is part of", 0),))
    hashes, _ = fact_hashes([Triplet("graph", DOG, "is a", ANIMAL), subgraph])
    seen = SeenData.of([], hashes)
    triplets = [
        Triplet("other", ANIMAL, "may be", text_entity("hound", "Dog")),
        Triplet("other", DOG, "has", TAIL),
        Triplet("other", ANIMAL, "has", TAIL),
    ]
    assert seen.seen_mask(triplets, allowed=SeenData().facts).tolist() == [True, True, False]
    assert not seen.seen_mask(triplets, allowed=hashes).any()


def test_equal_contents_give_equal_files_that_read_back():
    first = SeenData.of([("flickr", 1), ("coco", 2)], np.array([9, 3, 9], np.uint64))
    second = SeenData.of([("coco", 2), ("coco", 1)], np.array([5, 3], np.uint64))
    files = (first | second).encode()
    assert files == (second | first | second).encode()
    union = SeenData.decode(*files.values())
    assert union.facts.tolist() == [3, 5, 9]
    assert union.images_among([("coco", 1), ("flickr", 2)]) == {("coco", 1)}
