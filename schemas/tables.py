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
LINES_ABOVE_HEADER = 20

Columns = Mapping[str, Sequence[str]]  # our name for a column, and the headings that it may have


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # trimmed, by our names
    fault: str | None = None


def read_table(file: File, columns: Columns, required: Sequence[str]) -> Iterator[Row]:
    """With nothing `required`, any one of the columns will do. Empty rows are passed over."""
    if file.name.lower().endswith(".parquet"):
        return _parquet_rows(file, columns, required)
    lines = file.read_lines()
    for above, line in enumerate(lines[:LINES_ABOVE_HEADER]):
        splits = {mark: next(csv.reader([line], delimiter=mark)) for mark in SEPARATORS}
        for mark, header in sorted(splits.items(), key=lambda item: -len(item[1])):
            if places := _places(header, columns, required, file):
                return _text_rows(file, lines, above + 1, mark, len(header), places)
    raise _no_header(file, columns, required)


def _places(header: list[str], columns: Columns, required: Sequence[str], file: File) -> dict:
    headings = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in header]
    places = {}
    for name, spellings in columns.items():
        if heading := next((s for s in spellings if s in headings), None):
            require(headings.count(heading) == 1, f"{file.name} has two columns '{heading}'.")
            places[name] = headings.index(heading)
    return places if all(name in places for name in required) else {}


def _no_header(file: File, columns: Columns, required: Sequence[str]) -> UserError:
    wanted = [f"{name} ({' or '.join(columns[name])})" for name in required or columns]
    joined = (" and " if required else " or ").join(wanted)
    return UserError(f"{file.name} needs a header row that names the {joined}.")


def _text_rows(
    file: File, lines: list[str], skip: int, mark: str, width: int, places: dict[str, int]
) -> Iterator[Row]:
    for number, cells in _split(file, lines, skip, mark, width):
        cells = [cell.strip() for cell in cells]
        if any(cells):
            found = {name: "".join(cells[place : place + 1]) for name, place in places.items()}
            fault = (
                f"more cells than the header; quote any with {mark!r}"
                if any(cells[width:])
                else None
            )
            yield Row(f"{file.name}, line {number}", found, fault)


def _split(
    file: File, lines: list[str], skip: int, mark: str, width: int
) -> list[tuple[int, list[str]]]:
    """Spreadsheets quote cells. Scripts that write tabs do not, yet a text may start with "."""
    plain = [(number, line.split(mark)) for number, line in enumerate(lines[skip:], skip + 1)]
    whole_lines = all(len(cells) == width or not "".join(cells).strip() for _, cells in plain)
    if mark in "\t|" and whole_lines and width > 1:
        return [(number, [unquoted(cell.strip()) for cell in cells]) for number, cells in plain]
    reader = csv.reader(lines[skip:], delimiter=mark, skipinitialspace=True, strict=True)
    rows, start = [], skip + 1
    try:
        for cells in reader:
            rows.append((start, cells))
            start = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file.name}, line {start}: a quotation mark is out of place ({error}). "
            'Put the whole cell in quotation marks, and write each one within it as "".'
        ) from error
    return rows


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
            place, values = f"{file.name}, row {number}", {n: row[h] for n, h in names.items()}
            nested = any(isinstance(value, list | dict | bytes) for value in values.values())
            cells = {name: "" if v is None else str(v).strip() for name, v in values.items()}
            yield Row(place, cells, "a cell holds more than one plain value" if nested else None)
