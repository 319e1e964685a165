"""Object stores and other servers, all on loopback."""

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
from moto.server import DomainDispatcherApplication, create_backend_app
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
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, arguments)], **quiet, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(application):
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()


@pytest.fixture(scope="session")
def s3():
    """`sent` lists each body as (access key, path, bytes). `resets` cuts so many tar reads."""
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
        options = {"key": "test", "secret": "test", "use_listings_cache": False}
        store.fs = fsspec.filesystem("s3", endpoint_url=address, **options)
        store.fs.mkdir("bucket")
        yield store


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    port = free_port()
    flags = "start", "-H", "127.0.0.1", "--port", port, "--in-memory", "--default-bucket", "bucket"
    with running("-m", "gcp_storage_emulator", *flags, cwd=tmp_path_factory.mktemp("gcs")):
        wait_for(lambda: is_listening(port))
        address = f"http://127.0.0.1:{port}"
        env = os.environ | {"STORAGE_EMULATOR_HOST": address, "FSSPEC_GCS_TOKEN": "anon"}
        fs = fsspec.filesystem("gs", token="anon", endpoint_url=address, use_listings_cache=False)
        yield SimpleNamespace(url="gs://bucket", env=env, fs=fs)


def upload(store, files, folder):
    for name, data in files.items():
        store.fs.pipe_file(f"bucket/{folder}/{name}", data)
    return f"{store.url}/{folder}"


def download(store, folder):
    store.fs.invalidate_cache()
    paths = store.fs.find(f"bucket/{folder}")
    return {path.removeprefix(f"bucket/{folder}/"): store.fs.cat_file(path) for path in paths}
