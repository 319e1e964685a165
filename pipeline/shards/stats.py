"""A build's counts, from its manifest."""

import json
from collections import Counter

from msgspec.structs import asdict

from schemas.manifest import REJECTS, Manifest, SourceReport, read_manifest
from schemas.runtime.console import print_table

# The table of data sets in the paper's supplement.
PAPER = {
    "visualsem": {"triplets": "90K", "images": "90K", "texts": "1.3M", "relations": "13"},
    "visual_genome": {"triplets": "540K", "images": "108K", "texts": "-", "relations": "50"},
    "conceptnet": {"triplets": "249K", "images": "-", "texts": "180K", "relations": "17"},
    "cc3m": {"triplets": "3.0M", "images": "3.0M", "texts": "3.0M", "relations": "2"},
    "coco": {"triplets": "567K", "images": "113K", "texts": "567K", "relations": "2"},
}
BAR_WIDTH = 30


def print_stats(url: str, as_json: bool) -> None:
    manifest = read_manifest(url)
    if as_json:
        sources = {
            name: counts_of(report)
            | {"by_relation": report.by_relation, "by_degree": report.by_degree}
            | {"rejected_by_reason": report.rejected, "left_out_by_reason": report.left_out}
            for name, report in manifest.sources.items()
        }
        print(json.dumps({"sources": sources}))
        return
    print_table(*counts_beside_paper(manifest))
    if "visual_genome" in manifest.sources:
        print("Visual Genome's images are crops here, and whole photos in the paper.")
    print()
    print_accounts(manifest)
    for name, report in manifest.sources.items():
        for title, counts in distributions(report).items():
            print()
            most = max(counts.values())
            rows = [[label, n, "#" * round(BAR_WIDTH * n / most)] for label, n in counts.items()]
            print_table([f"{name}: {title}", "", ""], rows)


def counts_of(report: SourceReport) -> dict[str, int]:
    return {**asdict(report.counts), "rejected": sum(report.rejected.values())}


def counts_beside_paper(manifest: Manifest) -> tuple[list[str], list[list[object]]]:
    rows: list[list[object]] = []
    for name, report in manifest.sources.items():
        counts = counts_of(report)
        rows.append([name, *counts.values()])
        if name in PAPER:
            rows.append(["  in the paper", *(PAPER[name].get(column, "") for column in counts)])
    return ["source", *counts], rows


def distributions(report: SourceReport) -> dict[str, dict[str, int]]:
    """None for pairs, which have one relation and no graph."""
    degrees: Counter[str] = Counter()
    for degree, entities in sorted(report.by_degree.items()):
        low = 1 << (degree.bit_length() - 1)
        degrees["1" if low == 1 else f"{low:,} to {2 * low - 1:,}"] += entities
    found = {"triplets by relation": report.by_relation, "entities by degree": dict(degrees)}
    return found if degrees else {}


def print_accounts(manifest: Manifest) -> None:
    """For each source: rows read, kept, left out and rejected, and why."""
    rows: list[list[object]] = []
    for name, report in manifest.sources.items():
        left_out, rejected = sum(report.left_out.values()), sum(report.rejected.values())
        rows.append([name, report.read, report.counts.triplets, left_out, rejected, ""])
        rows += [["", "", "", count, "", why] for why, count in report.left_out.items()]
        rows += [["", "", "", "", count, why] for why, count in report.rejected.items()]
    print_table(["source", "read", "kept", "left out", "rejected", "why"], rows)
    for name, report in manifest.sources.items():
        for note in report.notes:
            print(f"{name}: {note}")
    if any(report.rejected for report in manifest.sources.values()):
        print(f"{REJECTS} lists each reject with its file and place.")
