"""Resumable HTTP downloads. A file gets its name only when it is complete and has been checked."""

import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from http import HTTPStatus
from pathlib import Path

import requests
from rich.filesize import decimal

from pipeline.download.remote_files import RemoteFile
from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.files import is_web_page
from schemas.io.locks import writer_lock
from schemas.runtime.console import progress
from schemas.runtime.hashing import stable_hash

FILES_AT_ONCE = 4
MAX_ATTEMPTS = 6  # in a row that receive nothing new
FIRST_PAUSE_SECONDS = 2.0  # it doubles with each failed attempt
LONGEST_PAUSE_SECONDS = 120.0
STALL_SECONDS = 60.0
RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
MAX_ERRORS_SHOWN = 10
TAR_END = bytes(1024)  # two empty blocks


def fetch_all(files: list[RemoteFile], folder: str, staging: Path) -> None:
    """Downloads the files that `folder` lacks. One that fails does not stop the others.

    Partial files wait in `folder` itself, or under `staging` if `folder` is in a bucket.
    """
    partials = _local_path(folder) or staging / f"{stable_hash(folder):016x}"
    partials.mkdir(parents=True, exist_ok=True)
    stop = threading.Event()
    downloads = [_Download(file, folder, partials, stop) for file in files]
    with (
        writer_lock(str(partials)),
        ThreadPoolExecutor(FILES_AT_ONCE) as pool,
        progress("files") as update,
    ):
        futures = [pool.submit(download.run) for download in downloads]
        try:
            pending = set(futures)
            while pending:
                pending = wait(pending, timeout=0.5).not_done
                received = decimal(sum(download.received_bytes for download in downloads))
                update(len(files) - len(pending), len(files), f"{received} received")
        finally:
            stop.set()  # after Ctrl-C, the threads must end before the pool can
    errors = [str(future.exception()) for future in futures if future.exception()]
    if len(errors) > MAX_ERRORS_SHOWN:
        errors[MAX_ERRORS_SHOWN:] = [f"... and {len(errors) - MAX_ERRORS_SHOWN} more."]
    require(not errors, "\n".join(errors))


class _Download:
    """The download of one file, which can go on from the partial file of an earlier run."""

    def __init__(
        self, file: RemoteFile, folder: str, partials: Path, stop: threading.Event
    ) -> None:
        self._file = file
        self._target = storage.join(folder, file.name)
        self._stop = stop
        self._partial = partials / f".partial-{file.name}"
        # Holds the ETag or date of the server's file when the partial file was written.
        self._version = partials / f".partial-{file.name}.version"
        self.received_bytes = 0

    def run(self) -> None:
        """Checks the file if it is there already. Otherwise downloads, checks and stores it."""
        if self._stop.is_set():
            return
        local_target = _local_path(self._target)
        if (size := storage.size(self._target)) is not None:
            require(
                self._file.size in (None, size),
                f"{self._target} has {size:,} bytes, not {self._file.size}. "
                "Delete it, and run again.",
            )
            if local_target:  # it may be a browser's unfinished download
                defect = _find_defect(local_target, self._file)
                require(not defect, f"{self._target} is {defect}. Delete it, and run again.")
            return
        with storage.wrap_disk_full(self._partial):
            self._request_with_retries()
        defect = _find_defect(self._partial, self._file)
        if not defect and local_target:
            self._partial.replace(local_target)
        elif not defect:
            fs, path = storage.locate(self._target)
            fs.put_file(str(self._partial), path)
        self._partial.unlink(missing_ok=True)
        self._version.unlink(missing_ok=True)
        require(not defect, f"{self._file.name}: {self._file.url} sent {defect}.")

    def _partial_size(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _request_with_retries(self) -> None:
        failures = 0
        largest_size = self._partial_size()
        while True:
            try:
                return self._request()
            except requests.RequestException as error:
                failures = 1 if self._partial_size() > largest_size else failures + 1
                largest_size = max(largest_size, self._partial_size())
                pause = _pause_before_retry(error.response, failures)
                if pause is None or self._stop.wait(min(pause, LONGEST_PAUSE_SECONDS)):
                    raise UserError(f"{self._file.name}: {error}") from error

    def _request(self) -> None:
        """Makes one request, and writes the response to the partial file.

        It asks for just the missing bytes only if the server can tell that its file is unchanged,
        so that two versions of a file are never spliced together.
        """
        headers = {"Accept-Encoding": "identity"}
        saved_version = self._version.read_text() if self._version.exists() else ""
        start = self._partial_size() if saved_version else 0
        if start:
            headers |= {"Range": f"bytes={start}-", "If-Range": saved_version}
        with requests.get(
            self._file.url, headers=headers, stream=True, timeout=STALL_SECONDS
        ) as response:
            content_range = response.headers.get("Content-Range", "")
            is_past_end = response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            if is_past_end and content_range == f"bytes */{start}":  # nothing was missing
                return
            etag = response.headers.get("ETag", "W/")  # If-Range takes no weak ("W/") ETag
            version = response.headers.get("Last-Modified", "") if etag.startswith("W/") else etag
            is_range = response.status_code == HTTPStatus.PARTIAL_CONTENT
            continues = content_range.startswith(f"bytes {start}-") and version == saved_version
            if is_past_end or (is_range and not continues):
                self._partial.unlink(missing_ok=True)
                raise requests.ConnectionError("the server's file has changed")
            response.raise_for_status()
            with self._partial.open("ab" if is_range else "wb") as partial:
                self._version.write_text(version)
                for chunk in response.iter_content(1 << 16):
                    self.received_bytes += partial.write(chunk)
                    require(not self._stop.is_set(), "interrupted")
            full_size = content_range.rpartition("/")[2]
            if full_size.isdigit() and self._partial_size() < int(full_size):
                raise requests.ConnectionError("the server sent less than the rest")


def _pause_before_retry(response: requests.Response | None, failures: int) -> float | None:
    """Returns the seconds to wait after this many failed attempts in a row, or None to give up."""
    is_permanent = response is not None and response.status_code not in RETRY_STATUSES
    if is_permanent or failures == MAX_ATTEMPTS:
        return None
    retry_after = "" if response is None else response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdigit() else FIRST_PAUSE_SECONDS * 2 ** (failures - 1)


def _find_defect(path: Path, expected: RemoteFile) -> str | None:
    """Describes what the file at `path` is, if it is not the expected one. Else returns None."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if is_web_page(file.read(200)):
            return "a web page, probably a login or error page"
        file.seek(max(size - len(TAR_END), 0))
        ends_like_tar = file.read() == TAR_END
    if expected.size not in (None, size):
        return f"{size:,} bytes, not {expected.size:,}"
    if expected.sha256 and storage.sha256(str(path)) != expected.sha256:
        return "a file with the wrong SHA-256"
    if expected.name.endswith(".zip") and not zipfile.is_zipfile(path):
        return "something that is not a whole zip"
    if expected.name.endswith(".tar") and not (ends_like_tar and tarfile.is_tarfile(path)):
        return "something that is not a whole tar"
    return None


def _local_path(url: str) -> Path | None:
    """Returns the path of a URL on this machine's disk, or None for one in a bucket."""
    return Path(storage.absolute(url)) if storage.is_local(url) else None
