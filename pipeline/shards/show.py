"""Single records, fetched through the index."""

from collections.abc import Iterator, Sequence
from random import Random

import msgspec
import pyarrow.compute as pc

from schemas.errors import require
from schemas.io import storage
from schemas.io.outputs import check_replaceable
from schemas.manifest import INDEX, choose_sources
from schemas.records import Record, RecordKind
from schemas.shard_reader import ShardReader


def show_records(
    url: str, key: str | None, count: int, sources: Sequence[str], seed: int, save: str | None
) -> None:
    require(
        not key or (count, sources, seed) == (3, (), 0),
        "--sample, --sources and --seed would be ignored: a key names one record.",
    )
    build = ShardReader(url)
    sources = choose_sources(sources, build.manifest.sources)
    require(count > 0, "--sample must be at least 1.")
    found = build.read([_number(build, key)]) if key else sample(build, count, seed, sources)
    for key, (value, members) in found:
        sizes = {name: len(data) for name, data in members.items()}
        row = {"key": key, **msgspec.to_builtins(value), "member_bytes": sizes}
        print(msgspec.json.encode(row).decode())
        for name in (name for entity in value.entities for name in entity.images if save):
            _save(storage.join(str(save), f"{key}.{name}".replace("/", "_")), members[name])


def _save(url: str, jpeg: bytes) -> None:
    check_replaceable(url, lambda url: storage.read_bytes(url) == jpeg)
    storage.write_bytes(url, jpeg)


def _number(build: ShardReader, key: str) -> int:
    keys = build.table(INDEX).read(["key"])["key"]
    number = pc.index(keys, key).as_py()
    require(number >= 0, f"{build.url} has no record {key}. Its keys look like {keys[0]}.")
    return number


def sample(
    build: ShardReader,
    count: int,
    seed: int,
    sources: Sequence[str],
    kind: RecordKind | None = None,
) -> Iterator[tuple[str, Record]]:
    ranges = [numbers for shard, numbers in build.shards(kind) if shard.source in sources]
    total = sum(map(len, ranges))
    places, before, chosen = sorted(Random(seed).sample(range(total), min(count, total))), 0, []
    for numbers in ranges:
        chosen += [numbers[p - before] for p in places if before <= p < before + len(numbers)]
        before += len(numbers)
    return build.read(chosen)
