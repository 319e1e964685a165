"""VQA's accuracy, against the rules of the official tool."""

import pytest

from trainer.tasks import vqa_accuracy
from trainer.tasks.vqa_accuracy import accuracy, normalise


@pytest.mark.parametrize(
    ("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1)]
)
def test_vqa_leaves_each_answer_out_in_turn(matches, score):
    assert accuracy("Two.", ["2"] * matches + ["3", *"4" * (9 - matches)]) == pytest.approx(score)


def test_vqa_compares_exactly_when_all_ten_agree():
    assert [accuracy(answer, ["yes"] * 10) for answer in ("yes\n", "Yes")] == [1, 0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The t-shirt", "t shirt"),
        ("1,000-ish", "1000ish"),
        ("red, white,blue", "red whiteblue"),
        ("3.5 ft.", "3.5 ft"),
        ("none", "0"),
        ("dont know: Im", "don't know: im"),
    ],
)
def test_vqa_normalisation(answer, expected):
    assert normalise(answer) == expected


def test_vqa_contractions_do_what_the_official_table_does(real_data):
    lines = (real_data / "vqa/contractions.tsv").read_text().splitlines()
    pairs = (line.split("\t") for line in lines)
    assert {a: b for a, b in pairs if a != b and a.islower()} == vqa_accuracy.CONTRACTIONS
