"""ConceptNet's assertions: English edges in 17 merged relations, as (text, relation, text)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from pipeline.graph.cleaning import clean_edges
from pipeline.graph.splits import with_split
from pipeline.graph.tasks import plan_graph
from pipeline.output.source_stats import SourceStats
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.tasks import PlanContext, ShardTask
from schemas.errors import require
from schemas.io.files import File
from schemas.records import text_entity
from schemas.relations import CONCEPTNET, CONCEPTNET_REVERSED
from schemas.runtime.threads import prefetch

CHUNK_BYTES = 12 << 20
MAX_LINE_BYTES = 16 << 20
COLUMNS = dict.fromkeys(["uri", "relation", "head", "tail", "details"], pl.String)
EDGE_COLUMNS = {**dict.fromkeys(["head", "relation", "tail"], pl.String), "weight": pl.Float64}
FAULTS = ("line_malformed", "weight_missing", "term_empty", "not_utf8")


def plan(context: PlanContext, located: list[File]) -> Iterator[ShardTask]:
    (file,), stats = located, context.stats
    parts = []
    for lines in _read_lines(file, stats):
        parts.append(_english_edges(lines, file, stats))
        if (limit := context.settings.limit) and sum(map(len, parts)) >= limit:
            break
    edges, nodes = clean_edges(pl.concat(parts), context)
    texts = pl.DataFrame({"name": nodes.names, "text": nodes.names})
    edges = with_split(edges, nodes, texts, {}, context)
    # Stable, and the edges come in the order of their seeded draws, which breaks ties.
    rank = pl.col("weight").rank("ordinal", descending=True).over("relation")
    chosen = edges.filter(rank <= context.settings.max_per_relation)
    stats.leave_out("over_relation_cap", len(edges) - len(chosen))
    return plan_graph("conceptnet", edges, chosen, text_entity, {}, context)


def locate(inputs: SourceInputs) -> list[File]:
    names = r"conceptnet-assertions-[\d.]+\.[ct]sv(\.gz)?", r".*assertions.*\.[ct]sv(\.gz)?"
    description = "conceptnet-assertions-5.7.0.csv.gz, packed or unpacked"
    return [inputs["conceptnet"].need(description, *names)]


def _read_lines(file: File, stats: SourceStats) -> Iterator[pl.DataFrame]:
    """The file in pieces, with lines numbered from 1. It is tab-separated and unquoted."""
    first_line = 1
    for chunk in prefetch(_chunks(file)):
        require(
            first_line > 1 or (b"\t/r/" in chunk and b"\r/a/" not in chunk),
            f"{file.name} is not ConceptNet's tab-separated assertions, in UTF-8 with LF or "
            f"CRLF line ends: it starts with {chunk[:60]!r}.",
        )
        lines = _parse(chunk).with_row_index("line", first_line)
        first_line += len(lines)
        if lines["uri"].has_nulls():
            lines = lines.filter(pl.any_horizontal(pl.col(list(COLUMNS)).is_not_null()))
        stats.read += len(lines)
        yield lines
    require(first_line > 1, f"{file.name} is empty.")


def _chunks(file: File) -> Iterator[bytes]:
    with file.open() as stream:
        while start := stream.read(CHUNK_BYTES):
            rest = stream.readline(MAX_LINE_BYTES)
            require(len(rest) < MAX_LINE_BYTES, f"{file.name} has a line of over 16 MB.")
            start += rest
            yield start


def _parse(chunk: bytes) -> pl.DataFrame:
    parse = partial(
        pl.read_csv,
        chunk,
        separator="\t",
        quote_char=None,
        has_header=False,
        schema=COLUMNS,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    try:
        return parse()
    except pl.exceptions.ComputeError:  # this takes half as long again, but marks the bad lines
        return parse(encoding="utf8-lossy")


def _sift(lines: pl.DataFrame, file: File, stats: SourceStats, **checks: pl.Expr) -> pl.DataFrame:
    """The lines that pass all checks. Each other is counted under the first that it fails."""
    left = np.ones(len(lines), bool)  # in NumPy, since each call of Polars wakes its threads
    for passes in lines.select(check.fill_null(False).alias(n) for n, check in checks.items()):
        failing = left & ~passes.to_numpy()
        left ^= failing
        if passes.name not in FAULTS:
            stats.leave_out(passes.name, int(np.count_nonzero(failing)))
        elif failing.any():
            for line in lines["line"].filter(failing):
                stats.reject(file.name, f"line {line}", passes.name)
    return lines.filter(left) if left.any() else lines.clear()


def _english_edges(lines: pl.DataFrame, file: File, stats: SourceStats) -> pl.DataFrame:
    sift = partial(_sift, file=file, stats=stats)
    relation, head, tail = pl.col("relation"), pl.col("head"), pl.col("tail")
    is_edge = relation.str.starts_with("/r/")
    lines = sift(
        lines,
        header=is_edge | (pl.col("line") > 1) | pl.col("uri").str.starts_with("/a/"),
        line_malformed=is_edge & pl.all_horizontal(pl.col("head", "tail", "details").is_not_null()),
        external_url=relation != "/r/ExternalURL",
        not_english=head.str.starts_with("/c/en/") & tail.str.starts_with("/c/en/"),
    )
    if lines.is_empty():  # as most of the file is
        return pl.DataFrame(schema=EDGE_COLUMNS)
    lines = sift(lines, other_relation=relation.is_in(list(CONCEPTNET)))

    # /c/en/ice_cream/n/wn/food is "ice cream": what follows the term is its sense.
    term = pl.col("head", "tail").str.split("/").list.get(3).str.replace_all("_", " ", literal=True)
    weight = pl.col("details").str.extract(r'"weight"\s*:\s*([-+.\deE]+)\s*[,}]')
    lines = sift(
        lines.with_columns(term.str.strip_chars(), weight=weight.cast(pl.Float64, strict=False)),
        weight_missing=pl.col("weight").is_not_null(),
        term_empty=(head != "") & (tail != ""),
        not_utf8=~(head + tail).str.contains("\ufffd", literal=True),
    )
    backwards = relation.is_in(list(CONCEPTNET_REVERSED))
    return lines.select(
        head=pl.when(backwards).then(tail).otherwise(head),
        relation=relation.replace_strict(CONCEPTNET, return_dtype=pl.String),
        tail=pl.when(backwards).then(head).otherwise(tail),
        weight="weight",
    )
