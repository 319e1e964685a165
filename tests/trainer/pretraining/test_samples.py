from collections import Counter

from schemas.records import Entity, Phrase, Record, Region, Triplet
from trainer.pretraining.samples import draw_triplet


def test_the_modality_is_drawn_first_and_evenly():
    both = Entity("node", tuple("abcdefghi"), ("0.jpg",))
    record = Record(Triplet("visualsem", both, "is a", both), {"0.jpg": b""})
    samples = [draw_triplet(record, draw) for draw in range(2000)]
    kinds = Counter((s.head.is_text, s.tail.is_text) for s in samples)
    assert len(kinds) == 4 and all(430 < count < 570 for count in kinds.values())
    assert {s.head.part for s in samples if s.head.is_text} == set("abcdefghi")


def test_a_region_draws_its_skill_first_and_evenly():
    phrases = [Phrase("size", "a", ("b",)), *(Phrase("attribute", t, ("b",)) for t in "xyz")]
    region = Region("visual_genome", Entity("crop", images=("0.jpg",)), tuple(phrases))
    drawn = Counter(draw_triplet(Record(region, {"0.jpg": b""}), n).tail.part for n in range(600))
    assert drawn == {"a": 300, "x": 100, "y": 100, "z": 100}
