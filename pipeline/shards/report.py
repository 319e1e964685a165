"""A page that shows what a build holds."""

from collections import Counter
from typing import Any

import networkx as nx
from PIL import Image

from pipeline.shards.show import sample
from pipeline.shards.stats import counts_beside_paper, distributions
from schemas.io.images import decode_stored, fit
from schemas.manifest import REJECTS
from schemas.records import Entity, Record, Subgraph
from schemas.runtime.console import say
from schemas.runtime.html import check_page_path, inline_image, write_page
from schemas.shard_reader import ShardReader

TRIPLETS, SUBGRAPHS, REGIONS, REJECTS_PER_REASON = 12, 4, 6, 10  # of each source
THUMBNAIL = 96
COLUMN, ROW = 215, 74  # of a drawn subgraph, in pixels


def write_report(url: str, output: str, seed: int) -> None:
    check_page_path(output)
    build = ShardReader(url)
    sources = {}
    for name, report in build.manifest.sources.items():
        triplets = [*sample(build, TRIPLETS, seed, [name], "triplets")]
        triplets += sample(build, TRIPLETS, seed, [name], "pairs")
        sources[name] = {
            "report": report,
            "triplets": [(key, r.value.relations[0], _entities(r)) for key, r in triplets],
            "subgraphs": [
                _drawn(r) for _, r in sample(build, SUBGRAPHS, seed, [name], "subgraphs")
            ],
            "regions": [
                (_entities(r)[0], r.value)
                for _, r in sample(build, REGIONS, seed, [name], "phrases")
            ],
            "distributions": distributions(report),
        }
    header, rows = counts_beside_paper(build.manifest)
    content = {"header": header, "rows": rows, "sources": sources, "rejects": _rejects(build)}
    write_page(output, "pipeline.shards", "report.html", **content)
    say(f"Wrote {output}.")


def _entities(record: Record) -> list[dict[str, str]]:
    def shown(entity: Entity) -> dict[str, str]:
        jpegs = [record.members[name] for name in entity.images[:1]]
        small = [fit(Image.fromarray(decode_stored(jpeg)), THUMBNAIL) for jpeg in jpegs]
        return {"image": "".join(map(inline_image, small)), "text": "".join(entity.texts[:1])}

    return [shown(entity) for entity in record.value.entities]


def _drawn(record: Record) -> dict[str, Any]:
    """The centre on the left, a column for each hop, and a row for each leaf."""
    assert isinstance(record.value, Subgraph)
    tree = nx.bfs_tree(nx.Graph([(edge.head, edge.tail) for edge in record.value.edges]), 0)
    hops, rows, leaves = nx.shortest_path_length(tree, 0), dict[int, float](), 0
    for node in nx.dfs_postorder_nodes(tree, 0):
        children = [rows[child] for child in tree[node]]
        rows[node] = sum(children) / len(children) if children else leaves
        leaves += not children
    places = {node: (45 + COLUMN * hops[node], ROW * (rows[node] + 0.5)) for node in tree}
    return {
        "width": 90 + 2 * COLUMN,
        "height": ROW * leaves,
        "nodes": [(places[n], entity) for n, entity in enumerate(_entities(record))],
        "edges": [(places[e.head], e.relation, places[e.tail]) for e in record.value.edges],
    }


def _rejects(build: ShardReader) -> list[dict[str, Any]]:
    seen: Counter[tuple[str, str]] = Counter()
    shown = []
    for batch in build.table(REJECTS).iter_batches():
        for row in batch.to_pylist():
            seen[row["source"], row["reason"]] += 1
            if seen[row["source"], row["reason"]] <= REJECTS_PER_REASON:
                shown.append(row)
    return shown
