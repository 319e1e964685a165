"""What a data source is given, and what it returns.

A source works in two phases:

1. Its `plan(context, located)` runs once, on one worker, with a `PlanContext`. It reads the
   annotations, selects the rows to keep, and returns a `Plan`: the tasks that will store them.
2. Each `ShardTask` is called on any worker, with a `TaskContext`. It reads that task's images and
   yields `Record`s, which the build shuffles and writes as shards.

Both must be deterministic: draw every random choice from `stable_hash` and `settings.seed`.
`pipeline/sources/coco.py` is a short example.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from PIL import Image

from pipeline.captions.lexicon import build_lexicon
from pipeline.captions.rewriting import rewrite
from pipeline.captions.wordnet import WordNet
from pipeline.config import OwnDataConfig, Settings
from pipeline.planning.exclusions import Exclusions
from pipeline.planning.source_stats import SourceStats
from schemas.image_ids import ImageId, content_id
from schemas.io import storage
from schemas.io.files import File
from schemas.io.folders import Folder, version_of
from schemas.io.images import BadImage, encode_stored, open_image, pixel_digest
from schemas.records import Record, pair_record
from schemas.rewrites import with_rewrites
from schemas.runtime.hashing import stable_hash
from schemas.runtime.threads import parallel_map

# For the size estimate: the means on samples of the real data, with tar headers.
BYTES_PER_IMAGE = 60_000  # at 224 pixels a side
BYTES_PER_RECORD = 1_100
REWRITES_PER_CAPTION = 16


@dataclass
class PlanContext:
    """What a source's `locate` and `plan` read from and report to.

    A source must reach every file through this class, or `watch` it. A resumed build then sees from
    the `fingerprint` whether the input has changed since its finished shards were written.
    """

    root: str | None
    """The --input folder."""
    own_data: OwnDataConfig
    """The flags of the user's own graph and pairs."""
    excluded: Exclusions
    """The images that --exclude lists."""
    settings: Settings
    """The flags that decide the shards' bytes, such as the seed and --limit."""
    scratch_url: str
    """A file that the plan may write and its tasks may read. It lasts until the build ends.
    Compressed tars are unpacked beside it, so that every worker can read their members."""
    stats: SourceStats = field(default_factory=SourceStats)
    """Counts the rows that the plan reads, leaves out and rejects."""
    expected_bytes: float = 0
    """The estimated size of the source's shards. Add to it with `expect`."""
    input_report: list[str] = field(default_factory=list)
    """Lines that tell the user how the input was understood, printed before shards are written."""
    _folders: dict[str, Folder] = field(default_factory=dict)
    _watched_versions: list[object] = field(default_factory=list)

    def folder(self, source: str) -> Folder:
        """Returns a data set's folder in --input. It has no files if the data set is absent."""
        assert self.root
        return self.folder_at(storage.join(self.root, source))

    def folder_at(self, url: str) -> Folder:
        """Returns the folder, zip or single file at any URL. It is listed once, on first use."""
        if url not in self._folders:
            self._folders[url] = Folder(url, self.scratch_url)
        return self._folders[url]

    def watch(self, url: str) -> None:
        """Adds a file that lies outside all listed folders to the fingerprint."""
        fs, path = storage.locate(url)
        self._watched_versions.append(version_of(fs.info(path)))

    def fingerprint(self) -> int:
        """Returns a hash that changes with any file seen so far, any flag or the exclusions."""
        folders = (folder.fingerprint for folder in self._folders.values())
        excluded = sorted(str(entry) for entries in self.excluded for entry in entries)
        return stable_hash(
            *folders, self._watched_versions, self.settings, self.own_data, *excluded
        )

    def full_report(self) -> list[str]:
        """Returns lines that tell which files were read or skipped, and then `input_report`."""
        folders = self._folders.values()
        broken = (file.name for folder in folders for file in folder.broken_links)
        return [
            *(line for folder in folders for line in folder.input_report),
            *(f"Not reading {name}: it is a broken link" for name in broken),
            *self.input_report,
        ]

    def expect(self, records: float, images: float, text_bytes: float = 0) -> None:
        """Adds a number of records and images, and any unusually long text, to the estimate."""
        image_bytes = images * (self.settings.image_size / 224) ** 2 * BYTES_PER_IMAGE
        self.expected_bytes += records * BYTES_PER_RECORD + image_bytes + text_bytes

    def preview(self, count: str, items: Iterable[str]) -> None:
        """Shows the user a `count`, such as "5 triplets", and the first three of the `items`."""
        self.input_report += [f"{count}, such as:", *(f"  {item}" for item in islice(items, 3))]


class StoredImage(NamedTuple):
    """An image in the form that goes into a shard."""

    jpeg: bytes
    id: ImageId  # a hash of the original file, by which evaluation knows it under any name
    pixel_digest: int | None  # a hash of the pixels, if asked for, which finds duplicate images


