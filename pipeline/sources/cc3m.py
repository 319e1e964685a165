"""CC3M, as img2dataset writes it (tars, folders or Parquet) or as the cc3m-wds tars.

Each tar, folder or Parquet file is one task. The plan makes no pass over them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from shlex import quote
from typing import NamedTuple

import pyarrow.parquet as pq
from msgspec import Raw, Struct

from pipeline.output.source_stats import SourceStats
from pipeline.planning.exclusions import Exclusions
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.tasks import PlanContext, ShardTask, TaskContext
from schemas.errors import UserError, require
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.io.images import READABLE_SUFFIXES, BadImage
from schemas.records import Record, pair_record
from schemas.runtime.console import describe_item

ENCODINGS = tuple(suffix[1:] for suffix in READABLE_SUFFIXES)
MISSING = File("", url="")
VALIDATION = re.compile(r"(?<![a-z])val(id|idation)?(?![a-z])", re.IGNORECASE)


class RawPair(NamedTuple):
    file: str
    key: str
    image: File | bytes
    caption: str | bytes | None


class Metadata(Struct):
    caption: str | None = None


def locate(inputs: SourceInputs) -> list[File]:
    folder = inputs["cc3m"]
    parts = _parts(folder)
    if all(map(VALIDATION.search, parts)):
        raise UserError(_what_to_download(folder))
    return [files[0] for name, files in parts.items() if files[0].name.startswith(f"{name}.")][:1]


def plan(context: PlanContext, _: list[File]) -> Iterator[ShardTask]:
    parts, limit = _parts(context.inputs["cc3m"]), context.settings.limit
    training = [name for name in sorted(parts) if not VALIDATION.search(name)]
    if skipped := len(parts) - len(training):
        context.stats.notes.append(f"Not read, being validation data: {skipped:,} input shards.")
    sample_bytes = _sample_bytes(parts[training[0]])
    first = _samples(training[0], parts[training[0]], SourceStats())
    shown = (describe_item([_shown(s.caption)], f"{s.key} of {s.file}") for s in first)
    context.preview(f"{len(training):,} input shards, {training[0]} to {training[-1]}", shown)
    excluded = context.inputs.excluded
    for number, name in enumerate(training):
        samples = max(1, round(sum(file.size for file in parts[name]) / sample_bytes))
        taken = samples if limit is None else min(samples, limit)
        context.expect(taken, taken)
        yield ShardTask("pairs", number, _produce, (name, parts[name], limit and taken, excluded))
        if limit is not None and (limit := limit - taken) == 0:
            break


def _shown(caption: str | bytes | None) -> str:
    return caption.decode(errors="replace") if isinstance(caption, bytes) else caption or ""


def _sample_bytes(files: list[File]) -> float:
    """About how many bytes of input a sample takes, from the start of one part."""
    if files[0].name.lower().endswith(".tar"):
        with files[0].open(block_size=1 << 18) as stream:
            start = stream.read(min(files[0].size // 4, 4 << 20))
        names = re.findall(rb"\.(?:jpe?g|png|webp)\0{8}", start)
        return max(len(start), 1) / max(len(names), 1)
    if files[0].name.lower().endswith(".parquet"):
        with files[0].open(block_size=1 << 16) as stream:
            return files[0].size / max(pq.ParquetFile(stream).metadata.num_rows, 1)
    keys = {file.basename.partition(".")[0] for file in files}
    return max(sum(file.size for file in files), 1) / len(keys)


def _parts(folder: Folder) -> dict[str, list[File]]:
    """Input shards by name. A Parquet file beside a tar or a folder is only its metadata.

    A shard's name ends with its number. Where there are such, nothing else is taken for one.
    """
    folders: dict[str, list[File]] = defaultdict(list)
    for file in folder.matching(rf"\d+\.({'|'.join(ENCODINGS)}|txt|json)"):
        folders[file.name.rpartition("/")[0]].append(file)
    parts = {file.name[: -len(".parquet")]: [file] for file in folder.matching(r".*\.parquet")}
    parts |= folders
    parts |= {file.name[: -len(".tar")]: [file] for file in folder.matching(r".*\.tar")}
    has_numbered = any(name[-1].isdigit() for name in parts)
    chosen: dict[tuple[str, int], str] = {}
    for name in sorted(parts, key=lambda name: (name.count("/"), name)):
        likeness = name.rpartition("/")[2], sum(file.size for file in parts[name])
        if has_numbered and not name[-1].isdigit():
            folder.note(f"Not reading {parts[name][0].name}: it is in no numbered shard")
        elif likeness in chosen and _start(parts[name]) == _start(parts[chosen[likeness]]):
            folder.note(f"Not reading {name}: it is a copy of {chosen[likeness]}")
        else:
            chosen[likeness if likeness not in chosen else (name, 0)] = name
    return {name: parts[name] for name in chosen.values()}


def _start(files: list[File]) -> bytes:
    with files[0].open(block_size=1 << 20) as stream:
        return stream.read(1 << 20)


def _what_to_download(folder: Folder) -> str:
    tables = [file for file in folder.matching(r".*\.tsv") if not VALIDATION.search(file.name)]
    if not tables:
        return f"{folder.url} holds no cc3m-train-*.tar and no training output of img2dataset."
    with tables[0].open() as stream:
        has_header = b"://" not in stream.readline(1 << 16)
    table, output = (quote(url) for url in (tables[0].url.removeprefix("file://"), folder.url))
    listing = table if has_header else "cc3m-with-header.tsv"
    add_header = f"  (printf 'caption\\turl\\n'; cat {table}) > {listing}\n"
    return (
        f"{tables[0].name} lists addresses and holds no images. Fetch them first:\n"
        f"{'' if has_header else add_header}"
        f"  img2dataset --url_list {listing} --input_format tsv --url_col url --caption_col "
        f"caption --output_format webdataset --output_folder {output} --image_size 256 "
        "--resize_mode keep_ratio --resize_only_if_bigger True --encode_quality 98"
    )


def _samples(name: str, files: list[File], stats: SourceStats) -> Iterator[RawPair]:
    if files[0].name.lower().endswith(".parquet"):
        return _parquet_samples(files[0], stats)
    if files[0].name.lower().endswith(".tar"):
        return _grouped_samples(files[0].name, files[0].stream_tar())
    return _grouped_samples(name, ((file.basename, file) for file in files))


def _produce(
    part: tuple[str, list[File], int | None, Exclusions], context: TaskContext
) -> Iterator[Record]:
    name, files, limit, excluded = part
    samples = _samples(name, files, context.stats)
    for sample, stored in context.parallel_map(
        lambda sample: context.store_file(sample.image), islice(samples, limit)
    ):
        context.stats.read += 1
        names = (File(f"{name}/{sample.key}.{suffix}", "") for suffix in ENCODINGS)
        if excluded.paths and any(map(excluded.covers, names)):
            context.stats.leave_out("excluded")
        elif isinstance(stored, BadImage):
            context.stats.reject(sample.file, sample.key, str(stored))
        elif caption := context.stats.caption(sample.caption, sample.file, sample.key):
            image_id = f"{name.replace('/', ':', 1)}/{sample.key}"
            context.stats.trained_images.append(stored.id)
            yield pair_record("cc3m", image_id, stored.jpeg, (caption,))


def _grouped_samples(file: str, members: Iterable[tuple[str, File | bytes]]) -> Iterator[RawPair]:
    def text(member: File | bytes) -> bytes:
        return member.read() if isinstance(member, File) else member

    for key, group in groupby(members, key=lambda member: member[0].rpartition(".")[0]):
        found = {name.rpartition(".")[2].lower(): content for name, content in group}
        image = next((found[suffix] for suffix in ENCODINGS if suffix in found), MISSING)
        caption: str | bytes | None = None
        if "txt" in found:
            caption = text(found["txt"])
        elif "json" in found and (metadata := parse_item(Raw(text(found["json"])), Metadata)):
            caption = metadata.caption
        yield RawPair(file, key.removeprefix("./"), image, caption)


def _parquet_samples(file: File, stats: SourceStats) -> Iterator[RawPair]:
    with file.open() as stream:
        table = pq.ParquetFile(stream)
        names = table.schema_arrow.names
        column = next((name for name in ENCODINGS if name in names), None)
        require(column, f"{file.name} holds no images, and its tar or folder is not beside it.")
        for name in ("key", "caption", "status"):
            require(name in names, f"{file.name} lacks img2dataset's column '{name}'.")
        for batch in table.iter_batches(256, columns=["key", "caption", "status", column]):
            for row in batch.to_pylist():
                if row["status"] == "success":
                    image = MISSING if row[column] is None else row[column]
                    yield RawPair(file.name, row["key"], image, row["caption"])
                else:
                    stats.read += 1
                    stats.leave_out("not_downloaded")
