"""Hard negatives: every phrase is true of its crop, and every near miss is false."""

import json
import re
import shutil
import zipfile
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from experiments.shape_pairs import PROBES, questions, write_shape_pairs
from pipeline.config import Settings
from pipeline.shards.__main__ import main as inspect
from pipeline.sources.visual_genome.hard_negatives.phrases import PhraseGenerator
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from pipeline.synthetic.world import COLOURS
from tests.support.helpers import build, contents, encoded, json_lines, pixels, records, write
from trainer import train

OTHER = {"dog": "tree", "tree": "dog"}
LEFT, RIGHT = (0, 30, 40, 70), (60, 30, 100, 70)


def phrases(things, facts, skill, size=(100, 100)):
    regions = PhraseGenerator(SceneGraph(things, facts), size, Settings(triplets_per_image=99), 1)
    found = [p for group in regions.regions().values() for p in group if p.skill == skill]
    return {p.text: {m for q in found if q.text == p.text for m in q.hard_negatives} for p in found}


@pytest.mark.parametrize(
    ("names", "facts", "misses"),
    [
        (("cat", "mat"), [(0, "on", 1)], {"cat under mat", "mat on cat"}),
        (("cat", "mat"), [(0, "near", 1)], None),
        (("cat", "mat"), [(0, "with", 1)], None),
        (("cat", "mat"), [(0, "on", 1), (1, "sitting on", 0)], None),
        (("cat", "mat"), [(0, "has", 1), (0, "part of", 1)], None),
        (("man", "person"), [(0, "behind", 1)], None),
        (("shelves", "shelf"), [(0, "on", 1)], None),
    ],
)
def test_no_symmetric_synonymous_or_true_relation_is_a_miss(names, facts, misses):
    found = phrases([SceneObject(LEFT, names[0]), SceneObject(RIGHT, names[1])], facts, "relation")
    assert found.get(f"{names[0]} {facts[0][1]} {names[1]}") == misses


def test_no_colour_of_the_thing_or_of_its_like_is_a_miss():
    for seed in range(30):
        cars = [SceneObject(LEFT, "car", attributes=("grey", "black and red"))]
        cars += [SceneObject((seed, 0, 20 + seed, 50), "vans", attributes=("navy",))]
        misses = phrases(cars, [], "attribute")["a photo of grey car"]
        assert len(misses) == 3
        assert not re.search("gr[ae]y|silver|white|black|red|blue", " ".join(misses))


def test_a_name_that_fits_two_things_gets_no_position():
    things = [SceneObject(LEFT, "dog"), SceneObject(RIGHT, "tree")]
    found = phrases(things, [(0, "near", 1)], "position")
    assert found["dog on the left and tree on the right"] == {
        "tree on the left and dog on the right"
    }
    assert not phrases([*things, SceneObject((0, 0, 30, 30), "bush")], [(0, "near", 1)], "position")


def test_size_is_judged_on_the_part_that_the_crop_shows():
    """The fence has 2.7 times the area, but the square shows only twice."""
    things = [SceneObject((0, 10, 100, 70), "fence"), SceneObject((30, 10, 75, 60), "dog")]
    assert "small dog and big fence" in phrases(things, [(1, "near", 0)], "size", (135, 135))
    assert not phrases(things, [(1, "near", 0)], "size", (100, 75))


BOXES = st.tuples(*[st.integers(-20, 160)] * 2, *[st.integers(10, 150)] * 2).map(
    lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3])
)


@given(BOXES, BOXES, st.tuples(*[st.integers(100, 300)] * 2))
def test_positions_and_sizes_hold_in_the_pixels_of_the_region(a, b, size):
    graph = SceneGraph([SceneObject(a, "dog"), SceneObject(b, "tree")], [(0, "near", 1)])
    for (left, top, right, bottom), found in (
        PhraseGenerator(graph, size, Settings(), 1).regions().items()
    ):
        assert (
            right - left == bottom - top and min(left, top, size[0] - right, size[1] - bottom) >= 0
        )
        y, x = np.mgrid[top:bottom, left:right]
        shown = {
            name: x[(x >= box[0]) & (y >= box[1]) & (x < box[2]) & (y < box[3])]
            for name, box in (("dog", a), ("tree", b))
        }

        def holds(text, shown=shown):
            text = re.sub(r"^(\w+) on the right$", lambda m: f"{OTHER[m[1]]} on the left", text)
            text = re.sub(r"^big (\w+)$", lambda m: f"small {OTHER[m[1]]}", text)
            first = re.search(r"(\w+) on the left|small (\w+)|not a photo of (\w+)|$", text)
            name = first[first.lastindex] if first.lastindex else text.split()[-1]
            own, other = shown[name], shown[OTHER[name]]
            if first.lastindex == 1:
                return own.max() < other.min()
            return {2: 2 * len(own) < len(other), 3: not len(own), None: len(own) > 0}[
                first.lastindex
            ]

        for phrase in found:
            assert holds(phrase.text) and not any(map(holds, phrase.hard_negatives))


