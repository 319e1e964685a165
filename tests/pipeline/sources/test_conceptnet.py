"""ConceptNet's lines, and the cleaning, split and subgraphs that every graph goes through."""

import gzip
import shutil
from math import ceil

import pytest

from pipeline.sources import conceptnet
from pipeline.synthetic.formats import assertion
from tests.support.helpers import (
    build,
    contents,
    facts,
    records,
    refusal,
    rejects,
    report,
    triplets,
    write,
)

NAME = "conceptnet/conceptnet-assertions-5.7.0.csv"
LINES = [
    assertion("IsA", "/c/en/ice_cream/n/wn/food", "/c/en/dessert/n"),
    assertion("IsA", "/c/en/ice_cream", "/c/en/dessert"),
    assertion("HasA", "/c/en/car", "/c/en/wheel"),
    assertion("Synonym", '/c/en/"quoted', "/c/en/café"),
    assertion("ExternalURL", "/c/en/car", "http://example.org/car"),
    assertion("Synonym", "/c/en/car", "/c/fr/voiture"),
    assertion("Synonym", "/c/enm/carre", "/c/en/car"),
    assertion("RelatedTo", "/c/en/test/n", "/c/en/test/v"),
    assertion("FormOf", "/c/en/cars", "/c/en/car"),
]
FACTS = [
    ('"quoted', "is related to", "café"),
    ("ice cream", "is a", "dessert"),
    ("wheel", "is part of", "car"),
]


def build_conceptnet(tmp_path, data, *flags, name=NAME):
    write(tmp_path / "data" / name, data)
    return build(tmp_path / "data", tmp_path / "shards", *flags)


def test_lines_are_kept_or_counted_by_reason(tmp_path):
    shards = build_conceptnet(tmp_path, "".join(LINES))
    assert facts(shards, "conceptnet") == FACTS
    assert report(shards, "conceptnet")["read"] == 9
    assert report(shards, "conceptnet")["left_out"] == {
        "external_url": 1,
        "not_english": 2,
        "other_relation": 1,
        "repeated": 1,
        "self_relation": 1,
    }


@pytest.mark.parametrize(
    "data",
    [
        "".join(LINES).replace("\n", "\r\n"),
        "\ufeff" + "".join(LINES),
        "uri\trelation\tstart\tend\tjson\n" + "".join(LINES),
        "\n" + "\n".join(LINES),
        "".join(LINES).rstrip(),
        gzip.compress("".join(LINES).encode()),
    ],
    ids=["crlf", "bom", "header", "blank lines", "no last newline", "gzip under a plain name"],
)
def test_other_ways_to_save_the_file_give_the_same_facts(tmp_path, data):
    shards = build_conceptnet(tmp_path, data)
    assert facts(shards, "conceptnet") == FACTS
    assert rejects(shards) == []


def test_bad_lines_are_listed_with_their_numbers_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(conceptnet, "CHUNK_BYTES", 200)
    no_weight = "/a/x\t/r/IsA\t/c/en/a\t/c/en/b\t{}\n"
    latin1 = assertion("IsA", "/c/en/thé", "/c/en/drink").encode("latin-1")
    shards = build_conceptnet(
        tmp_path, "".join([*LINES, "\n", "half a li\n", no_weight]).encode() + latin1
    )
    assert facts(shards, "conceptnet") == FACTS
    assert sorted((r["file"], r["place"], r["reason"]) for r in rejects(shards)) == [
        (NAME, "line 11", "line_malformed"),
        (NAME, "line 12", "weight_missing"),
        (NAME, "line 13", "not_utf8"),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress("".join(LINES * 500).encode())[:-200], "cannot be read"),
        (b"<html>Sign in</html>", "web page"),
        ("".join(LINES).replace("\t", ";"), "tab-separated"),
        ("".join(LINES).replace("\n", "\r"), "line ends"),
        (b"", "is empty"),
    ],
)
def test_a_bad_file_is_named(tmp_path, data, cause):
    message = refusal(lambda: build_conceptnet(tmp_path, data, name=NAME + ".gz"))
    assert NAME in message and cause in message
    assert not (tmp_path / "shards/manifest.json").exists()


