"""A user's own graph, from its rows to shards: records, rejects, splits and the guide."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from PIL import Image

from pipeline.shards.__main__ import main as inspect
from tests.support.helpers import (
    ROOT,
    encoded,
    pixels,
    records,
    rejects,
    report,
    write,
)
from tests.support.own_graphs import FACTS, HEADER, build, saved, shop


def stored(shards, split=None):
    """Returns the stored triplets of one split, or of all, as head id, phrase and tail id."""
    return sorted(
        (record["head"]["id"], record["relation"], record["tail"]["id"])
        for record in records(shards, "**/graph/triplets-*.tar")
        if split in (None, record["split"])
    )


def test_ids_texts_images_and_pairs(clean):
    assert stored(clean) == [
        ("graph:007", "goes with", "graph:07"),
        ("graph:007", "made of", "text:oak, oiled"),
        ("graph:07", "made of", "text:steel"),
    ]
    for record in records(clean, "graph/triplets-*"):
        if (head := record["head"])["id"] == "graph:007":
            assert (head["texts"], head["degree"]) == (['a 40" table'], 2)
            assert pixels(record["members"][head["images"][0]]).mean((0, 1)).argmax() == 0
    (pair,) = records(clean, "graph/pairs-*")
    assert (pair["head"]["id"], pair["members"]["txt"]) == ("graph:007", b'a 40" table')
    assert len(records(clean, "graph/subgraphs-*")) == 1 and report(clean, "graph")["read"] == 4
    inspect(["verify", str(clean)])


def test_faulty_rows_are_listed_and_never_become_texts(tmp_path):
    rows = [("7", "is", "x"), ("123", "is", "x"), ("07", "", "x"), ("07", "is", "x", "y")]
    rows += [("gone.jpg", "is", "x"), ("07", "since", "1999")]
    graph = shop(tmp_path / "in", saved([("head", "relation", "tail"), *FACTS, *rows]))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    assert {(r["place"], r["reason"]) for r in rejects(shards) if r["rows"]} == {
        ("line 5", "id_with_other_leading_zeros"),
        ("line 6", "id_not_in_entity_table"),
        ("line 7", "cell_empty"),
        ("line 8", "row_malformed"),
        ("a triplet with graph:gone.jpg", "image_missing"),
    }
    assert ("graph:07", "since", "text:1999") in stored(shards)


@pytest.mark.parametrize("by_column", [False, True])
def test_a_supplied_split_is_kept_exactly(tmp_path, by_column):
    splits = {
        "train": [("a", "r", "b"), ("a", "r", "b"), ("c", "r", "c"), ("b", "r", "d")],
        "dev": [("b", "r", "a")],
        "test": [("a", "r", "b"), ("x", "r", "y")],
    }
    header = ("head", "relation", "tail", "split")
    every = [(*row, name.replace("dev", "Valid")) for name in splits for row in splits[name]]
    for name, rows in ({"triplets": [header, *every]} if by_column else splits).items():
        write(tmp_path / f"in/{name}.tsv", saved(rows, "\t"))
    shards = build(tmp_path / "in", tmp_path / "shards", "--held-out=0.9")
    for name, rows in splits.items():
        assert stored(shards, name) == sorted((f"text:{h}", r, f"text:{t}") for h, r, t in rows)
    assert "1 of its held-out triplets are also in training" in report(shards, "graph")["notes"][-1]
    nodes = {n["id"] for r in records(shards, "graph/subgraphs-*") for n in r["nodes"]}
    assert nodes == {"text:a", "text:b", "text:d"}
    inspect(["verify", str(shards)])


def test_without_a_split_each_pair_falls_on_one_side(tmp_path):
    rows = [row for n in range(200) for row in ((n, "is", f"N {n}"), (f"n {n}", "has", n))]
    shards = build(
        write(tmp_path / "g.csv", saved([HEADER, *rows])), tmp_path / "shards", "--held-out=0.3"
    )
    sides = [{frozenset(row[::2]) for row in stored(shards, s)} for s in ("train", "dev", "test")]
    assert sum(map(len, sides)) == 200 and all(len(side) > 15 for side in sides)


def test_wn18rr_keeps_its_official_split(real_data, tmp_path):
    folder = real_data / "wn18rr"
    triplets = records(build(folder, tmp_path), "**/graph/triplets-*.tar")
    phrases, texts = (
        dict(line.split("\t") for line in (folder / f"{name}2text.txt").read_text().splitlines())
        for name in ("relation", "entity")
    )
    expected = Counter(
        (split, f"graph:{h}", phrases[r], f"graph:{t}", " ".join(texts[t].split()))
        for split in ("train", "dev", "test")
        for h, r, t in map(str.split, (folder / f"{split}.tsv").read_text().splitlines())
    )
    assert expected == Counter(
        (r["split"], r["head"]["id"], r["relation"], r["tail"]["id"], *r["tail"]["texts"])
        for r in triplets
    )


def test_ckbc_is_read_in_its_own_order(real_data, tmp_path):
    folder = real_data / "conceptnet/ckbc_100k"
    summary = report(build(folder, tmp_path, "--columns", "relation", "head", "tail"), "graph")
    rows = {
        tuple(" ".join(c.split()) for c in line.split("\t"))
        for line in (folder / "train.txt").read_text().splitlines()
    }
    assert summary["counts"]["triplets"] == sum(head != tail for _, head, tail in rows)
    assert summary["by_relation"]["used for"] == sum(r == "UsedFor" and h != t for r, h, t in rows)


@pytest.mark.slow
def test_the_guide_runs_as_written(tmp_path, monkeypatch, capsys):
    """Runs each block of docs/own-graph.md, with the tiny model, three steps and noise images."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-graph.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    products, table = (text for kind, text in blocks if kind == "csv")
    write(tmp_path / "shop/products.csv", products)
    write(tmp_path / "shop/facts.csv", table)
    for name in re.findall(r"\S+?,?(\w+\.jpg)", products):
        write(tmp_path / f"shop/photos/{name}", encoded(Image.effect_noise((50, 50), 50)))
    lines = "".join(text for kind, text in blocks if kind == "sh").replace("\\\n", "").splitlines()
    for _, *words in map(shlex.split, lines):
        if "trainer.train" in words:
            words += ["--backbone=tiny", "--steps=3"]
        result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    exec(next(text for kind, text in blocks if kind == "python"), {})
    assert ".jpg" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/shards/manifest.json").read_text())["shards"]
