"""Accounts for every input row. A row is one would-be triplet: a caption, an edge, a line."""

from msgspec import field

from schemas.image_ids import ImageId
from schemas.io.row_stats import RowStats

MAX_TEXT_LENGTH = 20_000


class SourceStats(RowStats):
    notes: list[str] = field(default_factory=list)
    trained_images: list[ImageId] = field(default_factory=list)
    supplied_split: bool = False

    def caption(self, text: str | bytes | None, file: str, place: str) -> str:
        """The text with its white space tidied; or "", having rejected it."""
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
        self.read += other.read
        for reason, rows in other.left_out.items():
            self.leave_out(reason, rows)
        self.rejects += other.rejects
        self.notes += other.notes
        self.supplied_split |= other.supplied_split
        self.trained_images += other.trained_images
