"""Reads a whole build back, with the trainer's own reader."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import networkx as nx

from pipeline.shards.overlap import HeldOut, Overlap
from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.images import decode_stored
from schemas.manifest import Manifest, Shard
from schemas.records import MAX_HOPS, MAX_NEIGHBOURS, Record, Subgraph
from schemas.runtime.console import progress, say
from schemas.shard_reader import ShardReader

RECORDS_PER_READ = 256
FAULTS_SHOWN = 50


def verify_build(url: str) -> None:
    build = ShardReader(url)
    faults = _count_faults(build.manifest)
    for name in build.manifest.tables:
        build.table_bytes(name)
    everything = list(build.shards())
    held_out = HeldOut()
    done = 0
    with progress("shards") as update, ThreadPoolExecutor() as pool:
        for first in (True, False):  # what is held out must be known before training is read
            shards = [item for item in everything if (item[0].kind == "held_out") == first]
            for found in pool.map(partial(_check_shard, build, held_out), shards):
                faults += found
                done += 1
                update(done, len(everything), "checked")
    faults += _report_overlaps(held_out.overlaps(), build)
    for fault in faults[:FAULTS_SHOWN]:
        say(fault)
    require(not faults, f"{url} failed verification with {len(faults):,} fault(s).")
    records = sum(shard.records for shard in build.manifest.shards)
    print(f"{url} is sound: {len(everything):,} shards, {records:,} records.")


def _report_overlaps(overlaps: set[Overlap], build: ShardReader) -> list[str]:
    """Prints each source's overlap, and returns as faults those that the build's own split made."""
    faults = []
    for source, report in build.manifest.sources.items():
        own = sorted(overlap for overlap in overlaps if overlap.held_out_source == source)
        if own:
            leaked = {overlap.held_out_key for overlap in own}
            repeated = {overlap.held_out_key for overlap in own if overlap.is_same_fact}
            supplied = " The split was supplied." if report.supplied_split else ""
            print(
                f"{source}: {len(leaked):,} of {report.counts.dev + report.counts.test:,} held-out "
                f"triplets overlap with training, such as {own[0].held_out_key} with "
                f"{own[0].training_key}. {len(repeated):,} are the same fact to the model, and the "
                f"others have the same two ends.{supplied}"
            )
        faults += [
            f"{build.url}: {overlap.training_key} holds something that is held out, as "
            f"{overlap.held_out_key}."
            for overlap in own
            if overlap.training_source == source
            and not (report.supplied_split or overlap.is_same_fact)  # which has its ends too
        ]
    return faults


def _count_faults(manifest: Manifest) -> list[str]:
    stored: Counter[str] = Counter()
    for shard in manifest.shards:
        stored[shard.source] += shard.triplets
    return [
        f"The manifest's counts for {name} do not add up."
        for name, report in manifest.sources.items()
        if stored[name] != report.counts.triplets
        or report.read != stored[name] + sum([*report.left_out.values(), *report.rejected.values()])
    ]


def _check_shard(build: ShardReader, held_out: HeldOut, item: tuple[Shard, range]) -> list[str]:
    shard, numbers = item
    url, faults, triplets = storage.join(build.url, shard.path), [], 0
    try:
        build.check_size(shard)
        for start in range(0, len(numbers), RECORDS_PER_READ):
            for key, record in build.read(numbers[start : start + RECORDS_PER_READ]):
                triplets += record.triplet_count
                if fault := _record_fault(record, shard, build.manifest):
                    faults.append(f"{url}: {key} {fault}.")
                elif shard.kind == "held_out":
                    held_out.add(key, record)
                elif shard.kind != "pairs":
                    held_out.compare(key, record)
        require(triplets == shard.triplets, f"{url} has {triplets} triplets, not {shard.triplets}.")
        sha256 = storage.sha256(url)
        require(sha256 == shard.sha256, f"{url} is damaged: its SHA-256 is not the manifest's.")
    except UserError as error:
        faults.append(str(error))
    except msgspec.DecodeError as error:
        faults.append(f"{url} holds a record that breaks the schema: {error}")
    return faults


def _record_fault(record: Record, shard: Shard, manifest: Manifest) -> str | None:
    value = record.value
    if (value.source, record.kind) != (shard.source, shard.kind):
        return "is in the wrong shard"
    if not all(relation in manifest.relations for relation in value.relations):
        return "has a relation that the manifest lacks"
    for entity in value.entities:
        if not (entity.texts or entity.images):
            return f"has neither text nor image for {entity.id}"
        for name in entity.images:
            try:
                shape = decode_stored(record.members[name]).shape
            except (KeyError, RuntimeError, ValueError):
                return f"has no readable {name}"
            if shape != (manifest.image_size, manifest.image_size, 3):
                return f"has a {name} of the wrong size"
    if isinstance(value, Subgraph) and not within_bounds(value):
        return "is not a tree within the subgraph bounds"
    return None


def within_bounds(subgraph: Subgraph) -> bool:
    graph: nx.MultiGraph = nx.MultiGraph([(edge.head, edge.tail) for edge in subgraph.edges])
    count = len({node.id for node in subgraph.nodes})
    return (
        count == len(subgraph.nodes) >= 2
        and set(graph) == set(range(count))
        and len(subgraph.edges) == count - 1
        and len(nx.single_source_shortest_path_length(graph, 0, cutoff=MAX_HOPS)) == count
        and max(degree for _, degree in graph.degree) <= MAX_NEIGHBOURS
    )
