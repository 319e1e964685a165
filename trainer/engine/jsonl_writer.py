"""Writes a run's JSON Lines logs, on a disk or in an object store."""

import tempfile
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json

from schemas.io import storage
from schemas.io.outputs import foreign_file_error


class JsonlWriter:
    """Appends rows to a log, each of which has a "step".

    An object store cannot append, so its rows go to a temporary file that `upload` copies there.
    """

    def __init__(self, url: str, last_step: int) -> None:
        """Opens the log, and drops any half-written line and the lines after `last_step`.

        A run that was killed may have logged past its last checkpoint.
        """
        self._url = url
        self._temporary = None if storage.is_local(url) else tempfile.TemporaryDirectory()
        self._path = Path(
            f"{self._temporary.name}/log" if self._temporary else storage.locate(url)[1]
        )
        lines = storage.read_bytes(url).splitlines(keepends=True) if storage.exists(url) else []
        try:
            kept = [
                line
                for line in lines
                if line.endswith(b"\n") and json.decode(line)["step"] <= last_step
            ]
        except (DecodeError, ValueError, KeyError, TypeError):
            raise foreign_file_error(url) from None
        storage.write_bytes(str(self._path), b"".join(kept))

    def append(self, rows: list[dict[str, Any]]) -> None:
        """Writes each row as one line. NaN and infinity, which JSON lacks, become null."""
        with storage.wrap_disk_full(self._path), self._path.open("ab") as file:
            file.writelines(json.format(json.encode(row), indent=0) + b"\n" for row in rows)

    def upload(self) -> None:
        """Copies the log to its object store. A log on a disk is already up to date."""
        if self._temporary:
            storage.write_bytes(self._url, self._path.read_bytes())
