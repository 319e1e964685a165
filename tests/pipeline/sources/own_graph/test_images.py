"""Which image each entity of an own graph gets."""

import pillow_heif
import pytest
from PIL import Image

from pipeline.synthetic.formats import pack
from tests.support.helpers import (
    contents,
    encoded,
    facts,
    pixels,
    records,
    refusal,
    report,
    write,
)
from tests.support.own_graphs import ENTITIES, FACTS, HEADER, ONE_FACT, build, saved, shop
from trainer import evaluate, train


def test_a_file_name_is_never_a_text(tmp_path):
    names = ["a.jfif", "b.HEIC", "c.avif", "gone.webp", "scan.pdf", "raw.CR2", "x.jpg?w=9", "e.png"]
    table = saved([HEADER, *((name, "shows", "a barn") for name in names)])
    graph = shop(tmp_path / "in", table, "id,text\ne.png,\n")
    pillow_heif.register_heif_opener()
    formats = {
        "a.jfif": "JPEG",
        "b.HEIC": "HEIF",
        "c.avif": "AVIF",
        "raw.CR2": "TIFF",
        "e.png": "PNG",
    }
    for name, kind in formats.items():
        write(graph / name, encoded(Image.new("RGB", (64, 64), "red"), kind))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    triplets = records(shards, "graph/triplets-*")
    assert sorted(r["head"]["id"][6:] for r in triplets) == ["a.jfif", "b.HEIC", "c.avif", "e.png"]
    for record in triplets:
        assert not record["head"]["texts"] and pixels(record["members"]["0.jpg"])[9, 9, 0] > 240
    assert report(shards, "graph")["rejected"] == {"image_missing": 3, "format_not_supported": 1}


@pytest.mark.parametrize("archive", ["", "photos.zip", "photos.tgz"])
@pytest.mark.parametrize("start", ["C:\\Users\\me\\pics\\", "/home/me/pics/", "file:///old/"])
def test_paths_of_another_machine_work_with_images(clean, tmp_path, start, archive):
    images = shop(tmp_path / "photos")
    if archive:
        images = write(tmp_path / archive, pack(archive, contents(images)))
    rows = [(id, text, path and start + path) for id, text, path in ENTITIES]
    entities = write(tmp_path / "in/entities.csv", saved([("id", "text", "image"), *rows]))
    write(tmp_path / "in/facts.csv", saved([HEADER, *FACTS]))
    shards = build(entities.parent, tmp_path / "shards", "--held-out=0", f"--images={images}")
    assert contents(shards, "**/*.tar") == contents(clean, "**/*.tar")


def test_evaluation_knows_the_graphs_images_by_their_bytes(clean, tmp_path):
    train.main([f"--shards={clean}", f"--output={tmp_path}/run", "--backbone=tiny", "--steps=1"])
    table = write(shop(tmp_path) / "t.csv", "image,text\ntable.jpg,a table\n")
    flags = ["retrieval", f"--data={table}", f"--checkpoint={tmp_path}/run"]
    assert "was trained on the images of all 1" in refusal(evaluate.main, flags)


def test_entities_in_no_fact_may_share_an_image(tmp_path):
    """They have no number in the graph, so the split must not look them up."""
    entities = "id,text,image\na,a table,\nb,oak,\nx,a desk,table.jpg\ny,a bench,table.jpg\n"
    shards = build(shop(tmp_path / "in", ONE_FACT, entities), tmp_path / "shards")
    assert facts(shards, "graph") == [("a table", "is", "oak")]
    assert len(records(shards, "graph/pairs-*")) == 2
