"""What a data source is given, and what it returns.

A source works in two phases:

1. Its `plan(context, files)` runs once, on one worker, with a `PlanContext`. It reads the
   annotations, selects the rows to keep, and returns `ShardTask`s that describe them.
2. Each task's `produce(work, context)` runs on any worker, with a `TaskContext`. It reads that
   task's images and yields `Record`s, which the build shuffles and writes as shards.

Both must be deterministic: draw every random choice from `stable_hash` and `settings.seed`.
`pipeline/sources/coco.py` is a short example.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from pipeline.config import Settings
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.source_stats import SourceStats
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, encode_stored, open_image, pixel_digest
from schemas.records import Record
from schemas.runtime.threads import parallel_map

T = TypeVar("T")
U = TypeVar("U")

# For the size estimate: the means on samples of the real data, with tar headers.
BYTES_PER_IMAGE = 60_000  # at 224 pixels a side
BYTES_PER_RECORD = 1_100


@dataclass
class PlanContext:
    """What a source's `plan` reads from and reports to."""

    inputs: SourceInputs
    """The input folders, the flags of the user's own graph, and the --exclude list."""
    settings: Settings
    """The flags that decide the shards' bytes, such as the seed and --limit."""
    stats: SourceStats
    """Counts the rows that the plan reads, leaves out and rejects."""
    scratch_url: str
    """A file that the plan may write and its tasks may read. It lasts until the build ends."""
    expected_bytes: float = 0
    """The estimated size of the source's shards. Add to it with `expect`."""
    input_report: list[str] = field(default_factory=list)
    """Lines that tell the user how the input was understood, printed before shards are written."""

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
    """What a task's `produce` works with."""

    settings: Settings
    stats: SourceStats
    """Counts this task's rows. It is not thread-safe, so do not use it inside `parallel_map`."""
    threads: int

    def parallel_map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[tuple[T, U]]:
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


@dataclass(frozen=True)
class ShardTask:
    """The unit of work that Beam distributes, and that a resumed build keeps or repeats.

    Its records go to one shard for each `Record.kind`, named after the source, the kind and the
    task's number: "conceptnet/subgraphs-00003.tar".
    """

    group: str
    """Names a series of tasks. No two groups of a source may yield the same kind of record."""
    number: int
    """The task's position in its group, from 0."""
    produce: Callable[[Any, TaskContext], Iterable[Record]]
    """Is called as `produce(work, context)`. It is pickled, so it must be a top-level function."""
    work: Any
    """Describes the records: ids, texts and `File`s, but no image bytes, as Beam shuffles it."""


def divide_into_tasks(
    group: str,
    produce: Callable[[Sequence[T], TaskContext], Iterable[Record]],
    items: Sequence[T],
    per_task: int,
) -> Iterator[ShardTask]:
    """Deals the items out to tasks of at most `per_task`, evenly, so that no shard is tiny."""
    count = math.ceil(len(items) / max(per_task, 1))
    for number in range(count):
        yield ShardTask(group, number, produce, items[number::count])
