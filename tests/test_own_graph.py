"""A user's own graph, from tables to shards."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, contents, encoded, pixels, records, refusal, rejects, report, write
from PIL import Image

from pipeline.build import main as build_main
from pipeline.job import Job
from pipeline.settings import OwnGraph, Settings
from pipeline.shards.__main__ import main as inspect
from pipeline.workspace import Workspace
from trainer import evaluate, train

FACTS = [("007", "MadeOf", "Oak, oiled"), ("07", "MadeOf", "steel"), ("007", "goes_with", "07")]
ENTITIES = [("007", 'a 40" table', "table.jpg"), ("07", "a lamp", ""), ("9", "", "sub/rug.png")]


def build(graph, output, *flags):
    build_main([f"--graph={graph}", f"--output={output}", *map(str, flags)])
    return output


def saved(rows, mark=",", end="\n", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=mark, lineterminator=end, **options).writerows(rows)
    return file.getvalue()


def shop(folder, facts=None, entities=None):
    write(folder / "facts.csv", facts or saved([("head", "relation", "tail"), *FACTS]))
    write(folder / "entities.csv", entities or saved([("id", "text", "image"), *ENTITIES]))
    write(folder / "table.jpg", encoded(Image.new("RGB", (60, 40), "red")))
    write(folder / "sub/rug.png", encoded(Image.new("RGB", (60, 40), "blue"), "PNG"))
    return folder


def stored(shards, split=None):
    found = records(shards, "**/graph/triplets-*.tar")
    found = [r for r in found if split in (None, r["split"])]
    return sorted((r["head"]["id"], r["relation"], r["tail"]["id"]) for r in found)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    return build(shop(root / "in"), root / "shards", "--held-out=0")


def test_ids_texts_pictures_and_pairs(clean):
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


@pytest.mark.parametrize(
    "facts",
    [
        "\ufeff" + saved([("Subject", "Predicate", "Object"), *FACTS, ("", "", "")], ";", "\r\n"),
        "Our products\n\n" + saved([("Tail", "note", "Head", "Relation")] + [
            (t.upper(), "x", f" {h} ", r) for h, r, t in FACTS[::-1]
        ], "\t"),
        saved(FACTS, quoting=csv.QUOTE_ALL),
        "Our products,,\n" + saved(FACTS),
    ],
)  # fmt: skip
def test_tables_as_spreadsheets_save_them_give_the_same_shards(clean, tmp_path, facts):
    entities = saved([("Picture", "SKU", "Title"), *((p, id, t) for id, t, p in ENTITIES)], ";")
    graph = shop(tmp_path / "in", facts, entities.replace("sub/rug", "Sub\\Rug"))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    assert contents(shards, "**/*.tar") == contents(clean, "**/*.tar")


def test_parquet_and_tables_named_by_flags_give_the_same_shards(clean, tmp_path):
    pictures = shop(tmp_path / "pictures")
    columns = dict(zip(("head", "relation", "tail"), zip(*FACTS, strict=True), strict=True))
    pq.write_table(pa.table(columns), tmp_path / "g.parquet")
    entities = (pictures / "entities.csv").rename(tmp_path / "products.csv")
    flags = f"--entities={entities}", f"--images={pictures}", "--held-out=0"
    shards = build(tmp_path / "g.parquet", tmp_path / "shards", *flags)
    assert contents(shards, "**/*.tar") == contents(clean, "**/*.tar")


def test_faulty_rows_are_listed_and_never_become_texts(tmp_path):
    rows = [("7", "is", "x"), ("123", "is", "x"), ("07", "", "x"), ("07", "is", "x", "y")]
    rows += [("gone.jpg", "is", "x"), ("07", "since", "1999")]
    graph = shop(tmp_path / "in", saved([("head", "relation", "tail"), *FACTS, *rows]))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    assert [(r["place"], r["reason"]) for r in rejects(shards) if r["rows"]] == [
        ("line 5", "id_with_other_leading_zeros"),
        ("line 6", "id_not_in_entity_table"),
        ("line 7", "cell_empty"),
        ("line 8", "row_malformed"),
        ("a triplet with graph:gone.jpg", "image_missing"),
    ]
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
    shards = build(write(tmp_path / "g.csv", saved(rows)), tmp_path / "shards", "--held-out=0.3")
    sides = [{frozenset(row[::2]) for row in stored(shards, s)} for s in ("train", "dev", "test")]
    assert sum(map(len, sides)) == 200 and all(len(side) > 15 for side in sides)


@pytest.mark.parametrize(
    ("name", "text", "flags", "cause"),
    [
        ("g.tsv", "IsA\tdog\tanimal\nIsA\tcat\tpet\n", [], "--columns relation head tail"),
        ("g.csv", "item,relation,thing\na,is,b\nc,is,d\n", [], "may be a header"),
        ("g.csv", "item,link,thing\n" + "a,is,b\nc,is,d\n" * 3, [], "may be a header"),
        ("g.csv", "a,is,b\n", ["--hard-negatives"], "needs Visual Genome"),
        ("g.csv", "a,b\nc,d\n", [], "needs a header row"),
        ("g.xlsx", "PK", [], "Save each sheet as CSV"),
        ("g.csv", "a,is,b\n", ["--columns", "head", "tail"], "--columns must name"),
        ("g.csv", "a,is,b\n", ["--entities=nowhere.csv"], "--entities nowhere.csv does not exist"),
        ("g.csv", "a,is,b\n", [f"--images={ROOT}/docs"], "no table names a picture"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, name, text, flags, cause):
    assert cause in refusal(build, write(tmp_path / name, text), tmp_path / "shards", *flags)


def test_a_table_of_relations_with_no_rows_is_refused(tmp_path):
    relations = write(tmp_path / "names.csv", "relation,phrase\n")
    facts = write(tmp_path / "g.csv", "head,relation,tail\na,R1,b\n")
    message = refusal(build, facts, tmp_path / "shards", f"--relations={relations}")
    assert "names.csv gives no relation a phrase" in message


def test_an_unfinished_build_sees_that_a_picture_outside_its_folder_has_changed(tmp_path):
    picture = write(tmp_path / "elsewhere/a.jpg", "one")
    graph = OwnGraph(str(write(tmp_path / "in/g.csv", f"head,relation,tail\n{picture},is,red\n")))
    job = Job(None, Workspace(f"{tmp_path}/out"), ("graph",), Settings(), frozenset(), 1, 1, graph)
    before, again = (job.plan("graph")[0].fingerprint for _ in range(2))
    write(picture, "another")
    assert before == again != job.plan("graph")[0].fingerprint


def test_evaluation_knows_the_graphs_pictures_by_their_bytes(clean, tmp_path):
    train.main([f"--shards={clean}", f"--output={tmp_path}/run", "--backbone=tiny", "--steps=1"])
    table = write(shop(tmp_path) / "t.csv", "image,text\ntable.jpg,a table\n")
    flags = ["retrieval", f"--data={table}", f"--checkpoint={tmp_path}/run"]
    assert "was trained on the pictures of all 1" in refusal(evaluate.main, flags)


def test_wn18rr_keeps_its_official_split(real_data, tmp_path):
    folder = real_data / "wn18rr"
    found = records(build(folder, tmp_path), "**/graph/triplets-*.tar")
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
        for r in found
    )


def test_ckbc_is_read_in_its_own_order(real_data, tmp_path):
    folder = real_data / "conceptnet/ckbc_100k"
    found = report(build(folder, tmp_path, "--columns", "relation", "head", "tail"), "graph")
    rows = {
        tuple(" ".join(c.split()) for c in line.split("\t"))
        for line in (folder / "train.txt").read_text().splitlines()
    }
    assert found["counts"]["triplets"] == sum(head != tail for _, head, tail in rows)
    assert found["by_relation"]["used for"] == sum(r == "UsedFor" and h != t for r, h, t in rows)


def test_the_guide_runs_as_written(tmp_path, monkeypatch, capsys):
    """With the tiny model and a few steps, on a synthetic shop."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-graph.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    products, facts = (text for kind, text in blocks if kind == "csv")
    write(tmp_path / "shop/products.csv", products)
    write(tmp_path / "shop/facts.csv", facts)
    for name in re.findall(r"\S+?,?(\w+\.jpg)", products):
        write(tmp_path / f"shop/photos/{name}", encoded(Image.effect_noise((50, 50), 50)))
    lines = "".join(text for kind, text in blocks if kind == "sh").replace("\\\n", "").splitlines()
    for _, *words in map(shlex.split, lines):
        words += ["--backbone=tiny", "--steps=3"] * ("trainer.train" in words)
        result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    exec(next(text for kind, text in blocks if kind == "python"), {})
    assert ".jpg" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/shards/manifest.json").read_text())["shards"]
