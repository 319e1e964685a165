"""A user's table, as a spreadsheet or a script saves it: CSV, TSV or Parquet."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

from schemas.errors import UserError, require
from schemas.files import File

TABLE = r".*\.(csv|tsv|parquet)"
SEPARATORS = "\t,;|"
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
LINES_ABOVE_HEADER, LONGEST_HEADER = 20, 100_000
MAX_TABLE_BYTES = 2 * 10**9

Columns = Mapping[str, Sequence[str]]  # our name for a column, and the headings that it may have

PICTURES_AND_TEXTS = {
    "image": (
        "image", "picture", "photo", "image_path", "image_name", "image_file", "filepath",
        "file_path", "filename", "file_name", "file", "path",
    ),
    "text": ("text", "caption", "description", "comment", "title"),
    "split": ("split",),
}  # fmt: skip
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= {"val": "val", "valid": "val", "validation": "val", "dev": "val"}


class Row(NamedTuple):
    place: str  # in its file
    cells: dict[str, str]  # trimmed, by our names
    fault: str | None = None


class Table:
    """Its rows, with the empty ones passed over.

    With nothing `required`, any one of the columns will do. A table without a header is read only
    if `order` names its columns.
    """

    def __init__(
        self, file: File, columns: Columns, required: Sequence[str], order: Sequence[str] = ()
    ) -> None:
        self.has_header = True
        if file.name.lower().endswith(".parquet"):
            self._rows = _parquet_rows(file, columns, required)
            return
        require(
            not file.name.lower().endswith(WORKBOOKS),
            f"{file.name} is a workbook. Save each sheet as CSV in UTF-8.",
        )
        require(file.size <= MAX_TABLE_BYTES, f"{file.name} is over the limit of 2 GB for a table.")
        lines = file.read_lines()
        splits = [
            {mark: next(csv.reader([line], delimiter=mark)) for mark in SEPARATORS}
            for line in (line[:LONGEST_HEADER] for line in lines[:LINES_ABOVE_HEADER])
        ]
        for above, split in enumerate(splits):
            for mark, header in sorted(split.items(), key=lambda item: -len(item[1])):
                places = _places(header, columns, required, file)
                if len(set(places.values())) > bool(order):  # one word may be a cell of the data
                    self._rows = _text_rows(file, lines, above + 1, mark, len(header), places)
                    return
        self.has_header = False
        fitting = {  # how many of the first lines each separator cuts into these columns
            mark: sum(0 < sum(map(bool, split[mark])) == len(order) for split in splits)
            for mark in SEPARATORS
        }
        mark = max(SEPARATORS, key=fitting.__getitem__)
        if not fitting[mark]:
            raise _no_header(file, columns, required, order)
        places = {name: place for place, name in enumerate(order) if name in columns}
        title = next(n for n, split in enumerate(splits) if sum(map(bool, split[mark])) > 1)
        self._rows = _text_rows(file, lines, title, mark, len(order), places)

    def __iter__(self) -> Iterator[Row]:
        return self._rows


def split_named(text: str) -> str | None:
    return SPLITS.get(text.lower().strip(" ."))


def heading(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _places(header: list[str], columns: Columns, required: Sequence[str], file: File) -> dict:
    headings = list(map(heading, header))
    places = {}
    for name, spellings in columns.items():
        if found := next((s for s in spellings if s in headings), None):
            places[name] = headings.index(found)
    if not all(name in places for name in required):
        return {}
    for found in (headings[place] for place in places.values()):
        require(headings.count(found) == 1, f"{file.name} has two columns '{found}'.")
    return places


def _no_header(
    file: File, columns: Columns, required: Sequence[str], order: Sequence[str] = ()
) -> UserError:
    wanted = [f"{name} ({' or '.join(columns[name])})" for name in required or columns]
    joined = (" and " if required else " or ").join(wanted)
    otherwise = f"; or no header and just the columns {', '.join(order)}" if order else ""
    return UserError(f"{file.name} needs a header row that names the {joined}{otherwise}.")


def _text_rows(
    file: File, lines: list[str], skip: int, mark: str, width: int, places: dict[str, int]
) -> Iterator[Row]:
    too_wide = f"more cells than the table has columns; quote any with {mark!r}"
    for number, cells in _split(file, lines[skip:], skip + 1, mark, width):
        if any(cells):
            cells += [""] * (width - len(cells))
            found = {name: cells[place] for name, place in places.items()}
            yield Row(f"line {number}", found, too_wide if any(cells[width:]) else None)


def _split(
    file: File, lines: list[str], first: int, mark: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote cells. Scripts that write tabs do not, yet a text may start with "."""
    is_plain = mark in "\t|" and width > 1
    if is_plain and all(x.count(mark) == width - 1 or not x.strip(f"{mark} \n") for x in lines):
        for number, line in enumerate(lines, first):
            cells = list(map(str.strip, line.split(mark)))
            yield number, list(map(unquoted, cells)) if '"' in line else cells
        return
    reader, start = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True), first
    try:
        for cells in reader:
            yield start, list(map(str.strip, cells))
            start = first + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{file.name}, line {start}: a quotation mark is out of place ({error}). "
            'Put the whole cell in quotation marks, and write each one within it as "".'
        ) from error


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _parquet_rows(file: File, columns: Columns, required: Sequence[str]) -> Iterator[Row]:
    with file.open() as stream:
        table = pq.ParquetFile(stream)
        header = table.schema_arrow.names
        if not (places := _places(header, columns, required, file)):
            raise _no_header(file, columns, required)
        names = {name: header[place] for name, place in places.items()}
        batches = table.iter_batches(columns=list(names.values()))
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            place, values = f"row {number}", {n: row[h] for n, h in names.items()}
            nested = any(isinstance(value, list | dict | bytes) for value in values.values())
            cells = {name: "" if v is None else str(v).strip() for name, v in values.items()}
            yield Row(place, cells, "a cell holds more than one plain value" if nested else None)
