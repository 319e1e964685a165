"""A user's own graph, from tables to shards."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
from collections import Counter

import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, contents, encoded, facts, pixels, records, refusal, rejects, report, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline.build import main as build_main
from pipeline.exclusions import Exclusions
from pipeline.job import Job
from pipeline.settings import OwnGraph, Settings
from pipeline.shards.__main__ import main as inspect
from pipeline.synthetic.formats import pack
from pipeline.workspace import Workspace
from trainer import evaluate, train

HEADER = ("head", "relation", "tail")
FACTS = [("007", "MadeOf", "Oak, oiled"), ("07", "MadeOf", "steel"), ("007", "goes_with", "07")]
ENTITIES = [("007", 'a 40" table', "table.jpg"), ("07", "a lamp", ""), ("9", "", "sub/rug.png")]

ONE_FACT, IN_ORDER = "head,relation,tail\na,is,b\n", ["--columns", *HEADER]
GEPHI = "Source,Target,Type,Id,Label,timeset\nheron,carp,Directed,0,eats,\n"
UNKNOWN_HEADER = (
    "Ding,Art,Wert\ntea,colour,red\nrice,colour,white\ntea,home,hills\nrice,home,plain\n"
)
KNOWN_FACTS = ["rice colour white", "rice home plain", "tea colour red", "tea home hills"]


def build(graph, output, *flags):
    build_main([f"--graph={graph}", f"--output={output}", *map(str, flags)])
    return output


def saved(rows, mark=",", end="\n", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=mark, lineterminator=end, **options).writerows(rows)
    return file.getvalue()


def shop(folder, table=None, entities=None):
    write(folder / "facts.csv", table or saved([("head", "relation", "tail"), *FACTS]))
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
    "table",
    [
        "\ufeff" + saved([("Subject", "Predicate", "Object"), *FACTS, ("", "", "")], ";", "\r\n"),
        "Our products\n\n" + saved([("Tail", "note", "Head", "Relation")] + [
            (t.upper(), "x", f" {h} ", r) for h, r, t in FACTS[::-1]
        ], "\t"),
        saved(FACTS, quoting=csv.QUOTE_ALL),
        "Our products,,\n" + saved(FACTS),
    ],
)  # fmt: skip
def test_tables_as_spreadsheets_save_them_give_the_same_shards(clean, tmp_path, table):
    entities = saved([("Picture", "SKU", "Title"), *((p, id, t) for id, t, p in ENTITIES)], ";")
    graph = shop(tmp_path / "in", table, entities.replace("sub/rug", "Sub\\Rug"))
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


@pytest.mark.parametrize(
    ("name", "text", "flags", "cause"),
    [
        ("g.tsv", "IsA\tdog\tanimal\nIsA\tcat\tpet\n", [], "give the order"),
        ("g.csv", UNKNOWN_HEADER, [], "--columns head=HEADING"),
        ("g.csv", UNKNOWN_HEADER, IN_ORDER, "may be a header or a fact"),
        ("g.csv", "item,relation,thing\na,is,b\n", IN_ORDER, "'head=item'"),
        ("g.csv", GEPHI, [], "'Type' and 'Label'"),
        ("g.csv", "Source,Target,Type\na,b,Directed\n", [], "relation could be"),
        ("g.csv", "item,relation,thing,start,end\na,is,b,1,2\n", [], "'start', or 'item'"),
        ("g.csv", "entity,property,value,source\na,is,b,wiki\n", [], "'source', or 'entity'"),
        ("g.csv", "drug,relation,target,source\na,is,b,wiki\n", [], "'source', or 'drug'"),
        ("g.csv", "id,property,value,source\na,is,b,wiki\n", [], "'source', or 'id'"),
        ("g.txt", "2\n0 1 0\n2 1 0\n", IN_ORDER, "spaces do not"),
        ("g.csv", ONE_FACT, ["--hard-negatives"], "only for visual_genome"),
        ("g.csv", "a,b\nc,d\n", [], "needs a header row"),
        ("g.xlsx", "PK", [], "Save each sheet as CSV"),
        ("g.csv", ONE_FACT, ["--columns", "head", "tail"], "--columns must name"),
        ("g.csv", ONE_FACT, ["--columns", "haed=x"], "must be ROLE=HEADING"),
        ("g.csv", ONE_FACT, ["--columns", "id=SKU"], "no table has id"),
        ("g.csv", ONE_FACT, ["--entities=nowhere.csv"], "--entities nowhere.csv does not exist"),
        ("g.csv", ONE_FACT, [f"--images={ROOT}/docs"], "no table names a picture"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, name, text, flags, cause):
    assert cause in refusal(build, write(tmp_path / name, text), tmp_path / "shards", *flags)
    assert not (tmp_path / "shards").exists()


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (GEPHI, ["--columns", "relation=Label"], ["heron eats carp"]),
        (GEPHI, ["--columns", "head", "tail", "_", "_", "relation", "_"], ["heron eats carp"]),
        (UNKNOWN_HEADER, ["--columns", "head=Ding", "relation=Art", "tail=Wert"], KNOWN_FACTS),
        (UNKNOWN_HEADER, [*IN_ORDER, "--no-header"], sorted([*KNOWN_FACTS, "ding art wert"])),
        ("subject,predicate,object,source\na,is,b,wiki\n", [], ["a is b"]),
        ("source,target,relation,note\na,b,is,x\n", [], ["a is b"]),
        (",start,end,type,weight\n0,a,b,is,1\n", [], ["a is b"]),
        (ONE_FACT + "\ufeffHead,Relation,Tail\nc,is,d\n", [], ["a is b", "c is d"]),
        ("<Elm_Bay>\t<isIn>\t<North_Mark>\n", IN_ORDER, ["elm bay is in north mark"]),
        ("a,is,b; c\nd,is,e\n", IN_ORDER, ["a is b; c", "d is e"]),
    ],
)
def test_a_flag_or_a_known_header_says_which_column_is_which(tmp_path, text, flags, expected):
    shards = build(write(tmp_path / "g.csv", text), tmp_path / "shards", "--held-out=0", *flags)
    assert [" ".join(fact) for fact in facts(shards, "graph")] == expected


@settings(max_examples=15)
@given(data=st.data())
def test_a_table_written_in_any_ordinary_way_gives_the_same_shards(clean, tmp_path_factory, data):
    def written(header, rows):
        columns = data.draw(st.permutations(range(4)))
        case = data.draw(st.sampled_from([str, str.upper, str.title, " {} ".format]))
        rows = [(*row, "x; y") for row in rows] + [("",) * 4] * data.draw(st.integers(0, 2))
        rows = [(*map(case, header), "remark"), *data.draw(st.permutations(rows))]
        text = saved(
            [[row[n] for n in columns] for row in rows],
            data.draw(st.sampled_from(",;\t|")),
            end := data.draw(st.sampled_from(["\n", "\r\n", "\r"])),
            quoting=data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        )
        above = data.draw(
            st.sampled_from(["", "\ufeff", "Shop, 2026\n\n", "sep=;\n", "# a\n# b\n"])
        )
        return above.replace("\n", end) + text

    header = data.draw(st.sampled_from([HEADER, ("subject", "predicate", "object")]))
    root = tmp_path_factory.mktemp("written")
    graph = shop(root / "in", written(header, FACTS), written(("id", "text", "image"), ENTITIES))
    assert contents(build(graph, root / "shards", "--held-out=0")) == contents(clean)


def test_the_build_says_how_it_understood_its_input(tmp_path, capsys):
    table = "Our shop\n" + saved([("Subject", "Predicate", "Object", "Price"), *FACTS])
    build(shop(tmp_path / "in", table), tmp_path / "shards")
    account = capsys.readouterr().err.partition("tasks written")[0]
    assert "in/facts.csv has 3 rows: head from column 'Subject'" in account
    assert "'Price' not used, 'Our shop' taken as a title" in account
    assert "Found 2 of the 2 images" in account and "('a lamp', made of, 'steel')" in account


def test_kg_berts_layout_needs_no_flag_and_a_strangers_table_stays_out(tmp_path, capsys):
    files = {
        "train.tsv": "ea\tra\teb\n",
        "entities.txt": "ea\neb\n",
        "relations.txt": "ra\n",
        "entity2text.txt": "ea\tviolin, a fiddle\neb\tinstrument, a device\n",
        "relation2text.txt": "ra\tis a kind of\n",
        "other/test.csv": ONE_FACT,
    }
    for name, text in files.items():
        write(tmp_path / "in" / name, text)
    shards = build(tmp_path / "in", tmp_path / "shards")
    assert facts(shards, "graph") == [("violin, a fiddle", "is a kind of", "instrument, a device")]
    assert "Not reading in/entities.txt, in/relations.txt, in/other/test" in capsys.readouterr().err
    write(tmp_path / "in/nodes.csv", "id,label\nea,x\n")
    assert "Choose with --entities" in refusal(build, tmp_path / "in", tmp_path / "again")


def test_three_bare_files_are_a_benchmark_only_with_the_relation_in_the_middle(tmp_path):
    for name in ("train", "valid", "test"):
        write(tmp_path / f"usual/{name}.txt", f"a\tis\t{name}\nb\tis\tx\n")
        write(tmp_path / f"other/{name}.txt", f"is\ta\t{name}\nis\tb\tx\n")
    assert report(build(tmp_path / "usual", tmp_path / "shards"), "graph")["counts"]["test"] == 2
    assert "give the order" in refusal(build, tmp_path / "other", tmp_path / "more")


@pytest.mark.parametrize(
    ("entities", "cause"),
    [("Artikel,Preis\na,9\n", "id=HEADING"), ("sku,name,product_id\na,b,c\n", "two columns")],
)
def test_an_entity_table_is_not_guessed_at_either(tmp_path, entities, cause):
    assert cause in refusal(build, shop(tmp_path / "in", ONE_FACT, entities), tmp_path / "shards")


def test_a_description_that_ends_in_a_file_name_costs_no_fact(tmp_path):
    entities = "id,name,description\na,logo pack,Our logo as a vector file named logo.svg\n"
    shards = build(shop(tmp_path / "in", ONE_FACT, entities), tmp_path / "shards", "--held-out=0")
    assert facts(shards, "graph") == [("logo pack", "is", "b")]
    assert [row["reason"] for row in rejects(shards)] == ["text_is_file_name"]


def test_a_file_name_is_never_a_text(tmp_path):
    names = ["a.jfif", "b.HEIC", "c.avif", "gone.webp", "scan.pdf", "raw.CR2", "x.jpg?w=9", "e.png"]
    table = saved([HEADER, *((name, "shows", "a barn") for name in names)])
    graph = shop(tmp_path / "in", table, "id,text\ne.png,\n")
    pillow_heif.register_heif_opener()
    for name, kind in zip(
        names, ["JPEG", "HEIF", "AVIF", None, None, "TIFF", None, "PNG"], strict=True
    ):
        if kind:
            write(graph / name, encoded(Image.new("RGB", (64, 64), "red"), kind))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    found = records(shards, "graph/triplets-*")
    assert sorted(r["head"]["id"][6:] for r in found) == ["a.jfif", "b.HEIC", "c.avif", "e.png"]
    for record in found:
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


def test_a_table_of_relations_with_no_rows_is_refused(tmp_path):
    relations = write(tmp_path / "names.csv", "relation,phrase\n")
    table = write(tmp_path / "g.csv", "head,relation,tail\na,R1,b\n")
    message = refusal(build, table, tmp_path / "shards", f"--relations={relations}")
    assert "names.csv gives no relation a phrase" in message


def test_an_unfinished_build_sees_that_a_picture_outside_its_folder_has_changed(tmp_path):
    picture = write(tmp_path / "elsewhere/a.jpg", "one")
    graph = OwnGraph(str(write(tmp_path / "in/g.csv", f"head,relation,tail\n{picture},is,red\n")))
    job = Job(None, Workspace(f"{tmp_path}/out"), ("graph",), Settings(), Exclusions(), 1, 1, graph)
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
    products, table = (text for kind, text in blocks if kind == "csv")
    write(tmp_path / "shop/products.csv", products)
    write(tmp_path / "shop/facts.csv", table)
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
