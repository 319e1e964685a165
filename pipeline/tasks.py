"""What a source is given, and what its plan returns: tasks that each become a shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from pipeline.inputs import Inputs
from pipeline.ledger import Ledger
from pipeline.settings import Settings
from schemas.files import File
from schemas.picture_ids import PictureId, content_id
from schemas.pictures import BadPicture, encode_stored, open_picture, pixel_digest
from schemas.records import Record
from schemas.threads import parallel

T = TypeVar("T")
U = TypeVar("U")


# For the size estimate: means on the real samples, with tar headers.
PICTURE_BYTES, RECORD_BYTES = 60_000, 1_100


@dataclass
class Planning:
    inputs: Inputs
    settings: Settings
    ledger: Ledger
    scratch_url: str  # a file that the plan may write and its tasks may read
    expected_bytes: float = 0
    account: list[str] = field(default_factory=list)  # how the input was understood

    def expect(self, records: float, pictures: float, text_bytes: float = 0) -> None:
        picture_bytes = pictures * (self.settings.image_size / 224) ** 2 * PICTURE_BYTES
        self.expected_bytes += records * RECORD_BYTES + picture_bytes + text_bytes

    def preview(self, count: str, items: Iterable[str]) -> None:
        """Tells the user how many items there are, and the first three in words."""
        self.account += [f"{count}, such as:", *(f"  {item}" for item in islice(items, 3))]


class Stored(NamedTuple):
    jpeg: bytes
    id: PictureId  # of the original file, by which evaluation knows it under any name
    pixel_digest: int | None


@dataclass(frozen=True)
class Workshop:
    """What a task works with. Only the task's own thread touches the ledger."""

    settings: Settings
    ledger: Ledger
    threads: int

    def parallel(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[tuple[T, U]]:
        return parallel(work, items, self.threads)

    def store(self, picture: Image.Image) -> bytes:
        return encode_stored(picture, self.settings.image_size, self.settings.jpeg_quality)

    def store_file(self, file: File | bytes, with_digest: bool = False) -> Stored | BadPicture:
        try:
            original = file.read_picture() if isinstance(file, File) else file
            picture = open_picture(original)
            digest = pixel_digest(picture) if with_digest else None
            return Stored(self.store(picture), content_id(original), digest)
        except BadPicture as fault:
            return BadPicture(str(fault))  # without the frames, which hold the picture


@dataclass(frozen=True)
class Task:
    """Its records go to the shards of their kind that carry the task's number."""

    group: str  # tasks are numbered within a group; no two groups yield the same kind
    number: int
    produce: Callable[[Any, Workshop], Iterable[Record]]
    work: Any  # descriptors, never pictures: it passes through Beam's shuffle


def divide(
    group: str,
    produce: Callable[[Sequence[T], Workshop], Iterable[Record]],
    items: Sequence[T],
    per_task: int,
) -> Iterator[Task]:
    """Tasks of even size, so that no shard is a stub."""
    count = -(-len(items) // max(per_task, 1))
    for number in range(count):
        yield Task(group, number, produce, items[number::count])