def test_two_versions_side_by_side_are_not_guessed_between(tmp_path):
    write(tmp_path / "data" / NAME.replace("5.7", "5.6"), "".join(LINES[1:]))
    assert "Keep one" in refusal(build_conceptnet, tmp_path, "".join(LINES))


def test_the_cap_keeps_the_heaviest_and_breaks_ties_by_seed(tmp_path):
    lines = [assertion("IsA", f"/c/en/tie{n}", "/c/en/x") for n in range(50)]
    lines += [assertion("IsA", "/c/en/heavy", "/c/en/x", weight) for weight in (0.1, 3.0)]
    lines += [
        assertion("IsA", "/c/en/light", "/c/en/x", 0.5),
        assertion("MadeOf", "/c/en/a", "/c/en/b"),
    ]
    kept = []
    for seed in (0, 1):
        shards = build_conceptnet(
            tmp_path / str(seed), "".join(lines), "--max-per-relation=5", "--seed", seed
        )
        kept.append({head for head, _, _ in facts(shards, "conceptnet")})
        assert len(kept[-1]) == 6 and {"heavy", "a"} <= kept[-1] and "light" not in kept[-1]
    assert kept[0] != kept[1]


def test_the_order_of_lines_changes_no_byte(tmp_path):
    lines = [assertion("IsA", f"/c/en/a{n % 37}", f"/c/en/b{n % 11}") for n in range(300)]
    forwards = build_conceptnet(tmp_path / "forwards", "".join(lines))
    assert contents(forwards) == contents(
        build_conceptnet(tmp_path / "backwards", "".join(lines[::-1]))
    )


def test_all_edges_of_a_pair_fall_into_one_split(tmp_path):
    lines = []
    for n in range(300):
        a, b = f"/c/en/a{n}", f"/c/en/b{n % 40}"
        lines += [assertion("IsA", a, b), assertion("RelatedTo", b + "/n/wn/x", a)]
    shards = build_conceptnet(tmp_path, "".join(lines), "--held-out=0.4")
    split_by_pair = {}
    for record in triplets(shards, "conceptnet"):
        pair = frozenset([record["head"]["id"], record["tail"]["id"]])
        assert split_by_pair.setdefault(pair, record["split"]) == record["split"]
    assert all(40 < list(split_by_pair.values()).count(split) < 80 for split in ("dev", "test"))
    graphs = records(shards, "conceptnet/subgraphs-*.tar")
    training_edges = 2 * list(split_by_pair.values()).count("train")
    assert len(graphs) == ceil(training_edges / 8)
    for graph in graphs:
        for edge in graph["edges"]:
            ends = (graph["nodes"][edge[end]]["id"] for end in ("head", "tail"))
            assert split_by_pair[frozenset(ends)] == "train"


def test_subgraph_edges_are_true_and_reach_past_the_cap(tmp_path):
    true = {(f"a{n}", "is a", f"a{n // 3}") for n in range(1, 400)}
    lines = [assertion("IsA", f"/c/en/{head}", f"/c/en/{tail}") for head, _, tail in true]
    shards = build_conceptnet(tmp_path, "".join(lines), "--max-per-relation=80")
    edges = {
        (g["nodes"][e["head"]]["texts"][0], e["relation"], g["nodes"][e["tail"]]["texts"][0])
        for g in records(shards, "conceptnet/subgraphs-*.tar")
        for e in g["edges"]
    }
    assert edges <= true
    assert edges - set(facts(shards, "conceptnet"))


@pytest.mark.parametrize(("name", "count"), [("conceptnet5-testdata", 71), ("kgtk-sample", 76)])
def test_real_lines_with_sense_suffixes(real_data, tmp_path, name, count):
    (tmp_path / "data/conceptnet").mkdir(parents=True)
    sample = real_data / f"conceptnet/verbatim/{name}-assertions.csv.gz"
    shutil.copy(sample, tmp_path / "data/conceptnet")
    assert len(facts(build(tmp_path / "data", tmp_path / "shards"), "conceptnet")) == count
