"""Reads a user's table in CSV, TSV or Parquet, and finds the column of each role.

A role is what a column means to the caller, such as "image" or "head". It comes from --columns, or
else from a known heading. If two columns could have one role, the table is refused.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

from schemas.errors import UserError, require
from schemas.io.files import MAX_BYTES_AT_ONCE, File

TABLE_SUFFIX = r"\.(csv|tsv|txt|parquet)(\.gz)?"
TABLE_NAME_PATTERN = f".*{TABLE_SUFFIX}"
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
SEPARATORS = "\t;|,"  # in order of preference: those that are rarest in prose come first
HEADER_SEARCH_LINES = 20
csv.field_size_limit(MAX_BYTES_AT_ONCE)  # so that an overlong text costs its row, not the table

# The known headings of each role, in groups of space-separated words. An earlier group wins over a
# later one. Two headings of the same group are equally likely, and so an error.
Columns = Mapping[str, Sequence[str]]

IMAGE_TEXT_COLUMNS: Columns = {
    "image": (
        "image",
        "picture photo image_path image_name image_file filepath file_path filename file_name",
        "file path",
    ),
    "text": ("text", "caption", "description comment title"),
    "split": ("split",),
}


class Row(NamedTuple):
    """One row of a table. If it has a `fault`, its cells must not be used."""

    place: str  # such as "line 7"
    cells: dict[str, str]  # by role, without surrounding white space
    fault: str | None


class Table:
    """Iterates once over the rows of a table, leaving out its title, its header and empty rows.

    Args:
        file: The table.
        columns: The known headings of each role.
        required: The roles that the header must have. If there are none, any one role will do.
        flag: The words of --columns: ROLE=HEADING, or one word for each column, in order.
        assumed: The roles, in order, of a table without a header. The caller must then check that
            they are right, and that the first row is not a header in unknown words.
    """

    def __init__(
        self,
        file: File,
        columns: Columns,
        required: Sequence[str],
        flag: Sequence[str] = (),
        assumed: Sequence[str] = (),
    ) -> None:
        require(
            not file.name.lower().endswith(WORKBOOK_SUFFIXES),
            f"{file.name}: Save each sheet as CSV.",
        )
        order = [word for word in flag if "=" not in word]
        named = {
            role: [heading(name)]
            for role, _, name in (word.partition("=") for word in flag)
            if name and role in columns
        }
        self.file = file
        self.rows_read = 0
        self._columns = {**columns, **named}
        self._required = {*required, *named}
        self._title_lines: list[str] = []
        if file.name.lower().endswith(".parquet"):
            with file.open() as stream:
                self.header: list[str] = pq.read_schema(stream).names
            self._raw_rows = self._parquet_rows()
        else:
            # A heading in --columns shows that there is a header, so `assumed` does not apply.
            self._open_text(len(order or (() if named else assumed)), has_order=bool(order))
        self._width = len(self.header or order or assumed)
        require(len(order) in (0, self._width), f"--columns lacks some columns of {file.name}.")
        self.positions = (
            self._positions_by_heading()
            if self.header and not order
            else {role: n for n, role in enumerate(order or assumed) if role in columns}
        )

    def __iter__(self) -> Iterator[Row]:
        too_wide = "more cells than the table has columns; quote any that holds the separator"
        headings = {n: self.header[n].lower() for n in self.positions.values() if self.header}
        for place, cells in self._raw_rows:
            cells += [""] * (self._width - len(cells))
            # Files that were joined end to end repeat the header, perhaps after a byte order mark.
            is_header = len(headings) > 1 and all(
                cells[n].strip('\ufeff"').lower() == name for n, name in headings.items()
            )
            if any(cells) and not is_header:
                self.rows_read += 1
                by_role = {role: cells[n] for role, n in self.positions.items()}
                yield Row(place, by_role, too_wide if any(cells[self._width :]) else None)

    @property
    def unused(self) -> list[str]:
        """The headings of the columns that have no role."""
        return [
            name for n, name in enumerate(self.header) if name and n not in self.positions.values()
        ]

    def input_report(self) -> str:
        """Returns a line that tells how the table was understood. Read the rows first."""
        names = self.header or range(1, self._width + 1)
        parts = [
            *(f"{role} from column {names[n]!r}" for role, n in self.positions.items()),
            *(f"{name!r} not used" for name in self.unused),
            *(f"{line[:60]!r} taken as a title" for line in self._title_lines if line),
        ]
        return f"{self.file.name} has {self.rows_read:,} rows: {', '.join(parts)}"

    def missing_header(self, first_row: str, alternative: str = "") -> UserError:
        """Returns the error for a table that starts with `first_row`, not with a known header."""
        roles = [role for role in self._columns if role in self._required] or self._columns
        return UserError(
            f"{self.file.name} needs a header row with known headings, but starts with "
            f"{first_row.strip()[:100]!r}. Name other headings with --columns "
            f"{' '.join(f'{role}=HEADING' for role in roles)}{alternative}. "
            "Tabs, commas, semicolons or bars separate columns; spaces do not."
        )

    def _match_headings(self, cells: list[str]) -> dict[str, list[int]]:
        """Returns each role's best matching columns, or nothing if a required role has none."""
        matches: dict[str, list[int]] = {}
        for role, groups in self._columns.items():
            for names in map(str.split, groups):
                if positions := [n for n, cell in enumerate(cells) if heading(cell) in names]:
                    matches.setdefault(role, positions)
        return matches if self._required <= matches.keys() else {}

    def _positions_by_heading(self) -> dict[str, int]:
        """Returns the position of each role's column, and refuses a role that has two."""
        if not (matches := self._match_headings(self.header)):
            raise self.missing_header(",".join(self.header))
        for role, positions in matches.items():
            require(
                len(positions) == 1,
                f"{self.file.name} has two columns that could be the {role}: "
                f"{' and '.join(repr(self.header[n]) for n in positions)}. "
                f"Choose with --columns {role}=HEADING.",
            )
        return {role: positions[0] for role, positions in matches.items()}

    def _open_text(self, width: int, has_order: bool) -> None:
        """Finds the separator, and the header or else the first row. Any lines above are a title.

        `width` is the number of columns that the table has if it has no header, and 0 if it must
        have one. With `has_order`, the user gave that number, so the table cannot start later than
        the first line that is so wide.
        """
        require(self.file.size <= MAX_BYTES_AT_ONCE, f"{self.file.name} is over the limit of 2 GB.")
        lines = self.file.read_lines()
        top = [_split_line(line) for line in lines[:HEADER_SEARCH_LINES]]
        full_rows = [n for n, cells in enumerate(top) if len(cells) == width and any(cells[1:])]
        searched = top[: full_rows[0] + 1] if has_order and full_rows else top
        known = [len(set().union(*self._match_headings(cells).values())) for cells in searched]
        # If the table may lack a header, one known word is too few, since it may be data.
        if headers := [n for n, count in enumerate(known) if count >= (2 if width else 1)]:
            start = max(headers, key=lambda n: len(top[n]))  # a title may hold a known word too
            self.header = top[start]
            self._raw_rows = self._text_rows(lines, start + 1, _sniff_separator(lines[start]))
        elif full_rows:
            # A line with several cells is a row, if a faulty one, and not a title.
            start = next(n for n, cells in enumerate(top) if len(cells) > 1)
            self.header = []
            self._raw_rows = self._text_rows(lines, start, _sniff_separator(lines[full_rows[0]]))
        else:
            raise self.missing_header(
                first_row=next(filter(str.strip, lines), ""),
                alternative=f", or give it just {width} columns" if width else "",
            )
        self._title_lines = [line.strip() for line in lines[:start]]

    def _text_rows(
        self, lines: list[str], start: int, separator: str
    ) -> Iterator[tuple[str, list[str]]]:
        """Yields the place and the cells of each row, from the line with the index `start` on."""
        # Spreadsheets quote cells. Scripts that write tabs or bars do not, yet their texts may
        # start with a quotation mark. Such a file has a whole row in each line that has one.
        is_unquoted = (
            separator in "\t|"
            and self._width > 1
            and all(
                line.count(separator) == self._width - 1 for line in lines[start:] if '"' in line
            )
        )
        reader = csv.reader(
            lines[start:],
            delimiter=separator,
            quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        number = start + 1
        try:
            for cells in reader:
                yield f"line {number}", list(map(unquoted if is_unquoted else str.strip, cells))
                number = start + 1 + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"{self.file.name}, line {number}: a quotation mark is out of place ({error}). "
                'Put the whole cell in quotation marks, and write each one within it as "".'
            ) from error

    def _parquet_rows(self) -> Iterator[tuple[str, list[str]]]:
        """Yields the place and the cells of each row. Columns without a role are not read."""
        with self.file.open() as stream:
            batches = pq.ParquetFile(stream).iter_batches(
                columns=[self.header[n] for n in set(self.positions.values())]
            )
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield f"row {number}", [self._as_text(row.get(name), name) for name in self.header]

    def _as_text(self, value: object, column: str) -> str:
        """Returns a Parquet value as text. Where pandas finds gaps, it writes NaN, and 7 as 7.0."""
        if isinstance(value, list | dict | bytes):
            raise UserError(f"{self.file.name}: the column {column!r} must hold texts or numbers.")
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return "" if value is None or value != value else str(value).strip()


def _sniff_separator(line: str) -> str:
    """Returns the separator of one line, judged by what is outside quotation marks."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    bare = re.sub(r"\"[^\"]*\"|['\"]", "", line)
    return sniffer.sniff(bare, SEPARATORS).delimiter if set(bare) & set(SEPARATORS) else "\t"


def _split_line(line: str) -> list[str]:
    """Returns the cells of one line, without the empty ones at its end."""
    separator = _sniff_separator(line)
    rows = csv.reader([line.rstrip(f"{separator} \n")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def heading(cell: str) -> str:
    """Returns a heading as `Columns` spells it: "File Name" is "file_name"."""
    return re.sub(r"[\s_-]+", "_", cell.strip(" <>\xa0").lower())


def unquoted(cell: str) -> str:
    """Returns a cell without surrounding white space, and without CSV's quoting if it has any."""
    cell = cell.strip()
    is_quoted = cell[:1] == '"' and re.fullmatch(r'"([^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell
