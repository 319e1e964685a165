"""The synthetic world of the ablation, and its probes."""

import json
import zipfile
from itertools import product

from experiments.shape_pairs import questions, write_shape_pairs
from pipeline.synthetic.world import Scene


def test_the_probes_ask_about_what_no_training_image_shows(tmp_path, monkeypatch):
    monkeypatch.setattr(Scene, "jpeg", lambda _: b"")  # only the annotations are read
    write_shape_pairs(tmp_path, images=4000, seed=0)
    with zipfile.ZipFile(tmp_path / "visual_genome/attributes.json.zip") as archive:
        images = json.loads(archive.read("attributes.json"))
    trained_pairs = {
        frozenset((obj["attributes"][0], obj["name"]) for obj in image["attributes"])
        for image in images
    }
    assert ("red", "square") not in set().union(*trained_pairs)
    for probe, novelty in product(
        ("colour", "size", "position"), ("scenes", "combinations", "things")
    ):
        for question in questions(probe, 20, novelty, seed=0):
            a, b = question.scene.figures
            is_trained = {(a.colour, a.shape), (b.colour, b.shape)} in trained_pairs
            assert is_trained == (novelty == "scenes")
            if probe == "position":
                assert question.true == f"{a.shape} on the left and {b.shape} on the right"
