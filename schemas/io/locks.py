"""One writer at a time for an output, with no lock left to remove by hand after a kill.

On a disk the operating system holds the lock, and drops it when the process ends. A bucket has no
such lock, so there the writer keeps rewriting a lease, and a lease that stands still is taken over.
"""

import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.runtime.console import say

LOCK = ".knowledge-clip-lock"
RENEW_SECONDS, EXPIRY_SECONDS = 3.0, 20.0
_held_here: set[str] = set()  # a process's own lock does not stop its other threads


@contextmanager
def writer_lock(folder: str, file: str = "") -> Iterator[Callable[[], None]]:
    """Locks a folder, or one file in it. Yields a check to call before each commit."""
    url = storage.join(storage.absolute(folder), LOCK + (file and f"-{file}"))
    busy = (
        f"another command is writing {storage.join(folder, file).rstrip('/')}. "
        "Let it finish, or choose another --output."
    )
    require(url not in _held_here, busy)
    with ExitStack() as stack:
        _held_here.add(url)
        stack.callback(_held_here.discard, url)
        if not storage.exists(folder):
            stack.callback(storage.remove_if_empty, folder)
        if storage.is_local(url) and stack.enter_context(_system_lock(url, busy)):
            yield lambda: None
        else:
            yield stack.enter_context(_lease(url, busy))


@contextmanager
def _system_lock(path: str, busy: str) -> Iterator[bool]:
    """Yields False on a file system without locks, as some clusters mount theirs.

    It is a POSIX lock, which NFS honours, and which forked loader workers do not inherit.
    """
    os.makedirs(os.path.dirname(path) or "/", exist_ok=True)
    with open(path, "ab") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            require(error.errno not in (errno.EACCES, errno.EAGAIN), busy)
            is_locked = False
        else:
            is_locked = True
        if not is_locked:
            yield False
            return
        # The writer before may have removed the file between our opening and our locking it.
        require(os.path.exists(path) and os.path.samefile(path, file.fileno()), busy)
        try:
            yield True
        finally:
            storage.remove_file(path)


@contextmanager
def _lease(url: str, busy: str) -> Iterator[Callable[[], None]]:
    """It compares no clocks: a lease has expired if we have watched it stay the same."""
    fs, path = storage.locate(url)
    token, stopped = uuid.uuid4().hex.encode(), threading.Event()
    renewing = threading.RLock()  # on a disk, the file is empty for a moment as it is rewritten

    def read() -> bytes:
        with renewing:
            return storage.read_bytes(url) if storage.size(url) else b""

    def renew() -> None:
        for number in count():
            if stopped.wait(RENEW_SECONDS):
                return
            with renewing, suppress(Exception):  # the next renewal may get through
                if read().startswith(token):
                    fs.pipe_file(path, b"%b %d" % (token, number))

    if earlier := read():
        say(f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether another writer is still at work.")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline and (now := read()):
            require(now == earlier, busy)
            time.sleep(RENEW_SECONDS / 3)
    if storage.exists(url):
        require(read() in (earlier, b""), busy)
        storage.remove_file(url)
    try:
        fs.pipe_file(path, token, mode="create")
    except FileExistsError:
        raise UserError(busy) from None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lambda: require(read().startswith(token), busy)
    finally:
        stopped.set()
        renewer.join()
        if read().startswith(token):
            storage.remove_file(url)
