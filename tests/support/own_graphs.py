"""A small synthetic shop, and the ways to write and build a user's own graph."""

import csv
import io

import pytest
from PIL import Image

from pipeline.build import main as build_main
from tests.support.helpers import encoded, write

HEADER = ("head", "relation", "tail")
FACTS = [("007", "MadeOf", "Oak, oiled"), ("07", "MadeOf", "steel"), ("007", "goes_with", "07")]
ENTITIES = [("007", 'a 40" table', "table.jpg"), ("07", "a lamp", ""), ("9", "", "sub/rug.png")]
ONE_FACT, IN_ORDER = "head,relation,tail\na,is,b\n", ["--columns", *HEADER]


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


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    return build(shop(root / "in"), root / "shards", "--held-out=0")
