"""Progress and messages, on stderr. Results go to stdout."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def describe_item(texts: Sequence[str], image: str | None = None) -> str:
    """An entity or an example, short enough for a person to check at a glance."""
    shown = [f"the image {image}"] if image else []
    shown += [repr(text if len(text) <= 70 else text[:67] + "...") for text in texts[:1]]
    return " with ".join(shown)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for column, name in enumerate(header):
        numeric = any(isinstance(row[column], int | float) for row in rows)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    # Cells hold users' text, so no markup; a pipe has no width to wrap at.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def progress(unit: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yields `update(done, total, detail)`: a bar on a terminal, an occasional line in a log."""
    terminal = sys.stderr.isatty()
    bar = Progress(
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn(f"{unit} {{task.description}}", markup=False),
        console=Console(stderr=True),
        disable=not terminal,
    )
    task = bar.add_task("", total=None)
    last_done, last_time = -1, -float("inf")

    def update(done: int, total: int, detail: str) -> None:
        nonlocal last_done, last_time
        bar.update(task, completed=done, total=total, description=detail)
        due = done == total or time.monotonic() - last_time > SECONDS_BETWEEN_LINES
        if not terminal and due and done != last_done:
            say(f"{done}/{total} {unit} {detail}".rstrip())
            last_done, last_time = done, time.monotonic()

    if terminal:
        bar.start()
    try:
        yield update
    finally:
        if terminal:
            bar.stop()
