"""Hard negatives: every phrase is true of its crop, and every hard negative is false."""

import json
import re
import shutil
from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from experiments.shape_pairs import write_shape_pairs
from pipeline.config import Settings
from pipeline.shards.__main__ import main as inspect
from pipeline.sources.visual_genome.boxes import Box
from pipeline.sources.visual_genome.hard_negatives.phrases import PhraseGenerator
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from pipeline.synthetic.world import COLOURS
from tests.support.helpers import build, contents, encoded, json_lines, pixels, records, write
from trainer import train

OTHER = {"dog": "tree", "tree": "dog"}
LEFT, RIGHT = Box(0, 30, 40, 70), Box(60, 30, 100, 70)


def negatives_by_phrase(objects, facts, skill, size=(100, 100)):
    """Returns the hard negatives of each phrase of one skill, over all regions of a photo."""
    settings = Settings(triplets_per_image=99)
    regions = PhraseGenerator(SceneGraph(objects, facts), Box(0, 0, *size), settings, 1).regions()
    negatives = {}
    for phrase in chain.from_iterable(regions.values()):
        if phrase.skill == skill:
            negatives.setdefault(phrase.text, set()).update(phrase.hard_negatives)
    return negatives


@pytest.mark.parametrize(
    ("names", "facts", "expected"),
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
def test_no_symmetric_synonymous_or_true_relation_is_a_hard_negative(names, facts, expected):
    objects = [SceneObject(LEFT, names[0]), SceneObject(RIGHT, names[1])]
    _, predicate, _ = facts[0]
    negatives = negatives_by_phrase(objects, facts, "relation")
    assert negatives.get(f"{names[0]} {predicate} {names[1]}") == expected


def test_no_colour_of_the_object_or_of_a_similar_one_is_a_hard_negative():
    for shift in range(30):  # which changes the random draws
        vehicles = [
            SceneObject(LEFT, "car", attributes=("grey", "black and red")),
            SceneObject(Box(shift, 0, 20 + shift, 50), "vans", attributes=("navy",)),
        ]
        negatives = negatives_by_phrase(vehicles, [], "attribute")["a photo of grey car"]
        assert len(negatives) == 3
        assert not re.search("gr[ae]y|silver|white|black|red|blue", " ".join(negatives))


def test_a_name_that_fits_two_objects_gets_no_position():
    objects = [SceneObject(LEFT, "dog"), SceneObject(RIGHT, "tree")]
    negatives = negatives_by_phrase(objects, [(0, "near", 1)], "position")
    assert negatives["dog on the left and tree on the right"] == {
        "tree on the left and dog on the right"
    }
    objects.append(SceneObject(Box(0, 0, 30, 30), "bush"))
    assert not negatives_by_phrase(objects, [(0, "near", 1)], "position")


def test_size_is_judged_on_the_part_that_the_crop_shows():
    """The fence has 2.7 times the dog's area, but only twice within the smaller square."""
    objects = [SceneObject(Box(0, 10, 100, 70), "fence"), SceneObject(Box(30, 10, 75, 60), "dog")]
    facts = [(1, "near", 0)]
    assert "small dog and big fence" in negatives_by_phrase(objects, facts, "size", (135, 135))
    assert not negatives_by_phrase(objects, facts, "size", (100, 75))


CORNERS, SIDES = st.integers(-20, 160), st.integers(10, 150)
BOXES = st.builds(lambda x, y, w, h: Box(x, y, x + w, y + h), CORNERS, CORNERS, SIDES, SIDES)


def is_true(text, pixel_xs):
    """Judges a phrase by the x of each pixel that the region shows of the dog and of the tree."""
    if match := re.match(r"(\w+) on the (left|right)", text):
        left = match[1] if match[2] == "left" else OTHER[match[1]]
        return pixel_xs[left].max() < pixel_xs[OTHER[left]].min()
    if match := re.match(r"(small|big) (\w+)", text):
        small = match[2] if match[1] == "small" else OTHER[match[2]]
        return 2 * len(pixel_xs[small]) < len(pixel_xs[OTHER[small]])
    is_shown = len(pixel_xs[text.split()[-1]]) > 0
    return is_shown != text.startswith("not ")


@given(BOXES, BOXES, st.integers(100, 300), st.integers(100, 300))
def test_positions_and_sizes_hold_in_the_pixels_of_the_region(dog, tree, width, height):
    frame = Box(0, 0, width, height)
    graph = SceneGraph([SceneObject(dog, "dog"), SceneObject(tree, "tree")], [(0, "near", 1)])
    for region, phrases in PhraseGenerator(graph, frame, Settings(), 1).regions().items():
        assert region.width == region.height and region.intersection(frame) == region
        y, x = np.mgrid[region.top : region.bottom, region.left : region.right]
        pixel_xs = {
            name: x[(x >= box.left) & (y >= box.top) & (x < box.right) & (y < box.bottom)]
            for name, box in (("dog", dog), ("tree", tree))
        }
        for phrase in phrases:
            assert is_true(phrase.text, pixel_xs)
            assert not any(is_true(negative, pixel_xs) for negative in phrase.hard_negatives)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """A folder with one world built twice: plain/ without hard negatives, and shards/ with them."""
    root = tmp_path_factory.mktemp("builds")
    write_shape_pairs(root / "data", images=40, seed=0)
    flags = "--held-out=0.3", "--image-size=64"
    build(root / "data", root / "plain", *flags)
    build(root / "data", root / "shards", *flags, "--hard-negatives")
    return root


def test_the_flag_only_adds_shards_and_their_colours_are_in_the_stored_pixels(builds):
    shards = builds / "shards"
    added = contents(shards, "**/*.tar").items() - contents(builds / "plain", "**/*.tar").items()
    assert [name for name, _ in added] == ["visual_genome/phrases-00000.tar"]
    inspect(["verify", str(shards)])  # which would find a held-out photo among them
    regions = records(shards, "visual_genome/phrases-*")
    skills = Counter(phrase["skill"] for region in regions for phrase in region["phrases"])
    assert set(skills) == {"relation", "attribute", "position", "size", "negation"}
    for region in regions:
        crop = pixels(region["members"][region["crop"]["images"][0]])
        for phrase in (phrase for phrase in region["phrases"] if phrase["skill"] == "attribute"):
            *_, colour, _shape = phrase["text"].split()
            assert np.abs(crop - COLOURS[colour].rgb).max(2).min() < 45


def test_phrases_count_toward_the_graph_part_of_the_batch(builds, tmp_path):
    train.main(
        [f"--shards={builds}/shards", f"--output={tmp_path}", "--backbone=tiny", "--steps=3"]
    )
    for row in json_lines(tmp_path / "metrics.jsonl"):
        assert row["mix"]["phrases"] > 0 and row["mix"]["coco"] == 8
        assert sum(row["mix"].values()) == 32


def test_no_hard_negative_is_a_fact_of_the_first_100_photos(real_data, tmp_path):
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
    objects = {
        image["image_id"]: image["attributes"]
        for image in json.loads((folder / "attributes.json").read_text())
    }
    skills = Counter()
    for region in regions:
        photo, left, top, right, bottom = map(int, re.findall(r"\d+", region["crop"]["id"]))
        shown = [
            obj
            for obj in objects[photo]
            if left - obj["w"] < obj["x"] < right and top - obj["h"] < obj["y"] < bottom
        ]
        annotated = {f"a photo of {name(obj)}" for obj in shown}
        annotated |= {
            f"a photo of {attribute.lower().strip()} {name(obj)}"
            for obj in shown
            for attribute in obj.get("attributes", [])
        }
        for phrase in region["phrases"]:
            skills[phrase["skill"]] += 1
            for negative in phrase["near_misses"]:
                assert (photo, negative) not in true
                assert negative not in annotated and negative != phrase["text"]
                if phrase["skill"] == "relation":
                    assert not re.search(" (near|and|with|next to|beside) ", negative)
    assert len(skills) == 5 and min(skills.values()) > 50
