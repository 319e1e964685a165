"""Mock object stores and other servers for the tests, all on loopback."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import fsspec
import pytest
from werkzeug.serving import make_server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*arguments, **options):
    """Runs Python with these arguments in the background, and kills it when the block ends."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, arguments)], **quiet, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(application):
    """Serves a WSGI application from a thread, and yields its port."""
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()


@pytest.fixture(scope="session")
def s3():
    """A mock of S3, with its `url`, a client `fs`, and the `env` that a command needs to use it.

    `sent` lists each response to a read as (access key, path, bytes). Setting `resets` to N breaks
    off the next N reads of a tar halfway.
    """
    from moto.server import DomainDispatcherApplication, create_backend_app  # slow to import

    moto = DomainDispatcherApplication(create_backend_app)
    store = SimpleNamespace(url="s3://bucket", sent=[], resets=0)

    def application(request, respond):
        path, is_read = request["PATH_INFO"], request["REQUEST_METHOD"] == "GET"
        body = b"".join(moto(request, respond))
        if is_read and path.endswith(".tar") and store.resets:
            store.resets -= 1
            yield body[: len(body) // 2]
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return
        if is_read:
            key = request.get("HTTP_AUTHORIZATION", "").partition("=")[2].partition("/")[0]
            store.sent.append((key, path, len(body)))
        yield body

    with serving(application) as port:
        address = f"http://127.0.0.1:{port}"
        store.env = os.environ | {"FSSPEC_S3_ENDPOINT_URL": address, "AWS_ENDPOINT_URL": address}
        store.env |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        store.options = {"endpoint_url": address, "key": "test", "secret": "test"}
        store.fs = fsspec.filesystem("s3", use_listings_cache=False, **store.options)
        store.fs.mkdir("bucket")
        yield store


@pytest.fixture
def s3_in_process(s3, monkeypatch):
    """The mock of S3, with this process's own s3:// URLs pointed at it."""
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options)
    return s3


# The emulator queues only five connections. A build opens more at once, and the kernel makes each
# one that is dropped wait a second before it tries again.
GCS_EMULATOR = """
import runpy, socketserver
socketserver.TCPServer.request_queue_size = 128
runpy.run_module("gcp_storage_emulator", run_name="__main__")
"""


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    """An emulator of Google Cloud Storage, with `url`, `fs` and `env` as for `s3`."""
    port = free_port()
    flags = "start", "-H", "127.0.0.1", "--port", port, "--in-memory", "--default-bucket", "bucket"
    with running("-c", GCS_EMULATOR, *flags, cwd=tmp_path_factory.mktemp("gcs")):
        wait_for(lambda: is_listening(port))
        address = f"http://127.0.0.1:{port}"
        env = os.environ | {"STORAGE_EMULATOR_HOST": address, "FSSPEC_GCS_TOKEN": "anon"}
        fs = fsspec.filesystem("gs", token="anon", endpoint_url=address, use_listings_cache=False)
        yield SimpleNamespace(url="gs://bucket", env=env, fs=fs)


def upload(store, files, folder):
    """Puts the files, given as bytes by name, in a folder of the bucket. Returns its URL."""
    for name, data in files.items():
        store.fs.pipe_file(f"bucket/{folder}/{name}", data)
    return f"{store.url}/{folder}"


def download(store, folder):
    """Returns the bytes of each file in a folder of the bucket, by name."""
    store.fs.invalidate_cache()
    paths = store.fs.find(f"bucket/{folder}")
    return {path.removeprefix(f"bucket/{folder}/"): store.fs.cat_file(path) for path in paths}
