"""Reads image-text pairs as img2dataset writes them, in tars, folders or Parquet files.

Each tar, folder or Parquet file is an input shard, and becomes one task. Planning makes no pass
over them: it estimates their numbers of samples from their sizes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple

import pyarrow.parquet as pq
from msgspec import Raw, Struct

from pipeline.planning.exclusions import Exclusions
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import Plan, PlanContext, ShardTask, TaskContext
from schemas.errors import UserError, require
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.io.images import READABLE_SUFFIXES, BadImage, looks_like_image
from schemas.records import Record, pair_record
from schemas.runtime.console import describe_item

IMAGE_EXTENSIONS = tuple(suffix.removeprefix(".") for suffix in READABLE_SUFFIXES)
IMAGE_NAME = rf".*\.({'|'.join(IMAGE_EXTENSIONS)})"
MISSING_IMAGE = File("", url="")  # reading it gives the reject reason image_missing
VALIDATION_NAME = re.compile(r"(?<![a-z])val(id|idation)?(?![a-z])", re.IGNORECASE)


class RawPair(NamedTuple):
    """One sample of an input shard, not yet decoded or checked."""

    file_name: str
    key: str
    image: File | bytes
    caption: str | bytes | None


class SampleJson(Struct):
    caption: str | None = None


def locate_shards(folder: Folder, advice: Callable[[Folder], str]) -> list[File]:
    """Returns the first tar or Parquet file, if any. Without training data, it raises `advice`."""
    shards = _input_shards(folder)
    has_only_images = all(looks_like_image(file.name) for file in chain(*shards.values()))
    if has_only_images or all(map(_is_validation, shards)):
        raise UserError(advice(folder))
    return [files[0] for name, files in shards.items() if files[0].name.startswith(f"{name}.")][:1]


def plan_shards(source: str, folder: Folder, context: PlanContext) -> Plan:
    """Plans one task for each input shard of training data, until --limit is reached."""
    shards = _input_shards(folder)
    folder.note_unread(IMAGE_NAME, chain(*shards.values()))
    names = [name for name in sorted(shards) if not _is_validation(name)]
    if skipped := len(shards) - len(names):
        context.stats.notes.append(f"Not read, being validation data: {skipped:,} input shards.")
    bytes_per_sample = _estimate_bytes_per_sample(shards[names[0]])
    context.preview(
        f"{len(names):,} input shards, {names[0]} to {names[-1]}",
        map(_describe, _read_samples(names[0], shards[names[0]], SourceStats())),
    )

    remaining = context.settings.limit
    tasks: list[ShardTask] = []
    for name in names:
        samples = max(1, round(sum(file.size for file in shards[name]) / bytes_per_sample))
        if remaining is not None:
            samples = min(samples, remaining)
            remaining -= samples
        context.expect(samples, samples)
        max_samples = None if remaining is None else samples
        tasks.append(partial(_produce, source, name, shards[name], max_samples, context.excluded))
        if remaining == 0:
            break
    return {"pairs": tasks}


def _within_folder(name: str) -> str:
    """Returns an input shard's name without that of the data set's folder, if it has more."""
    return name.partition("/")[2] or name


def _is_validation(name: str) -> bool:
    return bool(VALIDATION_NAME.search(name.partition("/")[2]))


def _describe(sample: RawPair) -> str:
    caption = sample.caption or ""
    text = caption.decode(errors="replace") if isinstance(caption, bytes) else caption
    return describe_item([text], f"{sample.key} of {sample.file_name}")


def _estimate_bytes_per_sample(files: list[File]) -> float:
    """Estimates the input bytes of one sample, reading at most the start of one input shard."""
    if files[0].name.lower().endswith(".tar"):
        start = _read_start(files[0], min(files[0].size // 4, 4 << 20))
        image_headers = re.findall(rb"\.(?:jpe?g|png|webp)\0{8}", start)
        return max(len(start), 1) / max(len(image_headers), 1)
    if files[0].name.lower().endswith(".parquet"):
        with files[0].open(block_size=1 << 16) as stream:
            return files[0].size / max(pq.ParquetFile(stream).metadata.num_rows, 1)
    keys = {file.basename.partition(".")[0] for file in files}
    return max(sum(file.size for file in files), 1) / len(keys)


def _input_shards(folder: Folder) -> dict[str, list[File]]:
    """Returns the files of each input shard, by the shard's path without its suffix.

    A Parquet file beside a tar or a folder of the same name is only its metadata. If some names
    end with a number, the others are not taken for shards. A copy of a shard is left out.
    """
    subfolders: dict[str, list[File]] = defaultdict(list)
    for file in folder.matching(rf"\d+\.({'|'.join(IMAGE_EXTENSIONS)}|txt|json)"):
        subfolders[file.name.rpartition("/")[0]].append(file)
    shards = {  # a later form replaces an earlier one
        **{file.name[: -len(".parquet")]: [file] for file in folder.matching(r".*\.parquet")},
        **subfolders,
        **{file.name[: -len(".tar")]: [file] for file in folder.matching(r".*\.tar")},
    }

    has_numbered = any(name[-1].isdigit() for name in shards)
    first_by_name_and_size: dict[tuple[str, int], str] = {}
    chosen = {}
    for name in sorted(shards, key=lambda name: (name.count("/"), name)):
        files = shards[name]
        name_and_size = name.rpartition("/")[2], sum(file.size for file in files)
        original = first_by_name_and_size.setdefault(name_and_size, name)
        if has_numbered and not name[-1].isdigit():
            folder.note(f"Not reading {files[0].name}: it is in no numbered shard")
        elif original != name and _read_start(files[0]) == _read_start(shards[original][0]):
            folder.note(f"Not reading {name}: it is a copy of {original}")
        else:
            chosen[name] = files
    return chosen


def _read_start(file: File, size: int = 1 << 20) -> bytes:
    with file.open(block_size=1 << 18) as stream:
        return stream.read(size)


def _produce(
    source: str,
    name: str,
    files: list[File],
    max_samples: int | None,
    excluded: Exclusions,
    context: TaskContext,
) -> Iterator[Record]:
    """Runs on a worker: yields a record for each usable sample of one input shard."""
    samples = islice(_read_samples(name, files, context.stats), max_samples)
    for sample, stored in context.parallel_map(
        lambda pair: context.encode_image_file(pair.image), samples
    ):
        context.stats.read += 1
        # --exclude may name the image by any extension: a Parquet row has no file name.
        spellings = (File(f"{name}/{sample.key}.{ext}", url="") for ext in IMAGE_EXTENSIONS)
        if excluded.paths and any(map(excluded.covers, spellings)):
            context.stats.leave_out("excluded")
        elif isinstance(stored, BadImage):
            context.stats.reject(sample.file_name, sample.key, str(stored))
        elif caption := context.stats.clean_caption(sample.caption, sample.file_name, sample.key):
            image_id = f"{source}:{_within_folder(name)}/{sample.key}"  # cc3m:00000/000000007
            context.stats.trained_images.append(stored.id)
            yield pair_record(source, image_id, stored.jpeg, (caption,))


def _read_samples(name: str, files: list[File], stats: SourceStats) -> Iterator[RawPair]:
    """Returns the samples of an input shard: one tar, one Parquet file, or a folder's files."""
    if files[0].name.lower().endswith(".parquet"):
        return _parquet_samples(files[0], stats)
    if files[0].name.lower().endswith(".tar"):
        return _webdataset_samples(files[0].name, files[0].stream_tar())
    return _webdataset_samples(name, ((file.basename, file) for file in files))