@pytest.fixture(scope="module")
def couples(tmp_path_factory):
    root = tmp_path_factory.mktemp("couples")
    write_shape_pairs(root / "data", images=40, seed=0)
    flags = "--held-out=0.3", "--image-size=64"
    build(root / "data", root / "plain", *flags)
    build(root / "data", root / "shards", *flags, "--hard-negatives")
    return root


def test_the_flag_only_adds_shards_and_their_colours_are_in_the_stored_pixels(couples):
    shards = couples / "shards"
    added = contents(shards, "**/*.tar").items() - contents(couples / "plain", "**/*.tar").items()
    assert [name for name, _ in added] == ["visual_genome/phrases-00000.tar"]
    inspect(["verify", str(shards)])  # which would find a held-out photo among them
    regions = records(shards, "visual_genome/phrases-*")
    skills = Counter(phrase["skill"] for region in regions for phrase in region["phrases"])
    assert set(skills) == {"relation", "attribute", "position", "size", "negation"}
    for region in regions:
        crop = pixels(region["members"][region["crop"]["images"][0]])
        for phrase in (phrase for phrase in region["phrases"] if phrase["skill"] == "attribute"):
            assert np.abs(crop - COLOURS[phrase["text"].split()[3]][0]).max(2).min() < 45


def test_phrases_count_toward_the_graph_part_of_the_batch(couples, tmp_path):
    train.main(
        [f"--shards={couples}/shards", f"--output={tmp_path}", "--backbone=tiny", "--steps=3"]
    )
    for row in json_lines(tmp_path / "metrics.jsonl"):
        assert row["mix"]["phrases"] > 0 and row["mix"]["coco"] == 8
        assert sum(row["mix"].values()) == 32


def test_the_probes_ask_about_what_no_training_image_shows(tmp_path):
    write_shape_pairs(tmp_path, images=4000, seed=0)
    with zipfile.ZipFile(tmp_path / "visual_genome/attributes.json.zip") as archive:
        images = json.loads(archive.read("attributes.json"))
    met = [{(t["attributes"][0], t["name"]) for t in image["attributes"]} for image in images]
    assert ("red", "square") not in set().union(*met)
    for probe, novelty in product(PROBES[1:], ("scenes", "combinations", "things")):
        for question in questions(probe, 20, novelty, seed=0):
            a, b = (placed.thing for placed in question.scene.things)
            assert ({a[1:], b[1:]} in met) == (novelty == "scenes")
            if probe == "position":
                assert question.true == f"{a.shape} on the left and {b.shape} on the right"


def test_no_miss_is_a_fact_of_the_first_100_photos(real_data, tmp_path):
    """The annotations are real. The photos are blank, since only five of them are at hand."""
    first, folder = real_data / "visual_genome/first_100", tmp_path / "data/visual_genome"
    for image in json.loads((first / "v1_4/image_data.json").read_text()):
        blank = encoded(Image.new("L", (image["width"], image["height"])))
        write(folder / f"{image['image_id']}.jpg", blank)
    for name in ("v1_4/image_data.json", "v1_4/relationships.json", "v1_2/attributes.json"):
        shutil.copy(first / name, folder)
    shutil.copy(real_data / "visual_genome/relationship_alias.txt", folder)
    flags = "--hard-negatives", "--held-out=0", "--image-size=16", "--triplets-per-image=50"
    regions = records(build(folder.parent, tmp_path / "shards", *flags), "*/phrases-*")

    def name(end):
        return (end.get("name") or end["names"][0]).lower().strip()

    true = {
        (image["image_id"], f"{name(r['subject'])} {r['predicate'].lower()} {name(r['object'])}")
        for image in json.loads((folder / "relationships.json").read_text())
        for r in image["relationships"]
    }
    things = {
        i["image_id"]: i["attributes"] for i in json.loads((folder / "attributes.json").read_text())
    }
    skills = Counter()
    for region in regions:
        photo, *box = map(int, re.findall(r"\d+", region["crop"]["id"]))
        shown = [
            t
            for t in things[photo]
            if box[0] - t["w"] < t["x"] < box[2] and box[1] - t["h"] < t["y"] < box[3]
        ]
        said = {f"a photo of {name(t)}" for t in shown}
        said |= {
            f"a photo of {a.lower().strip()} {name(t)}"
            for t in shown
            for a in t.get("attributes", [])
        }
        for phrase in region["phrases"]:
            skills[phrase["skill"]] += 1
            for miss in phrase["near_misses"]:
                assert (photo, miss) not in true and miss not in said and miss != phrase["text"]
            if phrase["skill"] == "relation":
                assert not re.search(
                    " (near|and|with|next to|beside) ", " ".join(phrase["near_misses"])
                )
    assert len(skills) == 5 and min(skills.values()) > 50
