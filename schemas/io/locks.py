"""Allows one writer at a time for an output, and leaves no lock to remove by hand after a kill.

On a disk the operating system holds the lock, and drops it when the process ends. A bucket has no
such lock, so there the writer keeps rewriting a lease file, and a lease that stops changing is
taken over.
"""

import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.runtime.console import say

LOCK = ".knowledge-clip-lock"  # the name of the lock or lease file
RENEW_SECONDS = 3.0  # how often a writer rewrites its lease
EXPIRY_SECONDS = 20.0  # how long a lease must stay the same before it is taken over
_held_here: set[str] = set()  # this process's locks, since a POSIX lock does not stop its threads


@contextmanager
def writer_lock(folder: str, file: str = "") -> Iterator[Callable[[], None]]:
    """Locks a folder, or one file in it. Raises UserError if another writer has the lock.

    Yields a function to call before each commit, which raises UserError if the lock was lost.
    """
    url = storage.join(storage.absolute(folder), f"{LOCK}-{file}" if file else LOCK)
    busy_message = (
        f"another command is writing {storage.join(folder, file).rstrip('/')}. "
        "Let it finish, or choose another --output."
    )
    require(url not in _held_here, busy_message)
    with ExitStack() as cleanup:
        _held_here.add(url)
        cleanup.callback(_held_here.discard, url)
        if not storage.exists(folder):
            cleanup.callback(storage.remove_if_empty, folder)
        if storage.is_local(url) and _take_system_lock(url, busy_message, cleanup):
            yield lambda: None  # this kind of lock cannot be lost
        else:
            yield cleanup.enter_context(_lease(url, busy_message))


def _take_system_lock(path: str, busy_message: str, cleanup: ExitStack) -> bool:
    """Locks the file at `path` until `cleanup` closes, and removes it then.

    Returns False on a file system without locks, as some clusters mount theirs. It is a POSIX
    lock, which NFS honours.
    """
    os.makedirs(os.path.dirname(path) or "/", exist_ok=True)
    file = cleanup.enter_context(open(path, "ab"))  # noqa: SIM115
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        require(error.errno not in (errno.EACCES, errno.EAGAIN), busy_message)
        return False
    # The previous writer may have removed the file between our opening and our locking it.
    require(os.path.exists(path) and os.path.samefile(path, file.fileno()), busy_message)
    cleanup.callback(storage.remove_file, path)
    return True


@contextmanager
def _lease(url: str, busy_message: str) -> Iterator[Callable[[], None]]:
    """Holds the lease file at `url`, and yields a function that checks that it is still ours.

    The file starts with its writer's random token. No two machines' clocks are compared: a lease
    has expired if this process has watched it stay the same.
    """
    fs, path = storage.locate(url)
    token = uuid.uuid4().hex.encode()
    released = threading.Event()
    renewing = threading.RLock()  # on a disk, the file is empty for a moment as it is rewritten

    def read() -> bytes:
        with renewing:
            return storage.read_bytes(url) if storage.size(url) else b""

    def keep_renewing() -> None:
        while not released.wait(RENEW_SECONDS):
            with renewing, suppress(Exception):  # the next renewal may get through
                if read().startswith(token):
                    fs.pipe_file(path, b"%b %d" % (token, time.monotonic_ns()))  # always differs

    if previous := read():
        say(f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether another writer is still at work.")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline and (current := read()):
            require(current == previous, busy_message)
            time.sleep(RENEW_SECONDS / 3)
    if storage.exists(url):
        require(read() in (previous, b""), busy_message)
        storage.remove_file(url)
    try:
        fs.pipe_file(path, token, mode="create")  # of two writers that race, only one succeeds
    except FileExistsError:
        raise UserError(busy_message) from None
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield lambda: require(read().startswith(token), busy_message)
    finally:
        released.set()
        renewer.join()
        if read().startswith(token):
            storage.remove_file(url)
