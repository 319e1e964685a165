"""Reads ConceptNet's assertions as (text, relation, text): English edges in 17 merged relations.

The file has one edge a line, in five tab-separated columns without quoting.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from pipeline.graph.cleaning import EDGE_SCHEMA, clean_edges
from pipeline.graph.splits import with_split
from pipeline.graph.tasks import plan_graph
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import Plan, PlanContext
from schemas.errors import require
from schemas.io.files import File
from schemas.records import text_entity
from schemas.relations import CONCEPTNET, CONCEPTNET_REVERSED
from schemas.runtime.threads import prefetch

CHUNK_BYTES = 12 << 20
MAX_LINE_BYTES = 16 << 20
LINE_SCHEMA = dict.fromkeys(["uri", "relation", "head", "tail", "details"], pl.String)
# A line that fails one of these checks is faulty. One that fails any other is just not selected.
REJECT_REASONS = ("line_malformed", "weight_missing", "term_empty", "not_utf8")


def locate(context: PlanContext) -> list[File]:
    """Returns the assertions file, preferring one with the official name."""
    return [
        context.folder("conceptnet").require_file(
            "conceptnet-assertions-5.7.0.csv.gz, packed or unpacked",
            r"conceptnet-assertions-[\d.]+\.[ct]sv(\.gz)?",
            r".*assertions.*\.[ct]sv(\.gz)?",
        )
    ]


def plan(context: PlanContext, located: list[File]) -> Plan:
    """Reads, cleans and splits the edges, and stores the heaviest of each relation as triplets."""
    (file,) = located
    tables = []
    for lines in _read_lines(file, context.stats):
        tables.append(_english_edges(lines, file, context.stats))
        if context.settings.limit and sum(map(len, tables)) >= context.settings.limit:
            break
    edges, nodes = clean_edges(pl.concat(tables), context)
    edges = with_split(edges, nodes, nodes.select("name", text="name"), {}, context)

    # Equal weights rank in the order of the rows, which `clean_edges` has shuffled by the seed.
    rank = pl.col("weight").rank("ordinal", descending=True).over("relation")
    chosen = edges.filter(rank <= context.settings.max_per_relation)
    context.stats.leave_out("over_relation_cap", len(edges) - len(chosen))
    return plan_graph("conceptnet", edges, chosen, text_entity, {}, context)


def _read_lines(file: File, stats: SourceStats) -> Iterator[pl.DataFrame]:
    """Yields the file in chunks, with the columns of LINE_SCHEMA and `line`, counted from 1."""
    next_line = 1
    for chunk in prefetch(_read_chunks(file)):
        require(
            next_line > 1 or (b"\t/r/" in chunk and b"\r/a/" not in chunk),
            f"{file.name} is not ConceptNet's tab-separated assertions, in UTF-8 with LF or "
            f"CRLF line ends: it starts with {chunk[:60]!r}.",
        )
        lines = _parse_chunk(chunk).with_row_index("line", next_line)
        next_line += len(lines)
        if lines["uri"].has_nulls():  # drop blank lines
            lines = lines.filter(pl.any_horizontal(pl.col(list(LINE_SCHEMA)).is_not_null()))
        stats.read += len(lines)
        yield lines
    require(next_line > 1, f"{file.name} is empty.")


def _read_chunks(file: File) -> Iterator[bytes]:
    """Yields about CHUNK_BYTES at a time, in whole lines."""
    with file.open() as stream:
        while chunk := stream.read(CHUNK_BYTES):
            rest_of_line = stream.readline(MAX_LINE_BYTES)
            require(len(rest_of_line) < MAX_LINE_BYTES, f"{file.name} has a line of over 16 MB.")
            chunk += rest_of_line
            yield chunk


def _parse_chunk(chunk: bytes) -> pl.DataFrame:
    """Parses lines into LINE_SCHEMA. Absent columns become null, and invalid UTF-8 U+FFFD."""
    parse = partial(
        pl.read_csv,
        chunk,
        separator="\t",
        quote_char=None,
        has_header=False,
        schema=LINE_SCHEMA,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    try:
        return parse()
    except pl.exceptions.ComputeError:  # lossy decoding takes 50% longer, so it is the fallback
        return parse(encoding="utf8-lossy")


def _filter_lines(
    lines: pl.DataFrame, file: File, stats: SourceStats, **checks: pl.Expr
) -> pl.DataFrame:
    """Returns the lines that pass all checks, and counts each other under the first that it fails.

    A check's keyword is the reason that the stats record.
    """
    results = lines.select(check.fill_null(False).alias(reason) for reason, check in checks.items())
    kept = np.ones(len(lines), bool)  # in NumPy, since each call of Polars wakes its threads
    for reason in checks:
        failed = kept & ~results[reason].to_numpy()
        kept &= ~failed
        if reason not in REJECT_REASONS:
            stats.leave_out(reason, int(np.count_nonzero(failed)))
        elif failed.any():
            for line in lines["line"].filter(failed):
                stats.reject(file.name, f"line {line}", reason)
    return lines.filter(kept) if kept.any() else lines.clear()


def _english_edges(lines: pl.DataFrame, file: File, stats: SourceStats) -> pl.DataFrame:
    """Returns the English edges among `lines` in EDGE_SCHEMA, with URIs turned into phrases."""
    head, relation, tail = pl.col("head"), pl.col("relation"), pl.col("tail")
    is_edge = relation.str.starts_with("/r/")
    lines = _filter_lines(
        lines,
        file,
        stats,
        header=is_edge | (pl.col("line") > 1) | pl.col("uri").str.starts_with("/a/"),
        line_malformed=is_edge & pl.all_horizontal(pl.col("head", "tail", "details").is_not_null()),
        external_url=relation != "/r/ExternalURL",
        not_english=head.str.starts_with("/c/en/") & tail.str.starts_with("/c/en/"),
    )
    if lines.is_empty():  # as most chunks are by now
        return pl.DataFrame(schema=EDGE_SCHEMA)
    lines = _filter_lines(lines, file, stats, other_relation=relation.is_in(list(CONCEPTNET)))

    # /c/en/ice_cream/n/wn/food becomes "ice cream": what follows the term is its word sense.
    term = pl.col("head", "tail").str.split("/").list.get(3).str.replace_all("_", " ", literal=True)
    weight = pl.col("details").str.extract(r'"weight"\s*:\s*([-+.\deE]+)\s*[,}]')
    lines = _filter_lines(
        lines.with_columns(term.str.strip_chars(), weight=weight.cast(pl.Float64, strict=False)),
        file,
        stats,
        weight_missing=pl.col("weight").is_not_null(),
        term_empty=(head != "") & (tail != ""),
        not_utf8=~(head + tail).str.contains("\ufffd", literal=True),
    )
    is_reversed = relation.is_in(list(CONCEPTNET_REVERSED))  # (car, HasA, wheel) is a "part of"
    return lines.select(
        head=pl.when(is_reversed).then(tail).otherwise(head),
        relation=relation.replace_strict(CONCEPTNET, return_dtype=pl.String),
        tail=pl.when(is_reversed).then(head).otherwise(tail),
        weight="weight",
    )
