"""What a source is given, and what its plan returns: tasks that each become a shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from pipeline.config import Settings
from pipeline.output.source_stats import SourceStats
from pipeline.planning.inputs import SourceInputs
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, encode_stored, open_image, pixel_digest
from schemas.records import Record
from schemas.runtime.threads import parallel_map

T = TypeVar("T")
U = TypeVar("U")


# For the size estimate: means on the real samples, with tar headers.
IMAGE_BYTES, RECORD_BYTES = 60_000, 1_100


@dataclass
class PlanContext:
    inputs: SourceInputs
    settings: Settings
    stats: SourceStats
    scratch_url: str  # a file that the plan may write and its tasks may read
    expected_bytes: float = 0
    account: list[str] = field(default_factory=list)  # how the input was understood

    def expect(self, records: float, images: float, text_bytes: float = 0) -> None:
        image_bytes = images * (self.settings.image_size / 224) ** 2 * IMAGE_BYTES
        self.expected_bytes += records * RECORD_BYTES + image_bytes + text_bytes

    def preview(self, count: str, items: Iterable[str]) -> None:
        """Tells the user how many items there are, and the first three in words."""
        self.account += [f"{count}, such as:", *(f"  {item}" for item in islice(items, 3))]


class StoredImage(NamedTuple):
    jpeg: bytes
    id: ImageId  # of the original file, by which evaluation knows it under any name
    pixel_digest: int | None


@dataclass(frozen=True)
class TaskContext:
    """What a task works with. Only the task's own thread touches the ledger."""

    settings: Settings
    stats: SourceStats
    threads: int

    def parallel_map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[tuple[T, U]]:
        return parallel_map(work, items, self.threads)

    def store(self, image: Image.Image) -> bytes:
        return encode_stored(image, self.settings.image_size, self.settings.jpeg_quality)

    def store_file(self, file: File | bytes, with_digest: bool = False) -> StoredImage | BadImage:
        try:
            original = file.read_image() if isinstance(file, File) else file
            image = open_image(original)
            digest = pixel_digest(image) if with_digest else None
            return StoredImage(self.store(image), content_id(original), digest)
        except BadImage as fault:
            return BadImage(str(fault))  # without the frames, which hold the image


@dataclass(frozen=True)
class ShardTask:
    """Its records go to the shards of their kind that carry the task's number."""

    group: str  # tasks are numbered within a group; no two groups yield the same kind
    number: int
    produce: Callable[[Any, TaskContext], Iterable[Record]]
    work: Any  # descriptors, never images: it passes through Beam's shuffle


def divide_into_tasks(
    group: str,
    produce: Callable[[Sequence[T], TaskContext], Iterable[Record]],
    items: Sequence[T],
    per_task: int,
) -> Iterator[ShardTask]:
    """Tasks of even size, so that no shard is a stub."""
    count = -(-len(items) // max(per_task, 1))
    for number in range(count):
        yield ShardTask(group, number, produce, items[number::count])
