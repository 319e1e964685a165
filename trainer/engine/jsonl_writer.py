"""A run's JSON Lines logs."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

from schemas.io import storage
from schemas.io.outputs import not_ours


class JsonlWriter:
    """Appends at once on a disk. An object store cannot append, so it gets a copy at each save."""

    def __init__(self, url: str, last_step: int) -> None:
        """Keeps the lines up to `last_step`: a killed run may have logged past its checkpoint."""
        path = storage.locate(url)[1]
        self._url = url
        self._scratch = None if storage.is_local(url) else tempfile.TemporaryDirectory()
        self._path = Path(self._scratch.name, "log") if self._scratch else Path(path)
        lines = storage.read_bytes(url).splitlines(keepends=True) if storage.exists(url) else []
        whole = [line for line in lines if line.endswith(b"\n")]
        try:
            kept = [line for line in whole if json.loads(line)["step"] <= last_step]
        except (ValueError, KeyError, TypeError):
            raise not_ours(url) from None
        storage.write_bytes(str(self._path), b"".join(kept))

    def append(self, rows: list[dict[str, Any]]) -> None:
        with storage.wrap_disk_full(self._path), self._path.open("a") as file:
            for row in rows:
                print(json.dumps({name: _valid(value) for name, value in row.items()}), file=file)

    def publish(self) -> None:
        if self._scratch:
            storage.write_bytes(self._url, self._path.read_bytes())


def _valid(value: object) -> object:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