@dataclass(frozen=True)
class TaskContext:
    """What a task works with."""

    settings: Settings
    stats: SourceStats
    """Counts this task's rows. It is not thread-safe, so do not use it inside `parallel_map`."""
    threads: int

    def parallel_map[T, U](
        self, work: Callable[[T], U], items: Iterable[T]
    ) -> Iterator[tuple[T, U]]:
        """Yields `(item, work(item))` for each item in order, computed on the task's threads."""
        return parallel_map(work, items, self.threads)

    def encode_image(self, image: Image.Image) -> bytes:
        """Returns the image as the square JPEG that a shard stores."""
        return encode_stored(image, self.settings.image_size, self.settings.jpeg_quality)

    def encode_image_file(
        self, file: File | bytes, with_digest: bool = False
    ) -> StoredImage | BadImage:
        """Reads and decodes an image file, and returns it in its stored form.

        A faulty image is returned as a `BadImage`, not raised, so that `parallel_map` goes on. Its
        text is the reason to give to `stats.reject`.
        """
        try:
            original = file.read_image() if isinstance(file, File) else file
            image = open_image(original)
            digest = pixel_digest(image) if with_digest else None
            return StoredImage(self.encode_image(image), content_id(original), digest)
        except BadImage as error:
            return BadImage(str(error))  # a copy with no traceback, which would hold the image


# The unit of work that Beam distributes, and that a resumed build keeps or repeats. It is pickled
# and shuffled, so make it a `partial` of a top-level function, whose arguments are ids, texts and
# `File`s, but no image bytes.
ShardTask = Callable[[TaskContext], Iterable[Record]]

# A source's tasks, by the name of their group. A task's records go to one shard for each
# `Record.kind`, named after the source, the kind and the task's position in its group:
# "conceptnet/subgraphs-00003.tar". So no two groups may yield the same kind of record.
Plan = dict[str, list[ShardTask]]


def divide_evenly[T](items: Sequence[T], per_task: int) -> list[Sequence[T]]:
    """Deals the items out to parts of at most `per_task`, evenly, so that no shard is tiny."""
    count = math.ceil(len(items) / max(per_task, 1))
    return [items[number::count] for number in range(count)]


class CaptionedImage(NamedTuple):
    """An image-text pair that is yet to be stored. Each caption counts as one input row."""

    id: str  # of the image's entity, such as "coco:391895"
    place: str  # what the list of rejects calls it
    file: File
    captions: tuple[str, ...]
    public_ids: Sequence[ImageId] = ()  # in collections such as COCO and Flickr


def plan_pairs(source: str, images: Sequence[CaptionedImage], context: PlanContext) -> Plan:
    """Plans a record for each image, up to --limit. The caller has shuffled and counted them."""
    taken = images[: context.settings.limit]
    context.stats.leave_out("over_limit", sum(len(over.captions) for over in images[len(taken) :]))
    for image in taken:
        if not image.file.url:
            context.stats.reject(image.file.name, image.place, "image_missing", len(image.captions))
    found = [image for image in taken if image.file.url]
    text_bytes = sum(len(caption) for image in found for caption in image.captions)
    context.expect(len(found), len(found), 2 * text_bytes)  # the texts are also stored as their id
    parts = divide_evenly(found, context.settings.images_per_shard)
    lexicon = _pickled_lexicon(found, context) if context.own_data.wordnet and found else None
    return {"pairs": [partial(_produce_pairs, source, part, lexicon) for part in parts]}


def _pickled_lexicon(images: Sequence[CaptionedImage], context: PlanContext) -> bytes:
    """Returns the lexicon of these captions, pickled once for all of the tasks."""
    wordnet = WordNet(context.folder_at(context.own_data.wordnet or ""))
    captions = [image.captions for image in images]
    context.expect(0, 0, REWRITES_PER_CAPTION * sum(map(len, chain(*captions))))
    return pickle.dumps(build_lexicon(wordnet, captions))


def _produce_pairs(
    source: str, images: Sequence[CaptionedImage], lexicon: bytes | None, context: TaskContext
) -> Iterator[Record]:
    """Runs on a worker: resizes and encodes one task's images, and yields a record for each."""
    words = pickle.loads(lexicon) if lexicon else None
    for image, stored in context.parallel_map(
        lambda image: context.encode_image_file(image.file), images
    ):
        if isinstance(stored, BadImage):
            context.stats.reject(image.file.name, image.place, str(stored), len(image.captions))
        else:
            context.stats.trained_images += [*image.public_ids, stored.id]
            record = pair_record(source, image.id, stored.jpeg, image.captions)
            if words:
                random = Random(stable_hash(context.settings.seed, image.id))
                record = with_rewrites(record, rewrite(image.captions, words, random))
            yield record
