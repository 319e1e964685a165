"""ConceptNet's assertions: English edges in 17 merged relations, as (text, relation, text)."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from pipeline.graphs import clean_edges, plan_graph
from pipeline.inputs import Inputs
from pipeline.ledger import Ledger
from pipeline.tasks import Planning, Task
from schemas.errors import require
from schemas.files import File
from schemas.records import text_entity
from schemas.relations import CONCEPTNET, CONCEPTNET_REVERSED

CHUNK_BYTES = 12 << 20
MAX_LINE_BYTES = 16 << 20
COLUMNS = dict.fromkeys(["uri", "relation", "head", "tail", "details"], pl.String)


def plan(planning: Planning, located: list[File]) -> Iterator[Task]:
    (file,), ledger = located, planning.ledger
    parts = []
    for lines in _read_lines(file, ledger):
        parts.append(_english_edges(lines, file, ledger))
        if (limit := planning.settings.limit) and sum(map(len, parts)) >= limit:
            break
    edges = clean_edges(pl.concat(parts), planning)
    # Stable, and the edges come in the order of their seeded draws, which breaks ties.
    rank = pl.col("weight").rank("ordinal", descending=True).over("relation")
    chosen = edges.filter(rank <= planning.settings.max_per_relation)
    ledger.leave_out("over_relation_cap", len(edges) - len(chosen))
    return plan_graph("conceptnet", edges, chosen, text_entity, {}, planning)


def locate(inputs: Inputs) -> list[File]:
    folder = inputs["conceptnet"]
    pattern = r".*assertions.*\.[ct]sv(\.gz)?"
    file = folder.need(pattern, "conceptnet-assertions-5.7.0.csv.gz, packed or unpacked")
    for other in folder.matching(pattern):
        beside = other.url.count("/") == file.url.count("/")
        require(
            not beside or other.basename.removesuffix(".gz") == file.basename.removesuffix(".gz"),
            f"{file.name} and {other.name} are both ConceptNet's assertions. Keep one there.",
        )
    return [file]


def _read_lines(file: File, ledger: Ledger) -> Iterator[pl.DataFrame]:
    """The file in pieces of whole lines, numbered from 1. It is tab-separated and unquoted."""
    first_line = 1
    with file.open() as stream, ThreadPoolExecutor(1) as unzipping:

        def read() -> bytes:
            start, rest = stream.read(CHUNK_BYTES), stream.readline(MAX_LINE_BYTES)
            require(len(rest) < MAX_LINE_BYTES, f"{file.name} has a line of over 16 MB.")
            return start + rest

        coming = unzipping.submit(read)
        while chunk := coming.result():
            coming = unzipping.submit(read)
            require(
                first_line > 1 or (b"\t/r/" in chunk and b"\r/a/" not in chunk),
                f"{file.name} is not ConceptNet's tab-separated assertions, in UTF-8 with LF or "
                f"CRLF line ends: it starts with {chunk[:60]!r}.",
            )
            lines = pl.read_csv(
                chunk,
                separator="\t",
                quote_char=None,
                has_header=False,
                schema=COLUMNS,
                encoding="utf8-lossy",
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            ).with_row_index("line", first_line)
            first_line += len(lines)
            lines = lines.filter(pl.any_horizontal(pl.col(list(COLUMNS)).is_not_null()))
            ledger.read += len(lines)
            yield lines
    require(first_line > 1, f"{file.name} is empty.")


def _english_edges(lines: pl.DataFrame, file: File, ledger: Ledger) -> pl.DataFrame:
    def keep(condition: pl.Expr, reason: str, faulty: bool = False) -> None:
        nonlocal lines
        passes = lines.select(condition.fill_null(False)).to_series()
        if passes.all():
            return
        if faulty:
            for line in lines["line"].filter(~passes):
                ledger.reject(file.name, f"line {line}", reason)
        else:
            ledger.leave_out(reason, int((~passes).sum()))
        lines = lines.filter(passes)

    relation, head, tail = pl.col("relation"), pl.col("head"), pl.col("tail")
    is_edge = relation.str.starts_with("/r/")
    keep(is_edge | (pl.col("line") > 1) | pl.col("uri").str.starts_with("/a/"), "header")
    whole = head.is_not_null() & tail.is_not_null() & pl.col("details").is_not_null()
    keep(is_edge & whole, "line_malformed", faulty=True)
    keep(relation != "/r/ExternalURL", "external_url")
    keep(head.str.starts_with("/c/en/") & tail.str.starts_with("/c/en/"), "not_english")
    keep(relation.is_in(list(CONCEPTNET)), "other_relation")

    if lines.is_empty():  # as most of the file is
        return lines.select("head", "relation", "tail", weight=pl.lit(0.0)).clear()

    # /c/en/ice_cream/n/wn/food is "ice cream": what follows the term is its sense.
    term = pl.col("head", "tail").str.split("/").list.get(3).str.replace_all("_", " ", literal=True)
    weight = pl.col("details").str.extract(r'"weight"\s*:\s*([-+.\deE]+)\s*[,}]')
    lines = lines.with_columns(term.str.strip_chars(), weight=weight.cast(pl.Float64, strict=False))
    keep(pl.col("weight").is_not_null(), "weight_missing", faulty=True)
    keep((head != "") & (tail != ""), "term_empty", faulty=True)
    keep(~(head + tail).str.contains("\ufffd", literal=True), "not_utf8", faulty=True)

    backwards = relation.is_in(list(CONCEPTNET_REVERSED))
    return lines.select(
        head=pl.when(backwards).then(tail).otherwise(head),
        relation=relation.replace_strict(CONCEPTNET, return_dtype=pl.String),
        tail=pl.when(backwards).then(head).otherwise(tail),
        weight="weight",
    )
