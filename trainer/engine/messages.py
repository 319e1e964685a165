"""Sentences about their data that several commands print."""

from schemas.records import RecordValue
from schemas.runtime.console import describe_item


def truncation_note(cut: int, alike: int) -> str | None:
    """Returns a sentence on the counts of `Packer.count_truncated`, or None if no text is cut."""
    if not cut:
        return None
    return (
        f"The model cuts {cut:,} texts short, and can then no longer tell {alike:,} of them apart."
    )


def describe_fact(triplet: RecordValue) -> str:
    """Returns "(head, relation, tail)", short enough for a person to check at a glance."""
    head, tail = (describe_item(e.texts, e.id if e.images else None) for e in triplet.entities)
    return f"({head}, {triplet.relations[0]}, {tail})"