def _webdataset_samples(
    file_name: str, members: Iterable[tuple[str, File | bytes]]
) -> Iterator[RawPair]:
    """Joins neighbouring members that share a key, such as 7.jpg and 7.txt, into one sample."""

    def read(content: File | bytes) -> bytes:
        return content.read() if isinstance(content, File) else content

    for key, group in groupby(members, key=lambda member: member[0].rpartition(".")[0]):
        contents = {name.rpartition(".")[2].lower(): content for name, content in group}
        image = next((contents[ext] for ext in IMAGE_EXTENSIONS if ext in contents), MISSING_IMAGE)
        caption: str | bytes | None = None
        if "txt" in contents:
            caption = read(contents["txt"])
        elif "json" in contents and (parsed := parse_item(Raw(read(contents["json"])), SampleJson)):
            caption = parsed.caption
        yield RawPair(file_name, key.removeprefix("./"), image, caption)


def _parquet_samples(file: File, stats: SourceStats) -> Iterator[RawPair]:
    """Yields the rows that img2dataset downloaded, and counts the others as left out."""
    with file.open() as stream:
        table = pq.ParquetFile(stream)
        columns = table.schema_arrow.names
        image_column = next((ext for ext in IMAGE_EXTENSIONS if ext in columns), None)
        require(
            image_column, f"{file.name} holds no images, and its tar or folder is not beside it."
        )
        for column in ("key", "caption", "status"):
            require(column in columns, f"{file.name} lacks img2dataset's column '{column}'.")
        for batch in table.iter_batches(256, columns=["key", "caption", "status", image_column]):
            for row in batch.to_pylist():
                if row["status"] == "success":
                    image = MISSING_IMAGE if row[image_column] is None else row[image_column]
                    yield RawPair(file.name, row["key"], image, row["caption"])
                else:
                    stats.read += 1
                    stats.leave_out("not_downloaded")
