"""Prints messages and progress to stderr, and tables of results to stdout."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

_SECONDS_BETWEEN_LOG_LINES = 10


def say(message: str) -> None:
    """Prints a message to stderr."""
    print(message, file=sys.stderr, flush=True)


def describe_item(texts: Sequence[str], image: str | None = None) -> str:
    """Describes an entity or an example by its image and the start of its first text.

    The result is short enough to check at a glance: "the image 1.jpg with 'a clay mug'".
    """
    parts = [f"the image {image}"] if image else []
    parts += [repr(text if len(text) <= 70 else text[:67] + "...") for text in texts[:1]]
    return " with ".join(parts)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table to stdout, with the columns of numbers aligned to the right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for column, name in enumerate(header):
        numeric = any(isinstance(row[column], int | float) for row in rows)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    # Cells hold users' text, which must not be read as markup. A pipe has no width to wrap at.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def progress(unit: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yields a function `update(done, total, detail)` that reports progress.

    On a terminal it moves a bar. Elsewhere, as in a log file, it prints an occasional line.
    """
    is_terminal = sys.stderr.isatty()
    bar = Progress(
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn(f"{unit} {{task.description}}", markup=False),
        console=Console(stderr=True),
        disable=not is_terminal,
    )
    task = bar.add_task("", total=None)
    last_done, last_time = -1, -float("inf")  # of the last line that was printed

    def update(done: int, total: int, detail: str) -> None:
        nonlocal last_done, last_time
        bar.update(task, completed=done, total=total, description=detail)
        is_due = done == total or time.monotonic() - last_time > _SECONDS_BETWEEN_LOG_LINES
        if not is_terminal and is_due and done != last_done:
            say(f"{done}/{total} {unit} {detail}".rstrip())
            last_done, last_time = done, time.monotonic()

    with bar:
        yield update
