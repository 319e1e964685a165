"""Resumable HTTP downloads. A file gets its name only when it is whole and checked."""

import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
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
ATTEMPTS = 6  # in a row without getting further
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, STALL_SECONDS = 2.0, 120.0, 60.0
TRY_AGAIN = (408, 429, 500, 502, 503, 504)


def fetch_all(files: list[RemoteFile], folder: str, staging: Path) -> None:
    """A file that fails does not stop the others."""
    is_local = storage.is_local(folder)
    drafts = (
        Path(storage.locate(folder)[1]) if is_local else staging / f"{stable_hash(folder):016x}"
    )
    drafts.mkdir(parents=True, exist_ok=True)
    stop = threading.Event()
    fetches = [_Fetch(file, storage.join(folder, file.name), drafts, stop) for file in files]
    with (
        writer_lock(str(drafts)),
        ThreadPoolExecutor(FILES_AT_ONCE) as pool,
        progress("files") as update,
    ):
        futures = [pool.submit(fetch.run) for fetch in fetches]
        try:
            waiting = True
            while waiting:
                waiting = bool(wait(futures, timeout=0.5).not_done)
                received = decimal(sum(fetch.received for fetch in fetches))
                update(sum(future.done() for future in futures), len(files), f"{received} received")
        finally:
            stop.set()
    faults = [str(fault) for future in futures if (fault := future.exception())]
    more = f"\n... and {len(faults) - 10} more." * (len(faults) > 10)
    require(not faults, "\n".join(faults[:10]) + more)


class _Fetch:
    def __init__(self, file: RemoteFile, url: str, drafts: Path, stop: threading.Event) -> None:
        self._file, self._url, self._stop, self.received = file, url, stop, 0
        self._draft = drafts / f".partial-{file.name}"
        self._version = drafts / f".partial-{file.name}.version"  # of the draft's bytes

    def run(self) -> None:
        if self._stop.is_set():
            return
        if (size := storage.size(self._url)) is not None:
            require(
                self._file.size in (None, size),
                f"{self._url} has {size:,} bytes, not {self._file.size}. Delete it, and run again.",
            )
            if storage.is_local(self._url):  # it may be half a browser's download
                fault = self._fault(Path(storage.locate(self._url)[1]))
                require(not fault, f"{self._url} is {fault}. Delete it, and run again.")
            return
        with storage.wrap_disk_full(self._draft):
            self._download()
        fault = self._fault(self._draft)
        if not fault and storage.is_local(self._url):
            self._draft.replace(storage.locate(self._url)[1])
        elif not fault:
            fs, path = storage.locate(self._url)
            fs.put_file(str(self._draft), path)
        self._draft.unlink(missing_ok=True)
        self._version.unlink(missing_ok=True)
        require(not fault, f"{self._file.name}: {self._file.url} sent {fault}.")

    def _held(self) -> int:
        return self._draft.stat().st_size if self._draft.exists() else 0

    def _download(self) -> None:
        failures, furthest = 0, self._held()
        while True:
            try:
                return self._request()
            except requests.RequestException as error:
                failures = 1 if self._held() > furthest else failures + 1
                furthest, answer = max(furthest, self._held()), error.response
                final = answer is not None and answer.status_code not in TRY_AGAIN
                asked = "" if answer is None else answer.headers.get("Retry-After", "")
                pause = int(asked) if asked.isdigit() else FIRST_PAUSE_SECONDS * 2 ** (failures - 1)
                if (
                    final
                    or failures == ATTEMPTS
                    or self._stop.wait(min(pause, LONGEST_PAUSE_SECONDS))
                ):
                    raise UserError(f"{self._file.name}: {error}") from error

    def _request(self) -> None:
        """Asks for the rest only if the server can tell that its file is still the same one."""
        headers = {"Accept-Encoding": "identity"}
        version = self._version.read_text() if self._version.exists() else ""
        held = self._held() if version else 0
        if held:
            headers |= {"Range": f"bytes={held}-", "If-Range": version}
        with requests.get(
            self._file.url, headers=headers, stream=True, timeout=STALL_SECONDS
        ) as reply:
            span = reply.headers.get("Content-Range", "")
            if reply.status_code == 416 and span == f"bytes */{held}":
                return
            etag = reply.headers.get("ETag", "W/")
            current = reply.headers.get("Last-Modified", "") if etag.startswith("W/") else etag
            continues = span.startswith(f"bytes {held}-") and current == version
            if reply.status_code == 416 or (reply.status_code == 206 and not continues):
                self._draft.unlink(missing_ok=True)
                raise requests.ConnectionError("the server's file has changed")
            reply.raise_for_status()
            with self._draft.open("ab" if reply.status_code == 206 else "wb") as draft:
                self._version.write_text(current)
                for chunk in reply.iter_content(1 << 16):
                    self.received += draft.write(chunk)
                    require(not self._stop.is_set(), "interrupted")
            total = span.rpartition("/")[2]
            if total.isdigit() and self._held() < int(total):
                raise requests.ConnectionError("the server sent less than the rest")

    def _fault(self, path: Path) -> str | None:
        file, size = self._file, path.stat().st_size
        with path.open("rb") as draft:
            if is_web_page(draft.read(200)):
                return "a web page, probably a login or error page"
            if file.size not in (None, size):
                return f"{size:,} bytes, not {file.size:,}"
            if file.sha256 and storage.sha256(str(path)) != file.sha256:
                return "a file with the wrong SHA-256"
            draft.seek(max(size - 1024, 0))
            ends_as_tar = draft.read() == bytes(1024)
        if file.name.endswith(".zip") and not zipfile.is_zipfile(path):
            return "something that is not a whole zip"
        if file.name.endswith(".tar") and not (ends_as_tar and tarfile.is_tarfile(path)):
            return "something that is not a whole tar"
        return None
