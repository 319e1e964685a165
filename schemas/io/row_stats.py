"""Accounts for every input row: it is kept, left out on purpose, or rejected as faulty."""

from collections import Counter

from msgspec import Struct, field

from schemas.errors import UserError

# A handful of bad records never fails a build, however small the input.
FEW_REJECTS = 20


class Reject(Struct, order=True):
    file: str
    place: str
    reason: str
    rows: int


class RowStats(Struct):
    read: int = 0
    left_out: dict[str, int] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)

    def leave_out(self, reason: str, rows: int = 1) -> None:
        """Sound rows that the selection does not take."""
        if rows:
            self.left_out[reason] = self.left_out.get(reason, 0) + rows

    def reject(self, file: str, place: str, reason: str, rows: int = 1) -> None:
        """Faulty input, and the number of rows that it costs."""
        self.rejects.append(Reject(file, place, reason, rows))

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
