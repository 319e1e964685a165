"""Work and output size grow no faster than the input.

These tests count calls and bytes. benchmarks/growth.py measures the time.
"""

import cProfile
import pstats
import re

from pipeline.config import Settings
from pipeline.sources.visual_genome.boxes import Box
from pipeline.sources.visual_genome.hard_negatives.phrases import PhraseGenerator
from pipeline.sources.visual_genome.hard_negatives.scene_graph import SceneGraph, SceneObject
from schemas.io.folders import Folder
from schemas.io.image_finder import find_images
from tests.support.helpers import contents, records, write
from tests.support.own_graphs import HEADER, build, saved


def count_calls(function, *arguments):
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls


def test_finding_images_that_share_one_name(tmp_path):
    def work(count):
        root = tmp_path / str(count)
        cells = [f"sku{n}/main.jpg" for n in range(count)]
        for cell in cells:
            write(root / cell, "x")
        cells += [f"/old/{cell}" for cell in cells] + ["main.jpg"]
        return count_calls(find_images, cells, str(root), lambda: Folder(str(root)), True)

    assert work(500) < 11 * work(50)


def test_hard_negatives_for_a_wall_of_windows():
    def work(count):
        corners = [(n % 40 * 20, n // 40 * 20) for n in range(count)]
        boxes = [Box(x, y, x + 18, y + 18) for x, y in corners]
        graph = SceneGraph([SceneObject(box, "window") for box in boxes], [])
        return count_calls(PhraseGenerator(graph, Box(0, 0, 800, 800), Settings(), 1).regions)

    assert work(800) < 4.4 * work(200)


def test_an_entity_with_many_texts_and_edges_keeps_them_all_in_the_announced_size(tmp_path, capsys):
    texts = [f"one of the many names of the hub, number {n}" for n in range(2000)]
    write(tmp_path / "in/entities.csv", saved([("id", "text"), *(("hub", text) for text in texts)]))
    write(
        tmp_path / "in/facts.csv", saved([HEADER, *(("hub", "has", f"x{n}") for n in range(2000))])
    )
    shards = build(tmp_path / "in", tmp_path / "shards")
    size = sum(map(len, contents(shards, "**/*.tar").values()))
    estimate = float(re.search(r"about (\S+) MB", capsys.readouterr().err)[1]) * 1e6
    assert size < 6e6 and 0.75 < estimate / size < 1.33
    stored = [record["head"]["texts"] for record in records(shards, "graph/triplets-*")]
    assert {text for kept in stored for text in kept} == set(texts)
    assert {kept[0] for kept in stored} == {texts[0]}
