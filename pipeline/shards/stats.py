"""Prints a build's counts, which all come from its manifest."""

import json
from collections import Counter

from msgspec.structs import asdict

from schemas.manifest import REJECTS, Manifest, SourceReport, read_manifest
from schemas.runtime.console import print_table

# The table of data sets in the paper's supplement.
PAPER_COUNTS = {
    "visualsem": {"triplets": "90K", "images": "90K", "texts": "1.3M", "relations": "13"},
    "visual_genome": {"triplets": "540K", "images": "108K", "texts": "-", "relations": "50"},
    "conceptnet": {"triplets": "249K", "images": "-", "texts": "180K", "relations": "17"},
    "cc3m": {"triplets": "3.0M", "images": "3.0M", "texts": "3.0M", "relations": "2"},
    "coco": {"triplets": "567K", "images": "113K", "texts": "567K", "relations": "2"},
}
BAR_WIDTH = 30  # in characters


def print_stats(url: str, as_json: bool) -> None:
    """Prints each source's counts, the fate of its input rows, and its distributions."""
    manifest = read_manifest(url)
    if as_json:
        sources = {
            source: {
                **_counts(report),
                "by_relation": report.by_relation,
                "by_degree": report.by_degree,
                "rejected_by_reason": report.rejected,
                "left_out_by_reason": report.left_out,
            }
            for source, report in manifest.sources.items()
        }
        print(json.dumps({"sources": sources}))
        return
    print_table(*counts_beside_paper(manifest))
    if "visual_genome" in manifest.sources:
        print("Visual Genome's images are crops here, and whole photos in the paper.")
    print()
    print_row_counts(manifest)
    for source, report in manifest.sources.items():
        for title, counts in distributions(report).items():
            print()
            most = max(counts.values())
            rows = [[label, n, "#" * round(BAR_WIDTH * n / most)] for label, n in counts.items()]
            print_table([f"{source}: {title}", "", ""], rows)


def _counts(report: SourceReport) -> dict[str, int]:
    return {**asdict(report.counts), "rejected": sum(report.rejected.values())}


def counts_beside_paper(manifest: Manifest) -> tuple[list[str], list[list[object]]]:
    """Returns the header and the rows of a table with each source's counts above the paper's."""
    rows: list[list[object]] = []
    for source, report in manifest.sources.items():
        counts = _counts(report)
        rows.append([source, *counts.values()])
        if paper := PAPER_COUNTS.get(source):
            rows.append(["  in the paper", *(paper.get(column, "") for column in counts)])
    return ["source", *counts], rows


def distributions(report: SourceReport) -> dict[str, dict[str, int]]:
    """Returns the histograms of relations and of degrees, by title.

    A source of image-text pairs has none, since it has one relation and no graph.
    """
    degrees: Counter[str] = Counter()
    for degree, entities in sorted(report.by_degree.items()):
        low = 2 ** (degree.bit_length() - 1)  # the bins are 1, 2 to 3, 4 to 7, ...
        degrees["1" if low == 1 else f"{low:,} to {2 * low - 1:,}"] += entities
    histograms = {"triplets by relation": report.by_relation, "entities by degree": dict(degrees)}
    return histograms if degrees else {}


def print_row_counts(manifest: Manifest) -> None:
    """Prints how many rows of each source were read, kept, left out and rejected, and why."""
    rows: list[list[object]] = []
    for source, report in manifest.sources.items():
        left_out, rejected = sum(report.left_out.values()), sum(report.rejected.values())
        rows += [
            [source, report.read, report.counts.triplets, left_out, rejected, ""],
            *(["", "", "", count, "", reason] for reason, count in report.left_out.items()),
            *(["", "", "", "", count, reason] for reason, count in report.rejected.items()),
        ]
    print_table(["source", "read", "kept", "left out", "rejected", "why"], rows)
    for source, report in manifest.sources.items():
        for note in report.notes:
            print(f"{source}: {note}")
    if any(report.rejected for report in manifest.sources.values()):
        print(f"{REJECTS} lists each reject with its file and place.")
