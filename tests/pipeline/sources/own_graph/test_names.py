"""What the names in an own graph stand for: ids, texts and relation phrases."""

from tests.support.helpers import (
    facts,
    rejects,
    report,
    write,
)
from tests.support.own_graphs import ONE_FACT, build, shop


def test_a_description_that_ends_in_a_file_name_costs_no_fact(tmp_path):
    entities = "id,name,description\na,logo pack,Our logo as a vector file named logo.svg\n"
    shards = build(shop(tmp_path / "in", ONE_FACT, entities), tmp_path / "shards", "--held-out=0")
    assert facts(shards, "graph") == [("logo pack", "is", "b")]
    assert [row["reason"] for row in rejects(shards)] == ["text_is_file_name"]


def test_an_id_matches_in_any_letter_case_unless_two_differ_only_so(tmp_path):
    entities = "id,text\nLamp,a lamp\nab,small\nAB,large\nElm_Bay,\n"
    table = "head,relation,tail\nLAMP,is,ab\nlamp,is,AB\nlamp,is,Ab\nlamp,in,Elm_Bay\n"
    shards = build(shop(tmp_path / "in", table, entities), tmp_path / "shards", "--held-out=0")
    assert facts(shards, "graph") == [
        ("a lamp", "in", "elm bay"),
        ("a lamp", "is", "large"),
        ("a lamp", "is", "small"),
    ]
    assert [(row["place"], row["reason"]) for row in rejects(shards)] == [
        ("line 4", "id_not_in_entity_table")
    ]


def test_a_relation_has_its_first_listed_phrase_or_else_its_name_as_words(tmp_path):
    table = "head,relation,tail\na,r1,b\na,/r/UsedFor,b\na,<part_of>,b\n"
    write(tmp_path / "in/facts.csv", table)
    write(tmp_path / "in/relations.csv", "id,phrase\nR1,\nR1,Is  Near\nr1,is far from\n")
    shards = build(tmp_path / "in", tmp_path / "shards", "--held-out=0")
    phrases = [relation for _, relation, _ in facts(shards, "graph")]
    assert phrases == ["is near", "part of", "used for"]
    assert [(row["place"], row["reason"]) for row in rejects(shards)] == [
        ("line 2", "row_malformed"),
        ("line 4", "second_phrase"),
    ]
    assert "--relations lacks '/r/UsedFor'" in report(shards, "graph")["notes"][0]
