"""A user's own captions, in each form that --pairs takes."""

import json

import pytest

from pipeline import build as build_command
from pipeline.synthetic.formats import pack
from tests.support.helpers import (
    contents,
    photo,
    photos,
    pixels,
    records,
    refusal,
    rejects,
    report,
    write,
)
from tests.support.own_graphs import saved, shop

ROWS = [("a.png", "a dog"), ("sub/b.png", "a cat, asleep"), ("a.png", "a brown dog")]
STORED = {0: ["a dog", "a brown dog"], 1: ["a cat, asleep"]}  # by the number of the photo


def build(pairs, output, *flags):
    build_command.main([f"--pairs={pairs}", f"--output={output}", *map(str, flags)])
    return output


def stored(shards):
    """Returns each record's captions, by the number of its `photo`, which its red channel tells."""
    return {
        round(pixels(record["members"]["jpg"])[0, 0, 0] / 5): record["tail"]["texts"]
        for record in records(shards, "pairs/*.tar")
    }


def table(folder, rows=ROWS, header=("image", "caption"), **options):
    photos(folder, "a.png", "sub/b.png", "c.png")
    return write(folder / "captions.csv", saved([header, *rows], **options))


def coco_style(rows):
    ids = {path: number for number, path in enumerate(dict(rows))}
    return {
        "images": [{"id": id, "file_name": path} for path, id in ids.items()],
        "annotations": [{"image_id": str(ids[path]), "caption": text} for path, text in rows],
    }


def test_a_table_in_any_form_and_json_store_each_image_once_with_all_its_captions(tmp_path):
    folder = tmp_path / "in"
    shards = build(table(folder), tmp_path / "table")
    assert stored(shards) == STORED and report(shards, "pairs")["counts"]["triplets"] == 3
    from_json = build(write(folder / "c.json", json.dumps(coco_style(ROWS))), tmp_path / "json")
    respelled = table(folder, [*ROWS[:2], ("A.PNG", ROWS[2][1])], ("Foto", "Titel"), mark=";")
    from_other = build(respelled, tmp_path / "other", "--columns", "image=Foto", "text=Titel")
    expected = contents(shards, "pairs/*")
    assert contents(from_json, "pairs/*") == contents(from_other, "pairs/*") == expected


@pytest.mark.parametrize("given", ["val_photos", "val_photos/00000.tar"])
def test_img2datasets_output_is_read_from_a_folder_or_a_tar(tmp_path, given):
    """The folder's own name does not make it validation data."""
    members = {"0.png": photo(0), "0.txt": b"a dog", "1.png": photo(1), "1.txt": b"a cat"}
    write(tmp_path / "val_photos/00000.tar", pack("00000.tar", members))
    assert stored(build(tmp_path / given, tmp_path / "shards")) == {0: ["a dog"], 1: ["a cat"]}


def test_each_bad_row_is_listed_and_costs_only_itself(tmp_path):
    bad = [("gone.png", "x"), ("c.png", ""), ("", "x"), ("c.png", "c.png"), ("c.png", "x", "y")]
    shards = build(table(tmp_path / "in", ROWS + bad), tmp_path / "shards")
    assert stored(shards) == STORED
    assert {row["reason"]: row["place"].rpartition(" ")[2] for row in rejects(shards)} == {
        "image_missing": "5",
        "caption_missing": "6",
        "cell_empty": "7",
        "text_is_file_name": "8",
        "row_malformed": "9",
    }


def test_faults_of_a_json_file_are_listed_and_two_images_with_one_id_are_refused(tmp_path):
    content = coco_style(ROWS)
    content["annotations"] += [{"image_id": 9, "caption": "x"}, {"caption": "x"}]
    path = write(table(tmp_path / "in").with_suffix(".json"), json.dumps(content))
    shards = build(path, tmp_path / "shards")
    assert stored(shards) == STORED
    assert {row["reason"] for row in rejects(shards)} == {
        "image_id_unknown",
        "annotation_malformed",
    }
    content["images"].append({"id": "0", "file_name": "c.png"})
    write(path, json.dumps(content))
    assert "both a.png and c.png" in refusal(build, path, tmp_path / "again")


def test_an_image_with_a_held_out_row_or_on_exclude_stays_out_with_its_copies(tmp_path):
    rows = [("a.png", "x", "train"), ("A.png", "y", "Val"), ("sub/b.png", "z", "train")]
    rows += [("c.png", "u", "train"), ("copy.png", "v", "train")]
    path = table(tmp_path / "in", rows, ("image", "text", "split"))
    write(tmp_path / "in/copy.png", photo(2))
    shards = build(path, tmp_path / "shards", "--exclude", write(tmp_path / "list.txt", "c.png"))
    assert stored(shards) == {1: ["z"]}
    assert report(shards, "pairs")["left_out"] == {"image_in_dev_or_test": 2, "excluded": 2}


def test_cocos_benchmark_images_stay_out_beside_coco(loose, tmp_path):
    kept, held_out = (max(loose.glob(f"coco/**/{part}2017/*.jpg")) for part in ("train", "val"))
    rows = [("image", "text"), (kept.name, "kept"), (held_out.name, "held out")]
    path = write(tmp_path / "captions.csv", saved(rows))
    flags = "--input", loose, "--sources", "conceptnet", "--images", loose / "coco"
    shards = build(path, tmp_path / "shards", *flags)
    assert list(stored(shards).values()) == [["kept"]]


def test_a_graph_and_pairs_share_several_places_and_an_image_in_two_is_not_guessed(tmp_path):
    graph = shop(tmp_path / "shop")
    photos(tmp_path, "old/1.png", "new/1.png", "new/2.png")
    rows = [("image", "text"), ("old/1.png", "old"), ("2.png", "new"), ("1.png", "either")]
    path = write(tmp_path / "captions.csv", saved(rows))
    places = graph, tmp_path / "new", tmp_path / "old"
    shards = build(path, tmp_path / "shards", "--graph", graph, "--images", *places)
    assert stored(shards) == {0: ["old"], 2: ["new"]}
    assert len(records(shards, "graph/pairs-*.tar")) == 1
    assert any("1.png could be new/1.png or old/1.png" in row["file"] for row in rejects(shards))


@pytest.mark.parametrize(
    ("given", "flags", "cause"),
    [
        ("in", [], "give --pairs that file itself"),
        ("in", ["--images=."], "--images would be ignored"),
        ("in", ["--columns", "image=a"], "--columns would be ignored"),
        ("in/captions.csv", ["--columns", "head=a"], "must be ROLE=HEADING"),
        ("in/captions.csv", ["--entities=e.csv"], "--entities needs --graph"),
        ("in/captions.csv", ["--hard-negatives"], "would be ignored"),
        ("in/gone.csv", [], "does not exist"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, given, flags, cause):
    table(photos(tmp_path / "in", "7.jpg"))  # named as img2dataset would, but with no caption
    assert cause in refusal(build, tmp_path / given, tmp_path / "shards", *flags)
