"""COCO in its three layouts, the images that stay out of training, and bad input."""

import hashlib
import json
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.helpers import (
    build,
    edit_json,
    encoded,
    refusal,
    rejects,
    report,
    triplets,
    write,
)

TRAINING_IDS = {id for id in range(1, 25) if id % 20 > 2}  # see pipeline.synthetic.formats.coco


def build_coco(data):
    return build(data, data.parent / "shards", "--sources", "coco")


def stored_ids(shards):
    return sorted(int(record["head"]["id"].split(":")[1]) for record in triplets(shards, "coco"))


def add_2014_layout(data):
    """Adds the same images and captions in the 2014 layout."""
    entries = json.loads((data / "coco/dataset_coco.json").read_text())["images"]
    for part in ("train2014", "val2014"):
        chosen = [entry for entry in entries if entry["filepath"] == part]
        captions = [
            {"image_id": e["cocoid"], "caption": s["raw"]} for e in chosen for s in e["sentences"]
        ]
        content = {"images": [{"id": e["cocoid"]} for e in chosen], "annotations": captions}
        write(data / f"coco/annotations/captions_{part}.json", json.dumps(content))
        for entry in chosen:
            image = next(data.glob(f"coco/*2017/{entry['cocoid']:012d}.jpg"))
            write(data / "coco" / part / entry["filename"], image.read_bytes())


def test_an_image_is_stored_once_with_all_its_captions(loose):
    add_2014_layout(loose)
    shards = build_coco(loose)
    assert stored_ids(shards) == sorted(TRAINING_IDS)
    assert report(shards, "coco")["counts"]["triplets"] == 3 * len(TRAINING_IDS)
    for record in triplets(shards, "coco"):
        assert record["relation"] == "image of" and record["head"]["images"] == ["jpg"]
        assert len(record["tail"]["texts"]) == 3
        assert record["members"]["txt"].decode() in record["tail"]["texts"]


def test_karpathys_file_alone_is_enough_and_the_touched_benchmarks_are_named(loose):
    add_2014_layout(loose)
    for name in ("annotations", "train2017", "val2017"):
        shutil.rmtree(loose / "coco" / name)
    shards = build_coco(loose)
    assert stored_ids(shards) == sorted(TRAINING_IDS | {20})
    notes = " ".join(report(shards, "coco")["notes"])
    assert "SugarCrepe" in notes and "VQAv2" in notes


def test_without_karpathys_file_val2014_stays_out(loose):
    add_2014_layout(loose)
    (loose / "coco/dataset_coco.json").unlink()
    assert stored_ids(build_coco(loose)) == sorted(TRAINING_IDS)


def test_with_2017_alone_the_overlap_is_named(loose):
    (loose / "coco/dataset_coco.json").unlink()
    shards = build_coco(loose)
    assert stored_ids(shards) == [id for id in range(1, 25) if id != 20]
    assert "COCO retrieval" in report(shards, "coco")["notes"][0]


def test_trained_images_are_listed_with_their_flickr_ids(loose):
    def change(content):
        content["images"][2]["flickr_url"] = "http://farm4.example.org/3153/2970773875_164f_z.jpg"

    edit_json(loose / "coco/annotations/captions_train2017.json", change)
    rows = pq.read_table(build_coco(loose) / "trained_pictures.parquet").to_pylist()
    expected = {("coco", id) for id in TRAINING_IDS} | {("flickr", 2970773875)}
    for id in TRAINING_IDS:
        digest = hashlib.sha256((loose / f"coco/train2017/{id:012d}.jpg").read_bytes()).digest()
        expected.add(("sha256", int.from_bytes(digest[:8], signed=True)))
    assert {(row["collection"], row["id"]) for row in rows} == expected


def test_bad_images_are_rejected_by_reason_and_a_png_is_kept(loose):
    path = {id: loose / f"coco/train2017/{id:012d}.jpg" for id in range(3, 8)}
    write(path[3], path[3].read_bytes()[:1200])
    write(path[4], b"")
    write(path[5], b"<html>Not found</html>")
    write(path[6], encoded(Image.new("RGB", (50, 40), "red"), "PNG"))
    path[7].unlink()
    shards = build_coco(loose)
    assert stored_ids(shards) == sorted(TRAINING_IDS - {3, 4, 5, 7})
    assert {(r["place"], r["reason"], r["rows"]) for r in rejects(shards)} == {
        ("image 3", "image_corrupt", 3),
        ("image 4", "image_empty", 3),
        ("image 5", "not_an_image", 3),
        ("image 7", "image_missing", 3),
    }


def test_captions_are_tidied_and_bad_ones_listed(loose):
    def change(content):
        first, second, third = (a for a in content["annotations"] if a["image_id"] == 3)
        first["caption"], second["caption"], third["caption"] = ' "a  cat\n', "  ", 7

    edit_json(loose / "coco/annotations/captions_train2017.json", change)
    shards = build_coco(loose)
    record = next(r for r in triplets(shards, "coco") if r["head"]["id"] == "coco:3")
    assert record["tail"]["texts"] == ['"a cat']
    assert report(shards, "coco")["rejected"] == {"annotation_malformed": 1, "caption_missing": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("<!DOCTYPE html>", "web page"), ('{"images": [{"id"', "not whole"), ("[]", "not laid out")],
)
def test_a_bad_annotation_file_is_named(loose, content, cause):
    write(loose / "coco/annotations/captions_train2017.json", content)
    message = refusal(build_coco, loose)
    assert "captions_train2017.json" in message and cause in message


def test_a_wrong_image_folder_is_named(loose):
    shutil.rmtree(loose / "coco/train2017")
    assert "image_missing" in refusal(build_coco, loose)
    shutil.rmtree(loose / "coco/val2017")
    assert "holds no COCO images" in refusal(build_coco, loose)


def test_listed_images_stay_out_of_every_source_that_has_them(loose):
    def change(content):
        content["images"][6]["flickr_url"] = "http://example.org/1/5555_a_z.jpg"

    edit_json(loose / "coco/annotations/captions_train2017.json", change)
    text = "\ufeff# mine\r\nCOCO: 3\r\n\r\nval/000000000004.jpg,visual_genome:5\r\nflickr:5555\r\n"
    listing = write(loose.parent / "exclude.txt", text)
    shards = build(loose, loose.parent / "shards", "--exclude", listing, "--held-out=0")
    assert stored_ids(shards) == sorted(TRAINING_IDS - {3, 4, 5, 7})
    assert report(shards, "coco")["left_out"]["excluded"] == 12
    photos = {int(r["head"]["id"].split(":")[1]) for r in triplets(shards, "visual_genome")}
    assert photos == set(range(6, 25))
    write(listing, "coco:3\n12345\n")
    assert "line 2" in refusal(build, loose, loose.parent / "other", "--exclude", listing)
