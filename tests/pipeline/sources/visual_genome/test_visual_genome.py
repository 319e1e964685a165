"""Visual Genome's boxes, predicates and split, in each version of its files."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support.helpers import (
    build,
    contents,
    edit_json,
    encoded,
    pixels,
    records,
    refusal,
    rejects,
    report,
    triplets,
    write,
)

RED, BLUE = (255, 0, 0), (0, 0, 255)
LEFT, RIGHT = (0, 0, 50, 60), (50, 0, 50, 60)


def photo():
    """Returns an image that is red on the left and blue on the right."""
    image = Image.new("RGB", (100, 60), RED)
    image.paste(BLUE, (50, 0, 100, 60))
    return image


def build_one_photo(tmp_path, facts, jpeg=None):
    """Builds from one photo with these (box, predicate, box) facts. A box is (x, y, w, h)."""

    def annotated(box):
        return dict(zip("xywh", box, strict=True)) | {"object_id": hash(box) % 10**9}

    folder = tmp_path / "data/visual_genome"
    relationships = [
        {"subject": annotated(head), "predicate": predicate, "object": annotated(tail)}
        for head, predicate, tail in facts
    ]
    write(
        folder / "relationships.json", json.dumps([{"image_id": 1, "relationships": relationships}])
    )
    write(folder / "image_data.json", json.dumps([{"image_id": 1, "width": 100, "height": 60}]))
    write(folder / "relationship_alias.txt", "near,next to\r\nnext to,Beside\r\n")
    write(folder / "VG_100K/1.jpg", jpeg or encoded(photo(), quality=95, subsampling=0))
    return build(tmp_path / "data", tmp_path / "shards", "--held-out=0")


def colours(record):
    """Returns the mean colours of the head's crop and the tail's."""
    crops = (pixels(record["members"][record[end]["images"][0]]) for end in ("head", "tail"))
    return [crop.mean((0, 1)) for crop in crops]


def test_the_subject_is_the_head_and_aliases_chain(tmp_path):
    (record,) = triplets(build_one_photo(tmp_path, [(LEFT, " BESIDE. ", RIGHT)]), "visual_genome")
    assert record["relation"] == "near"
    assert np.allclose(colours(record), [RED, BLUE], atol=8)


def test_boxes_are_clipped_or_rejected(tmp_path):
    boxes = [
        (50, -2, 52, 62),
        (1000, 0, 50, 50),
        (50, -904, 50, 950),
        (60, 0, 0, 50),
        (60, 0, 15, 50),
    ]
    shards = build_one_photo(tmp_path, [(LEFT, "on", box) for box in boxes])
    (record,) = triplets(shards, "visual_genome")
    assert record["tail"]["id"] == "visual_genome:1:50,0,100,60"
    assert np.allclose(colours(record)[1], BLUE, atol=8)  # no black border
    assert report(shards, "visual_genome")["rejected"] == {"box_empty": 1, "box_outside_image": 2}
    assert report(shards, "visual_genome")["left_out"] == {"box_too_small": 1}
    assert "image 1, (0, 0, 50, 60) on (60, 0, 60, 50)" in [r["place"] for r in rejects(shards)]


def test_four_are_drawn_only_after_cleaning(tmp_path):
    good = [(LEFT, predicate, RIGHT) for predicate in ("on", "in", "has", "near", "of")]
    unusable = [(LEFT, "on", RIGHT), (LEFT, "on", LEFT), (LEFT, "dances with", RIGHT)] * 10
    shards = build_one_photo(tmp_path, unusable + good)
    assert len({record["relation"] for record in triplets(shards, "visual_genome")}) == 4
    left_out = {"not_drawn": 1, "other_relation": 10, "repeated": 10, "self_relation": 10}
    assert report(shards, "visual_genome")["left_out"] == left_out


@pytest.mark.parametrize("annotated", ["as stored", "as shown"])
def test_boxes_follow_the_pixels_that_were_annotated(tmp_path, annotated):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = photo() if annotated == "as stored" else photo().transpose(Image.Transpose.ROTATE_90)
    shards = build_one_photo(
        tmp_path, [(LEFT, "on", RIGHT)], encoded(stored, exif=exif, subsampling=0)
    )
    assert np.allclose(colours(triplets(shards, "visual_genome")[0]), [RED, BLUE], atol=8)


def test_images_of_coco_benchmarks_stay_out_even_when_coco_is_not_built(loose):
    shards = build(loose, loose.parent / "shards", "--sources", "visual_genome", "--held-out=0.5")

    def photos(pattern):
        crops = (r["head"] if "head" in r else r["nodes"][0] for r in records(shards, pattern))
        return {int(crop["id"].split(":")[1]) for crop in crops}

    training, held_out = photos("visual_genome/*.tar"), photos("held_out/visual_genome/*.tar")
    assert training | held_out == set(range(3, 25))  # 1 and 2 are Karpathy's val and test
    assert held_out and not training & held_out
    assert not held_out & {3, 4, 5, 6}  # COCO trains on these
    assert len(records(shards, "visual_genome/subgraphs-*.tar")) == len(training)


def test_a_corrupt_photo_costs_only_its_own_rows(loose):
    write(loose / "visual_genome/VG_100K/8.jpg", b"")
    shards = build(loose, loose.parent / "shards", "--sources", "visual_genome")
    assert [(r["file"], r["reason"]) for r in rejects(shards)] == [
        ("visual_genome/VG_100K/8.jpg", "image_empty")
    ]


@pytest.mark.parametrize(
    ("version", "name", "rows"),
    [
        ("v1_0", "relationships.json", 2311),
        ("v1_2", "relationships.json", 2615),
        ("v1_2", "scene_graphs.json", 2615),
        ("v1_4", "relationships.json", 2615),
    ],
)
def test_every_official_version_is_read(real_data, tmp_path, version, name, rows):
    folder = tmp_path / "data/visual_genome"
    folder.mkdir(parents=True)
    for file in (name, "image_data.json"):
        shutil.copy(real_data / "visual_genome/first_100" / version / file, folder)
    for images in ("VG_100K", "VG_100K_2"):
        (folder / images).symlink_to(real_data / "visual_genome" / images)
    assert "image_missing" in refusal(build, tmp_path / "data", tmp_path / "shards")
    shards = build(tmp_path / "data", tmp_path / "shards", "--max-rejected=1")
    result = report(shards, "visual_genome")
    assert result["read"] == rows and set(result["rejected"]) == {"image_missing"}
    assert 16 <= result["counts"]["triplets"] <= 20  # five of the hundred photos are there


@pytest.mark.parametrize("spelling", [r": \1.0", r': "\1"'])
@pytest.mark.slow
def test_numbers_as_other_tools_write_them_give_the_same_shards(loose, tmp_path, spelling):
    flags = "--hard-negatives", "--sources", "visual_genome", "coco"
    expected = contents(build(loose, tmp_path / "clean", *flags), "**/*.tar")
    for path in loose.glob("*/**/*.json"):
        path.write_text(re.sub(r": (\d+)", spelling, path.read_text()))
    assert contents(build(loose, tmp_path / "shards", *flags), "**/*.tar") == expected


def test_a_bad_object_among_the_attributes_is_listed(loose, tmp_path):
    edit_json(loose / "visual_genome/attributes.json", lambda x: x[2]["attributes"][0].pop("x"))
    shards = build(loose, tmp_path / "shards", "--hard-negatives", "--sources=visual_genome")
    assert [(r["file"], r["place"]) for r in rejects(shards)] == [
        ("visual_genome/attributes.json", "image 3")
    ]
