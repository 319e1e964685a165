"""No held-out fact is in training, as the model sees it: by its tokens and its pixels."""

import json
import shutil
from itertools import product
from random import Random

import open_clip
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from pipeline.graph import splits
from pipeline.shards.__main__ import main as inspect
from schemas.seen_data import text_hash
from schemas.texts import split_key, text_key
from tests.support.helpers import (
    ROOT,
    build,
    contents,
    edit_json,
    photo,
    records,
    refusal,
    report,
    triplets,
    write,
)
from tests.support.own_graphs import HEADER, saved
from tests.support.own_graphs import build as build_graph
from tests.support.runs import flags, links
from trainer import evaluate, export, finetune, train

LONG = "very " * 80
WORDINGS = [
    "item {}, oak",
    "Item {} , OAK",
    "item {}&#44; oak",
    "\uff49tem {}, oak",
    "{} " + LONG + "x",
]
WORDINGS += ["{} " + LONG + "y", "thing {}", "{} " + "语" * 80 + "a", "{} " + "语" * 80 + "b"]


def seen_pairs(shards, pattern):
    """Returns every two ends that the model could see linked, as open_clip's tokens or as bytes."""

    def forms(entity, record):
        texts = map(tuple, open_clip.tokenize(entity["texts"]).tolist()) if entity["texts"] else ()
        return [*texts, *(record["members"][name] for name in entity["images"])]

    pairs = set()
    for record in records(shards, pattern):
        nodes = [forms(e, record) for e in record.get("nodes") or (record["head"], record["tail"])]
        for edge in record.get("edges", [{"head": 0, "tail": 1}]):
            pairs.update(map(frozenset, product(nodes[edge["head"]], nodes[edge["tail"]])))
    return pairs


