"""A build's counts, from its manifest."""

import json

from msgspec.structs import asdict

from schemas.console import print_table
from schemas.manifest import REJECTS, Manifest, read_manifest


def print_stats(url: str, as_json: bool) -> None:
    manifest = read_manifest(url)
    sources = {
        name: {**asdict(report.counts), "rejected": sum(report.rejected.values())}
        for name, report in manifest.sources.items()
    }
    if as_json:
        print(json.dumps({"sources": sources}))
        return
    header = ["source", *next(iter(sources.values()))]
    print_table(header, [[name, *counts.values()] for name, counts in sources.items()])
    print()
    print_accounts(manifest)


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
