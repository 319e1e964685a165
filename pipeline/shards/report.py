"""Writes an HTML page that shows what a build holds. The layout is in templates/report.html."""

from collections import Counter
from typing import Any

import networkx as nx
from PIL import Image

from pipeline.shards.show import sample_records
from pipeline.shards.stats import counts_beside_paper, distributions
from schemas.io.images import decode_stored, resize_and_crop
from schemas.manifest import REJECTS
from schemas.records import Entity, Record, RecordKind, Subgraph
from schemas.runtime.console import say
from schemas.runtime.html import check_page_path, inline_image, write_page
from schemas.shard_reader import ShardReader

# How many examples the page shows of each source.
SAMPLE_SIZES: dict[RecordKind, int] = {"triplets": 12, "pairs": 12, "subgraphs": 4, "phrases": 6}
REJECTS_PER_REASON = 10
THUMBNAIL_PIXELS = 96


def write_report(url: str, output: str, seed: int) -> None:
    check_page_path(output)
    reader = ShardReader(url)
    samples = {
        source: {
            kind: list(sample_records(reader, count, seed, [source], kind))
            for kind, count in SAMPLE_SIZES.items()
        }
        for source in reader.manifest.sources
    }
    header, rows = counts_beside_paper(reader.manifest)
    write_page(
        output,
        "pipeline.shards",
        "report.html",
        header=header,
        rows=rows,
        reports=reader.manifest.sources,
        samples=samples,
        rejects=_first_rejects(reader),
        # Functions for the template to call:
        distributions=distributions,
        thumbnail=_thumbnail,
        tree_layout=_tree_layout,
    )
    say(f"Wrote {output}.")


def _thumbnail(entity: Entity, record: Record) -> str:
    """Returns an entity's first image, made small, as a data URL."""
    image = Image.fromarray(decode_stored(record.members[entity.images[0]]))
    return inline_image(resize_and_crop(image, THUMBNAIL_PIXELS))


def _tree_layout(subgraph: Subgraph) -> tuple[dict[int, int], dict[int, float], int]:
    """Returns each node's column, each node's row, and the number of rows.

    The centre is on the left, each hop has a column, and each leaf has a row. Any other node is
    level with the middle of its children.
    """
    tree = nx.bfs_tree(nx.Graph([(edge.head, edge.tail) for edge in subgraph.edges]), 0)
    bottom_up = list(nx.dfs_postorder_nodes(tree, 0))
    leaves = [node for node in bottom_up if not tree[node]]
    rows: dict[int, float] = {leaf: row for row, leaf in enumerate(leaves)}
    for node in bottom_up:
        if children := tree[node]:
            rows[node] = sum(rows[child] for child in children) / len(children)
    return nx.shortest_path_length(tree, 0), rows, len(leaves)


def _first_rejects(reader: ShardReader) -> list[dict[str, Any]]:
    """Returns the first few rows of rejects.parquet for each source and reason."""
    counts: Counter[tuple[str, str]] = Counter()
    rows = []
    for batch in reader.table(REJECTS).iter_batches():
        for row in batch.to_pylist():
            counts[row["source"], row["reason"]] += 1
            if counts[row["source"], row["reason"]] <= REJECTS_PER_REASON:
                rows.append(row)
    return rows