def catalogue(folder, seed, products=120):
    """Writes a graph in which many ids share few texts and images, and some facts are reversed."""
    random = Random(seed)
    entities, rows = [], []
    for n in range(products):
        kind = random.randrange(products // 3)
        write(folder / f"{n}.png", photo(kind) + bytes(n % 3))  # other bytes, the same pixels
        text, image = random.choice(WORDINGS).format(kind), f"{n}.png"
        entities.append((f"P{n}", *random.choice([(text, ""), ("", image), (text, image)])))
        if random.random() < 0.2:
            entities.append((f"P{n}", f"also {kind}", ""))
        rows.append((f"P{n}", "has the colour", f"colour {kind % 7}"))
        if random.random() < 0.3:
            rows.append((f"colour {kind % 7}", "is the colour of", f"P{n}"))
    write(folder / "entities.csv", saved([("id", "text", "image"), *entities]))
    write(folder / "facts.csv", saved([HEADER, *rows]))
    return folder


@settings(max_examples=6)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_no_held_out_fact_is_in_training(tmp_path_factory, seed):
    root = tmp_path_factory.mktemp("catalogue")
    options = "--held-out=0.3", f"--seed={seed}", "--image-size=16", "--triplets-per-subgraph=2"
    shards = build_graph(catalogue(root / "in", seed), root / "shards", *options)
    held_out, training = (seen_pairs(shards, x) for x in ("held_out/*/*", "graph/[ts]*"))
    assert held_out and training and held_out.isdisjoint(training)
    inspect(["verify", str(shards)])


def test_verify_reports_an_overlap_by_texts_and_such_a_build_still_trains(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(splits, "_split_labels", lambda *_: {})  # as earlier releases split: by id
    shards = build_graph(catalogue(tmp_path / "in", 0), tmp_path / "shards", "--held-out=0.3")
    assert "failed verification" in refusal(inspect, ["verify", str(shards)])
    assert "held-out triplets overlap with training" in capsys.readouterr().out
    train.main(flags(shards, tmp_path / "run", steps=1))
    result = links(capsys, shards, f"--checkpoint={tmp_path}/run")
    counts = report(shards, "graph")["counts"]
    assert 0 < result["seen_items"] == counts["test"] - result["items"]


def test_a_supplied_split_is_scored_whole_and_verify_counts_its_overlap(tmp_path, capsys):
    write(tmp_path / "in/entities.csv", "id,text\np1,a mug\np2,A mug\n")
    write(tmp_path / "in/train.csv", saved([HEADER, ("p1", "is", "red"), ("a", "is", "b")]))
    rows = [("p2", "is", "red"), ("b", "has", "a"), ("a", "is", "red")]
    write(tmp_path / "in/test.csv", saved([HEADER, *rows]))
    shards = build_graph(tmp_path / "in", tmp_path / "shards")
    inspect(["verify", str(shards)])
    text = capsys.readouterr().out
    assert "2 of 3 held-out triplets overlap" in text and "1 are the same fact" in text
    train.main(flags(shards, tmp_path / "run", steps=1))
    result = links(capsys, shards, f"--checkpoint={tmp_path}/run")
    assert result["items"] == 3 and "1 of these triplets" in result["notes"][0]


def test_equal_images_and_glosses_of_the_public_graphs_fall_on_one_side(loose, tmp_path):
    originals = sorted(loose.glob("visual_genome/*/*.jpg"))
    for path in originals:
        write(path, originals[0].read_bytes())

    def same_glosses(nodes):
        for number, node in enumerate(nodes.values()):
            node["gl"] = [f"gloss {number // 4}"]

    edit_json(loose / "visualsem/nodes.v2.json", same_glosses)
    options = "--held-out=0.4", "--triplets-per-node=3", "--image-size=16"
    shards = build(loose, tmp_path / "shards", "--sources", "visualsem", "visual_genome", *options)
    held_out = seen_pairs(shards, "held_out/visualsem/*")
    assert held_out and held_out.isdisjoint(seen_pairs(shards, "visualsem/*"))
    assert not records(shards, "held_out/visual_genome/*")


def test_texts_that_are_cut_short_are_counted_and_so_are_those_made_equal(tmp_path, capsys):
    hundred_tokens = "7" * 100
    heads = [
        LONG + "a",
        LONG + "b",
        "a " + LONG,
        hundred_tokens + "1",
        hundred_tokens + "2",
        "qz" * 99,
    ]
    table = write(tmp_path / "g.csv", saved([HEADER, *((head, "is", "x") for head in heads)]))
    shards = build_graph(table, tmp_path / "shards", "--held-out=0")
    assert "5 texts have over 75 words" in (note := report(shards, "graph")["notes"][-1])
    assert "tell 4 of them apart" in note
    train.main(flags(shards, tmp_path / "run", steps=1))
    assert "cuts 6 texts short, and can then no longer tell 4" in capsys.readouterr().err


def test_texts_that_only_start_alike_are_split_apart(tmp_path):
    start = "A high resolution studio photograph on a plain white background that shows the product"
    rows = [(f"{start} called item {n}", "is", "red") for n in range(60)]
    table = write(tmp_path / "g.csv", saved([HEADER, *rows]))
    shards = build_graph(table, tmp_path / "out", "--held-out=0.3")
    assert 5 < len(records(shards, "held_out/*/*")) < 35


def test_a_trained_fact_is_known_under_another_first_text(tmp_path, capsys):
    for name, order in (("first", ("name", "alias")), ("other", ("alias", "name"))):
        texts = [(f"p{n}", f"{word} {n}") for n in range(30) for word in order]
        write(tmp_path / name / "entities.csv", saved([("id", "text"), *texts]))
        rows = [(f"p{n}", "is", "red") for n in range(30)]
        write(tmp_path / name / "facts.csv", saved([HEADER, *rows]))
    first = build_graph(tmp_path / "first", tmp_path / "a", "--held-out=0")
    train.main(flags(first, tmp_path / "run", steps=1))
    other = build_graph(tmp_path / "other", tmp_path / "b", "--held-out=0.5")
    assert "was trained on all" in refusal(links, capsys, other, f"--checkpoint={tmp_path}/run")


def test_exclude_keeps_an_own_graphs_images_out_and_their_copies_too(tmp_path):
    names = ["a.png", "sub/b.png", "copy.png", "000000000007.jpg", "other/b.png", "c.png"]
    for name, number in zip(names, (0, 1, 0, 2, 3, 4), strict=True):
        write(tmp_path / "in" / name, photo(number))
    rows = [(name, "shows", "a barn") for name in [*names[:-1], "p1"]]
    write(tmp_path / "in/facts.csv", saved([HEADER, *rows]))
    write(tmp_path / "in/entities.csv", "id,text,image\np1,a lamp,c.png\n")
    write(tmp_path / "tests/same-as-c.png", photo(4))
    listing = write(
        tmp_path / "out.txt", "A.PNG\nD:\\old\\sub\\b.png\ncoco:7 \ntests/same-as-c.png\n"
    )
    shards = build_graph(
        tmp_path / "in", tmp_path / "shards", "--held-out=0", f"--exclude={listing}"
    )
    ends = [e for r in records(shards, "graph/*") for e in r.get("nodes") or (r["head"],)]
    assert {end["id"] for end in ends if end["images"]} == {"graph:other/b.png"}
    assert report(shards, "graph")["left_out"] == {"excluded": 4}
    assert len(triplets(shards, "graph")) == 2


def test_exclude_reaches_cc3m_and_visualsem_and_is_refused_without_images(loose, tmp_path):
    nodes = json.loads((loose / "visualsem/nodes.v2.json").read_text())
    id, node = next(iter(nodes.items()))
    listing = write(tmp_path / "out.txt", ".jpg\n".join([*node["ims"], "000000003", ""]))
    flag = f"--exclude={listing}"
    shards = build(loose, tmp_path / "shards", "--sources", "cc3m", "visualsem", flag)
    assert report(shards, "cc3m")["left_out"] == {"excluded": 1}
    heads = [r["head"] for r in triplets(shards, "visualsem") if r["head"]["id"] == id]
    assert heads and not any(head["images"] for head in heads)
    assert "would be ignored" in refusal(build, loose, tmp_path / "x", "--sources=conceptnet", flag)


@pytest.mark.slow
def test_trained_facts_are_remembered_through_init_fine_tuning_and_export(
    world, tasks, tmp_path, capsys
):
    first, other = (
        build(world, tmp_path / name, "--sources=conceptnet", "--held-out=0.4", f"--seed={seed}")
        for seed, name in enumerate(("first", "other"))
    )
    train.main(flags(first, tmp_path / "a", steps=1))
    coco = build(world, tmp_path / "coco", "--sources=coco")
    train.main([*flags(coco, tmp_path / "b", steps=1), f"--init={tmp_path}/a"])
    paths = f"--data={tasks}/glue/RTE", f"--checkpoint={tmp_path}/b", f"--output={tmp_path}/c"
    finetune.main(["glue", *paths, "--steps=1"])
    export.main([f"--checkpoint={tmp_path}/c", f"--output={tmp_path}/d"])
    trained = seen_pairs(first, "conceptnet/*")
    tests = [r for r in records(other, "held_out/*/*") if r["split"] == "test"]
    ends = (open_clip.tokenize(r["head"]["texts"] + r["tail"]["texts"]).tolist() for r in tests)
    leaked = sum(frozenset(map(tuple, pair)) in trained for pair in ends)
    for role in ("--checkpoint", "--baseline"):
        result = links(capsys, other, f"{role}={tmp_path}/d")
        assert (result["seen_items"], result["items"]) == (leaked, len(tests) - leaked) and leaked
    train.main([*flags(other, tmp_path / "e", steps=1), f"--init={tmp_path}/d"])
    assert "dev triplets of conceptnet that an earlier run" in capsys.readouterr().err
    whole = links(capsys, other, f"--checkpoint={tmp_path}/d", "--include-seen")
    assert whole["items"] == len(tests) and "NOT A CLEAN RESULT" in whole["notes"][0]
    assert links(capsys, first, f"--checkpoint={tmp_path}/d")["seen_items"] == 0


def test_a_model_of_an_earlier_format_passes_on_that_its_facts_are_unknown(
    shards, tmp_path, capsys
):
    shutil.unpack_archive(ROOT / "tests/formats/2.zip", tmp_path)
    train.main([*flags(shards, tmp_path / "new", steps=1), f"--init={tmp_path}/run"])
    result = links(capsys, shards, f"--checkpoint={tmp_path}/new", "--sources=conceptnet")
    assert "NOT KNOWN TO BE CLEAN" in result["notes"][0]


def test_a_text_task_leaves_out_what_was_trained_on(tmp_path, capsys):
    header = "sentence1\tsentence2\tlabel\n"
    write(tmp_path / "RTE/train.tsv", header + "a dog\tan animal\tentailment\nx\ty\tentailment\n")
    rows = "A  Dog\tan animal\tentailment\ny\tx\tentailment\na dog\tx\tnot_entailment\n"
    write(tmp_path / "RTE/dev.tsv", header + rows)
    task, run = ["glue", f"--data={tmp_path}/RTE"], tmp_path / "run"
    finetune.main([*task, f"--output={run}", "--backbone=tiny", "--steps=1"])
    capsys.readouterr()
    evaluate.main([*task, f"--checkpoint={run}", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["items"], result["seen_items"], result["may_include_seen"]) == (1, 2, False)
    assert "texts of all 2" in refusal(
        evaluate.main, [*task, f"--checkpoint={run}", "--split=train"]
    )


@pytest.mark.parametrize("source", ["cc3m", "coco", "visual_genome"])
def test_a_trained_image_of_any_source_is_known_under_another_name(loose, tmp_path, source):
    shards = build(loose, tmp_path / "shards", f"--sources={source}", "--held-out=0")
    train.main(flags(shards, tmp_path / "run", steps=1))
    write(tmp_path / "mine/a.jpg", contents(loose / source, "*/*3.jpg").popitem()[1])
    table = write(tmp_path / "mine/t.csv", "image,text\na.jpg,x\n")
    words = ["retrieval", f"--data={table}", f"--checkpoint={tmp_path}/run"]
    assert "images of all 1" in refusal(evaluate.main, words)


def test_a_text_task_says_when_an_earlier_format_hides_what_was_trained_on(tasks, tmp_path, capsys):
    shutil.unpack_archive(ROOT / "tests/formats/2.zip", tmp_path)
    for path in (
        tmp_path / "export/knowledge_clip.json",
        *tmp_path.rglob("checkpoint.json"),
    ):
        edit_json(path, lambda metadata: metadata.update(tasks=["glue/RTE"]))
    for model in ("run", "export"):
        evaluate.main(["glue", f"--data={tasks}/glue/RTE", f"--checkpoint={tmp_path / model}"])
        assert "NOT KNOWN TO BE CLEAN" in capsys.readouterr().out


@given(
    st.lists(st.text("aAb 1,'s_&;é\u2019语-", max_size=6), min_size=2, max_size=2),
    st.integers(0, 90),
)
def test_texts_with_equal_tokens_have_one_key_in_the_split_and_in_the_history(ends, repeats):
    first, second = ("7 b " * repeats + end for end in ends)
    assert text_hash(first) == xxh3_64_intdigest(text_key(first).encode())
    for other in (second, first.upper(), f" {first}".replace(",", " , ")):
        if open_clip.tokenize(first).equal(open_clip.tokenize(other)):
            assert (split_key(first), text_hash(first)) == (split_key(other), text_hash(other))
