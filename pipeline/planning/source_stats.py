"""Accounts for every input row of a source.

A row is one would-be triplet: a caption, an edge or a line. The build checks, for each source, that

    rows read = triplets stored + rows left out + rows rejected
"""

from msgspec import field

from schemas.image_ids import ImageId
from schemas.io.row_stats import RowStats

MAX_TEXT_LENGTH = 20_000  # characters


class SourceStats(RowStats):
    """What a source's plan, or one of its tasks, did with its rows. The build sums them all.

    Add each row to `read` once, in the plan or in a task. Then either yield it in a record, or call
    `leave_out(reason)` for a valid row that is not selected, or `reject(file, place, reason)` for a
    faulty one. The build counts the stored rows itself.
    """

    notes: list[str] = field(default_factory=list)
    """Sentences for the user, which go into the manifest and are printed after the build."""
    trained_images: list[ImageId] = field(default_factory=list)
    """Every id of each image in a training record, so that evaluation can detect leaks."""
    supplied_split: bool = False
    """Whether the input came with its own train, dev and test split."""

    def clean_caption(self, text: str | bytes | None, file: str, place: str) -> str:
        """Returns a caption with its white space normalized, or rejects it and returns ""."""
        try:
            text = text.decode("utf-8-sig") if isinstance(text, bytes) else text
        except UnicodeDecodeError:
            self.reject(file, place, "not_utf8")
            return ""
        text = " ".join((text or "").split())
        if text and len(text) <= MAX_TEXT_LENGTH:
            return text
        self.reject(file, place, "caption_too_long" if text else "caption_missing")
        return ""

    def add(self, other: "SourceStats") -> None:
        """Adds the counts of another task of the same source."""
        self.read += other.read
        for reason, rows in other.left_out.items():
            self.leave_out(reason, rows)
        self.rejects += other.rejects
        self.notes += other.notes
        self.supplied_split |= other.supplied_split
        self.trained_images += other.trained_images
