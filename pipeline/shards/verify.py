"""Checks a whole build by reading it back with the reader that the trainer uses."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import networkx as nx

from pipeline.shards.overlap import Overlap, OverlapFinder
from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.images import decode_stored
from schemas.manifest import Manifest, Shard
from schemas.records import MAX_HOPS, MAX_NEIGHBOURS, Record, Subgraph
from schemas.runtime.console import progress, say
from schemas.shard_reader import ShardReader

RECORDS_PER_READ = 256
MAX_FAULTS_SHOWN = 50


def verify_build(url: str) -> None:
    """Prints each fault that it finds, and raises a UserError if there is any."""
    reader = ShardReader(url)
    faults = [
        f"The manifest's counts for {source} do not add up."
        for source in reader.manifest.sources
        if not _counts_add_up(source, reader.manifest)
    ]
    for name in reader.manifest.tables:
        reader.table_bytes(name)  # which checks its SHA-256

    finder = OverlapFinder()
    held_out = list(reader.shards("held_out"))
    training = [(shard, numbers) for shard, numbers in reader.shards() if shard.kind != "held_out"]
    with progress("shards") as update, ThreadPoolExecutor() as pool:
        # A lazy generator, so that all held-out shards are done before a training shard starts.
        results = (
            shard_faults
            for shards in (held_out, training)
            for shard_faults in pool.map(lambda item: _check_shard(reader, finder, *item), shards)
        )
        for done, shard_faults in enumerate(results, 1):
            faults += shard_faults
            update(done, len(reader.manifest.shards), "checked")
    faults += _report_overlaps(finder.overlaps(), reader)

    for fault in faults[:MAX_FAULTS_SHOWN]:
        say(fault)
    require(not faults, f"{url} failed verification with {len(faults):,} fault(s).")
    records = sum(shard.records for shard in reader.manifest.shards)
    print(
        f"{url} passed verification: {len(reader.manifest.shards):,} shards, {records:,} records."
    )


def _counts_add_up(source: str, manifest: Manifest) -> bool:
    """Returns whether each row that was read is in a shard, left out or rejected."""
    report = manifest.sources[source]
    stored = sum(shard.triplets for shard in manifest.shards if shard.source == source)
    not_stored = sum(report.left_out.values()) + sum(report.rejected.values())
    return stored == report.counts.triplets and report.read == stored + not_stored


def _report_overlaps(all_overlaps: set[Overlap], reader: ShardReader) -> list[str]:
    """Prints how much of each source's held-out data overlaps with training, and returns faults.

    An overlap is a fault only if the build's own split made it: not if the user supplied the split,
    or if the training record is from another source.
    """
    faults = []
    for source, report in reader.manifest.sources.items():
        if overlaps := sorted(o for o in all_overlaps if o.held_out.source == source):
            leaked = {overlap.held_out for overlap in overlaps}
            same_facts = {overlap.held_out for overlap in overlaps if overlap.is_same_fact}
            supplied = " The split was supplied." if report.supplied_split else ""
            print(
                f"{source}: {len(leaked):,} of {report.counts.dev + report.counts.test:,} held-out "
                f"triplets overlap with training, such as {overlaps[0].held_out.key} with "
                f"{overlaps[0].training.key}. {len(same_facts):,} are the same fact to the model, "
                f"and the others have the same two ends.{supplied}"
            )
        faults += [
            f"{reader.url}: {overlap.training.key} holds something that is held out, as "
            f"{overlap.held_out.key}."
            for overlap in overlaps
            if overlap.training.source == source
            and not report.supplied_split
            and not overlap.is_same_fact  # that is listed once more, as having the same ends
        ]
    return faults


def _check_shard(
    reader: ShardReader, finder: OverlapFinder, shard: Shard, numbers: range
) -> list[str]:
    """Returns the faults of a shard whose records have these numbers, and feeds the finder."""
    url = storage.join(reader.url, shard.path)
    faults = []
    triplets = 0
    try:
        reader.check_size(shard)
        for start in range(0, len(numbers), RECORDS_PER_READ):
            for key, record in reader.read(numbers[start : start + RECORDS_PER_READ]):
                triplets += record.triplet_count
                if fault := _record_fault(record, shard, reader.manifest):
                    faults.append(f"{url}: {key} {fault}.")
                elif shard.kind == "held_out":
                    finder.add_held_out(key, record)
                elif shard.kind != "pairs":
                    finder.add_training(key, record)
        require(triplets == shard.triplets, f"{url} has {triplets} triplets, not {shard.triplets}.")
        require(
            storage.sha256(url) == shard.sha256,
            f"{url} is damaged: its SHA-256 is not the manifest's.",
        )
    except UserError as error:
        faults.append(str(error))
    except msgspec.DecodeError as error:
        faults.append(f"{url} holds a record that breaks the schema: {error}")
    return faults


def _record_fault(record: Record, shard: Shard, manifest: Manifest) -> str | None:
    """Returns what is wrong with a record, if anything, as the end of a sentence."""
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
    if isinstance(value, Subgraph) and not _is_bounded_tree(value):
        return "is not a tree within the subgraph bounds"
    return None


def _is_bounded_tree(subgraph: Subgraph) -> bool:
    """Returns whether a subgraph is a tree of distinct entities, within the hops and neighbours."""
    graph: nx.MultiGraph = nx.MultiGraph([(edge.head, edge.tail) for edge in subgraph.edges])
    count = len({node.id for node in subgraph.nodes})
    return (
        count == len(subgraph.nodes) >= 2
        and set(graph) == set(range(count))
        and len(subgraph.edges) == count - 1
        and len(nx.single_source_shortest_path_length(graph, 0, cutoff=MAX_HOPS)) == count
        and max(degree for _, degree in graph.degree) <= MAX_NEIGHBOURS
    )
