"""A user's table, as a spreadsheet or a script saves it: CSV, TSV or Parquet."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from schemas.errors import UserError, require
from schemas.io.files import File

TABLE_SUFFIX = r"\.(csv|tsv|txt|parquet)(\.gz)?"
TABLE, SEPARATORS = f".*{TABLE_SUFFIX}", "\t;|,"  # the separators that are rarest in prose first
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
LINES_ABOVE_HEADER, LONGEST_HEADER, MAX_TABLE_BYTES = 20, 20_000, 2 * 10**9
csv.field_size_limit(MAX_TABLE_BYTES)  # a text that is too long costs only its own row

Columns = Mapping[str, Sequence[str]]  # each role's headings, the surest first; see `_places`
_IMAGE = "picture photo image_path image_name image_file filepath file_path filename file_name"
IMAGES_AND_TEXTS = {
    "image": ("image", _IMAGE, "file path"),
    "text": ("text", "caption", "description comment title"),
    "split": ("split",),
}


class Row(NamedTuple):
    place: str  # in its file
    cells: dict[str, str]  # trimmed, by role
    fault: str | None = None


class Table:
    """Its rows, without empty ones or the header. A role comes from --columns, or from a heading.

    `flag` has the words of --columns: role=heading, or the roles in order. With nothing `required`,
    any one role will do. With no header the roles are `assumed`, which the caller must then check.
    """

    def __init__(
        self, file: File, columns: Columns, required: Sequence[str], flag: Sequence[str] = (),
        assumed: Sequence[str] = (),
    ) -> None:  # fmt: skip
        order, pairs = [w for w in flag if "=" not in w], [w.partition("=") for w in flag]
        named = {role: [heading(name)] for role, _, name in pairs if name and role in columns}
        self.file, self._columns, self._required = file, {**columns, **named}, {*required, *named}
        self.header, self._lines, self._start, self.rows_read = list[str](), list[str](), 0, 0
        require(not file.name.lower().endswith(WORKBOOKS), f"{file.name}: Save each sheet as CSV.")
        if file.name.lower().endswith(".parquet"):
            with file.open() as stream:
                self.header, self._separator = pq.ParquetFile(stream).schema_arrow.names, ""
        else:
            require(file.size <= MAX_TABLE_BYTES, f"{file.name} is over a table's limit of 2 GB.")
            self._lines = file.read_lines()
            self._find_start(len(order or (() if named else assumed)), bool(order))
        self._width = len(self.header or order or assumed)
        require(len(order) in (0, self._width), f"--columns lacks some columns of {file.name}.")
        self.places = {role: n for n, role in enumerate(order or assumed) if role in columns}
        if self.header and not order:
            self.places = self._places()

    def _find_start(self, width: int, is_ordered: bool) -> None:
        """Finds the header, or else the first row of `width` cells. What is above is a title."""
        top = [_sniff(line[:LONGEST_HEADER]) for line in self._lines[:LINES_ABOVE_HEADER]]
        fits = [n for n, (_, cells) in enumerate(top) if len(cells) == width and any(cells[1:])]
        above_data = top[: fits[0] + 1] if fits and is_ordered else top
        # Where there need be no header, one known word may be data. A title may have one too.
        if known := [n for n, (_, row) in enumerate(above_data) if self._known(row) > bool(width)]:
            line = max(known, key=lambda n: len(top[n][1]))
            (self._separator, self.header), self._start = top[line], line + 1
        elif fits:
            self._separator = top[fits[0]][0]
            rests = (line.partition(self._separator)[2] for line in self._lines)
            self._start = next(n for n, rest in enumerate(rests) if rest.strip(f'{SEPARATORS}" \n'))
        else:
            raise self.needs_header(f", or give it just {width} columns" * bool(width))

    def _known(self, cells: list[str]) -> int:
        """How many of the cells are known headings; 0 unless they cover the required roles."""
        own = set(map(heading, cells))
        found = {role: own & set(" ".join(names).split()) for role, names in self._columns.items()}
        return len(set().union(*found.values())) * all(found[role] for role in self._required)

    def _places(self) -> dict[str, int]:
        """Headings in one string of `Columns` are equally sure, so two of them are an error."""
        if not self._known(self.header):
            raise self.needs_header()
        places, cells = {}, list(enumerate(map(heading, self.header)))
        for role, groups in self._columns.items():
            matches = ([n for n, cell in cells if cell in group.split()] for group in groups)
            if found := next(filter(None, matches), None):
                places[role], names = found[0], " and ".join(repr(self.header[n]) for n in found)
                cause = f"{self.file.name} has two columns that could be the {role}: {names}."
                require(len(found) == 1, f"{cause} Choose with --columns {role}=HEADING.")
        return places

    def needs_header(self, otherwise: str = "") -> UserError:
        roles = [f"{r}=HEADING" for r in self._columns if r in self._required or not self._required]
        first = next(filter(None, map(str.strip, self._lines)), ",".join(self.header))[:100]
        return UserError(
            f"{self.file.name} needs a header row with known headings, but starts with {first!r}. "
            f"Name other headings with --columns {' '.join(roles)}{otherwise}. "
            "Tabs, commas, semicolons or bars separate columns; spaces do not."
        )

    @property
    def unused(self) -> list[str]:
        return [c for n, c in enumerate(self.header) if c and n not in self.places.values()]

    def account(self) -> str:
        """How it was understood, once its rows are read."""
        names = self.header or range(1, self._width + 1)
        parts = [f"{role} from column {names[n]!r}" for role, n in self.places.items()]
        parts += [f"{name!r} not used" for name in self.unused]
        titles = filter(None, map(str.strip, self._lines[: self._start - bool(self.header)]))
        parts += [f"{title[:60]!r} taken as a title" for title in titles]
        return f"{self.file.name} has {self.rows_read:,} rows: {', '.join(parts)}"

    def __iter__(self) -> Iterator[Row]:
        too_wide = f"more cells than the table has columns; quote any with {self._separator!r}"
        header = [(n, self.header[n].lower()) for n in self.places.values() if self.header]
        for place, cells in self._text_rows() if self._separator else self._parquet_rows():
            cells += [""] * (self._width - len(cells))
            repeats = header[1:] and all(cells[n].strip("\ufeff").lower() == x for n, x in header)
            if any(cells) and not repeats:  # files that were joined end to end repeat the header
                self.rows_read += 1
                found = {role: cells[n] for role, n in self.places.items()}
                fault = too_wide if self._separator else "a cell holds more than one plain value"
                yield Row(place, found, fault if any(cells[self._width :]) else None)

    def _text_rows(self) -> Iterator[tuple[str, list[str]]]:
        """Spreadsheets quote cells. Scripts that write tabs do not, yet a text may start with "."""
        lines, mark, number = self._lines[self._start :], self._separator, self._start + 1
        whole = (x.count(mark) == self._width - 1 for x in lines if '"' in x)
        is_plain = mark in "\t|" and self._width > 1 and all(whole)
        quotes: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
        rows = csv.reader(lines, delimiter=mark, quoting=quotes, skipinitialspace=True, strict=True)
        try:
            for cells in rows:
                yield f"line {number}", list(map(unquoted if is_plain else str.strip, cells))
                number = self._start + 1 + rows.line_num
        except csv.Error as error:
            raise UserError(
                f"{self.file.name}, line {number}: a quotation mark is out of place ({error}). "
                'Put the whole cell in quotation marks, and write each one within it as "".'
            ) from error

    def _parquet_rows(self) -> Iterator[tuple[str, list[str]]]:
        """A list, a record or bytes makes its row too wide, and so faulty. NaN is empty."""
        with self.file.open() as stream:
            used = [self.header[n] for n in set(self.places.values())]
            batches = pq.ParquetFile(stream).iter_batches(columns=used)
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                values = [row.get(name) for name in self.header]
                values += [value for value in values if isinstance(value, list | dict | bytes)]
                values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
                cells = ["" if v is None or v != v else str(v).strip() for v in values]
                yield f"row {number}", cells


def _sniff(line: str) -> tuple[str, list[str]]:
    """A line's separator, and its cells without the empty ones at the end."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    bare = re.sub(r"\"[^\"]*\"|['\"]", "", line)
    mark = sniffer.sniff(bare, SEPARATORS).delimiter if set(bare) & set(SEPARATORS) else "\t"
    cells = csv.reader([line.rstrip(f"{mark} \n")], delimiter=mark, skipinitialspace=True)
    return mark, [cell.strip() for cell in next(cells, [])]


def heading(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip(" <>\xa0").lower())


def unquoted(cell: str) -> str:
    is_quoted = (cell := cell.strip())[:1] == '"' and re.fullmatch(r'"([^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell
