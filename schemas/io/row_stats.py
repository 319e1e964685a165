"""Accounts for every input row: it is kept, left out on purpose, or rejected as faulty.

A build keeps a `RowStats` for each source, and the trainer keeps one for the task that it reads.
"""

from collections import Counter
from typing import NamedTuple

from msgspec import Struct, field

from schemas.errors import UserError

# This many bad records never fail a build, however small its input.
FEW_REJECTS = 20


class Reject(Struct, order=True):
    """A fault in the input, and the number of rows that it costs."""

    file: str
    place: str  # such as "line 3"
    reason: str
    rows: int  # 0 for a file that no row depends on


class RejectNote(NamedTuple):
    """A reject as a command lists it, with its file and place in one string."""

    place: str
    reason: str


class RowStats(Struct):
    """How many rows were read, and why some of them were not kept."""

    read: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by reason
    rejects: list[Reject] = field(default_factory=list)

    def leave_out(self, reason: str, rows: int = 1) -> None:
        """Counts valid rows that the selection does not take."""
        if rows:
            self.left_out[reason] = self.left_out.get(reason, 0) + rows

    def reject(self, file: str, place: str, reason: str, rows: int = 1) -> None:
        """Records a fault in the input, and the number of rows that it costs."""
        self.rejects.append(Reject(file, place, reason, rows))

    def rejected(self) -> Counter[str]:
        """Returns the number of rejected rows for each reason."""
        rows: Counter[str] = Counter()
        for reject in self.rejects:
            rows[reject.reason] += reject.rows
        return rows

    def reject_notes(self) -> list[RejectNote]:
        """Lists the rejects in order, except that those which cost no row come last."""
        return [
            RejectNote(", ".join(filter(None, (reject.file, reject.place))), reject.reason)
            for reject in sorted(self.rejects, key=lambda reject: reject.rows == 0)
        ]

    def wanted_rows(self) -> int:
        """Returns the number of rows that were not left out on purpose."""
        return self.read - sum(self.left_out.values())

    def exceeds(self, max_share: float) -> bool:
        """Returns whether more than this share of the wanted rows was rejected."""
        return self.rejected().total() > max_share * self.wanted_rows()

    def check_rejects(self, source: str, max_share: float) -> None:
        """Stops a build if all of a source's rows were rejected, or more than --max-rejected."""
        total, wanted = self.rejected().total(), self.wanted_rows()
        too_many = len(self.rejects) > FEW_REJECTS and self.exceeds(max_share)
        if too_many or 0 < total == wanted:
            reason, rows = self.rejected().most_common(1)[0]
            first = next(reject for reject in self.rejects if reject.reason == reason)
            way_out = ", or raise --max-rejected to go on without them" if total < wanted else ""
            raise UserError(
                f"{source}: {total:,} of {wanted:,} rows were rejected, {rows:,} of them as "
                f"{reason}, such as {first.file}, {first.place}. Fix the input{way_out}."
            )
