"""Which file and which column of an own graph is which, and what is refused as unclear."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.helpers import ROOT, contents, facts, refusal, report, write
from tests.support.own_graphs import ENTITIES, FACTS, HEADER, IN_ORDER, ONE_FACT, build, saved, shop

GEPHI = "Source,Target,Type,Id,Label,timeset\nheron,carp,Directed,0,eats,\n"
UNKNOWN_HEADER = (
    "Ding,Art,Wert\ntea,colour,red\nrice,colour,white\ntea,home,hills\nrice,home,plain\n"
)
SHUFFLED_FACTS = [(t.upper(), "x", f" {h} ", r) for h, r, t in reversed(FACTS)]
KNOWN_FACTS = ["rice colour white", "rice home plain", "tea colour red", "tea home hills"]


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + saved([("Subject", "Predicate", "Object"), *FACTS, ("", "", "")], ";", "\r\n"),
        "Our products\n\n" + saved([("Tail", "note", "Head", "Relation"), *SHUFFLED_FACTS], "\t"),
        saved(FACTS, quoting=csv.QUOTE_ALL),
        "Our products,,\n" + saved(FACTS),
    ],
)
def test_tables_as_spreadsheets_save_them_give_the_same_shards(clean, tmp_path, table):
    entities = saved([("Picture", "SKU", "Title"), *((p, id, t) for id, t, p in ENTITIES)], ";")
    graph = shop(tmp_path / "in", table, entities.replace("sub/rug", "Sub\\Rug"))
    shards = build(graph, tmp_path / "shards", "--held-out=0")
    assert contents(shards, "**/*.tar") == contents(clean, "**/*.tar")


def test_parquet_and_tables_named_by_flags_give_the_same_shards(clean, tmp_path):
    images = shop(tmp_path / "images")
    columns = dict(zip(("head", "relation", "tail"), zip(*FACTS, strict=True), strict=True))
    pq.write_table(pa.table(columns), tmp_path / "g.parquet")
    entities = (images / "entities.csv").rename(tmp_path / "products.csv")
    flags = f"--entities={entities}", f"--images={images}", "--held-out=0"
    shards = build(tmp_path / "g.parquet", tmp_path / "shards", *flags)
    assert contents(shards, "**/*.tar") == contents(clean, "**/*.tar")


@pytest.mark.parametrize(
    ("name", "text", "flags", "cause"),
    [
        ("g.tsv", "IsA\tdog\tanimal\nIsA\tcat\tpet\n", [], "give the order"),
        ("g.csv", UNKNOWN_HEADER, [], "--columns head=HEADING"),
        ("g.csv", UNKNOWN_HEADER, IN_ORDER, "may be a header or a fact"),
        ("g.csv", "item,relation,thing\na,is,b\n", IN_ORDER, "'head=item'"),
        ("g.csv", "Ding,Art,Wert\na,is,b\nc,has,d\n", IN_ORDER, "may be a header or a fact"),
        ("g.csv", "a,is,b,1\nc,is,d,1\n", IN_ORDER, "give it just 3 columns"),
        ("g.csv", "source,target,type,kind\na,b,is,x\n", [], "'type', or 'kind'"),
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
        ("g.csv", ONE_FACT, ["--columns", "phrase=x"], "no table has phrase"),
        ("g.csv", ONE_FACT, ["--entities=nowhere.csv"], "--entities nowhere.csv does not exist"),
        ("g.csv", ONE_FACT, [f"--images={ROOT}/docs"], "no table names an image"),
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
        ("id,source,target,type\n0,a,b,is\n", [], ["a is b"]),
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
@pytest.mark.slow
def test_a_table_written_in_any_ordinary_way_gives_the_same_shards(clean, tmp_path_factory, data):
    def written(header, rows):
        """Returns the table with a column of remarks, in a drawn order, case and dialect."""
        columns = data.draw(st.permutations(range(4)))
        case = data.draw(st.sampled_from([str, str.upper, str.title, " {} ".format]))
        rows = [(*row, "x; y") for row in rows] + [("",) * 4] * data.draw(st.integers(0, 2))
        rows = [(*map(case, header), "remark"), *data.draw(st.permutations(rows))]
        end = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
        text = saved(
            [[row[n] for n in columns] for row in rows],
            data.draw(st.sampled_from(",;\t|")),
            end,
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
    input_report = capsys.readouterr().err.partition("tasks written")[0]
    assert "in/facts.csv has 3 rows: head from column 'Subject'" in input_report
    assert "'Price' not used, 'Our shop' taken as a title" in input_report
    assert (
        "Found 2 of the 2 images" in input_report and "('a lamp', made of, 'steel')" in input_report
    )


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


def test_the_test_file_is_read_as_the_training_file_is_unless_it_looks_headed(tmp_path):
    write(tmp_path / "in/train.csv", "a,is,b\nc,is,d\n")
    write(tmp_path / "in/test.csv", "x,has,y\n")
    shards = build(tmp_path / "in", tmp_path / "shards", *IN_ORDER)
    assert report(shards, "graph")["counts"]["test"] == 1
    write(tmp_path / "in/test.csv", "item,link,thing\nx,has,y\n")
    assert "may be a header" in refusal(build, tmp_path / "in", tmp_path / "again", *IN_ORDER)


def test_a_table_of_relations_with_no_rows_is_refused(tmp_path):
    relations = write(tmp_path / "names.csv", "relation,phrase\n")
    table = write(tmp_path / "g.csv", "head,relation,tail\na,R1,b\n")
    message = refusal(build, table, tmp_path / "shards", f"--relations={relations}")
    assert "names.csv gives no relation a phrase" in message
