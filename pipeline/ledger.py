"""Accounts for every input row. A row is one would-be triplet: a caption, an edge, a line."""

from collections import Counter

from msgspec import Struct, field

from schemas.errors import UserError
from schemas.picture_ids import PictureId

# A handful of bad records never fails a build, however small the input.
FEW_REJECTS = 20
MAX_TEXT_LENGTH = 20_000


class Reject(Struct, order=True):
    file: str
    place: str
    reason: str
    rows: int


class Ledger(Struct):
    read: int = 0
    left_out: dict[str, int] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    trained_pictures: list[PictureId] = field(default_factory=list)
    supplied_split: bool = False

    def leave_out(self, reason: str, rows: int = 1) -> None:
        """Sound rows that the selection does not take."""
        if rows:
            self.left_out[reason] = self.left_out.get(reason, 0) + rows

    def reject(self, file: str, place: str, reason: str, rows: int = 1) -> None:
        """Faulty input, and the number of rows that it costs."""
        self.rejects.append(Reject(file, place, reason, rows))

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

    def add(self, other: "Ledger") -> None:
        self.read += other.read
        for reason, rows in other.left_out.items():
            self.leave_out(reason, rows)
        self.rejects += other.rejects
        self.notes += other.notes
        self.supplied_split |= other.supplied_split
        self.trained_pictures += other.trained_pictures

    def rejected(self) -> Counter[str]:
        rows: Counter[str] = Counter()
        for reject in self.rejects:
            rows[reject.reason] += reject.rows
        return rows

    def check_rejects(self, source: str, max_share: float) -> None:
        rejected, wanted = self.rejected(), self.read - sum(self.left_out.values())
        total = rejected.total()
        many = len(self.rejects) > FEW_REJECTS and total > max_share * wanted
        if many or 0 < total == wanted:
            reason, rows = rejected.most_common(1)[0]
            first = next(reject for reject in self.rejects if reject.reason == reason)
            way_out = ", or raise --max-rejected to go on without them" if total < wanted else ""
            raise UserError(
                f"{source}: {total:,} of {wanted:,} rows were rejected, {rows:,} of them as "
                f"{reason}, such as {first.file}, {first.place}. Mend the input{way_out}."
            )
