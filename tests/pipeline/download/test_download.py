"""Downloads, from a server on loopback that misbehaves on request."""

import hashlib
import random
import socket
import time
from types import SimpleNamespace

import pytest
from werkzeug import Request, Response

from pipeline.download import fetch
from pipeline.download.__main__ import main
from pipeline.download.remote_files import RemoteFile
from schemas.errors import UserError
from tests.support.helpers import build, contents, python, refusal, report, write
from tests.support.stores import download, serving

DATA, OTHER = (b"x" + random.Random(seed).randbytes(400_000) for seed in (0, 1))


@pytest.fixture
def server(monkeypatch):
    """A server of `files`. Each request takes the next of `faults`, and is logged in `ranges`."""
    monkeypatch.setattr(fetch, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(fetch, "STALL_SECONDS", 0.5)
    state = SimpleNamespace(files={"f.bin": DATA}, faults=[], ranges=[])

    def application(environ, respond):
        request = Request(environ)
        fault = state.faults.pop(0) if state.faults else None
        state.ranges.append(request.headers.get("Range"))
        data = state.files.get(request.path[1:])
        if isinstance(fault, int) or data is None:
            yield from Response(status=fault or 404)(environ, respond)
            return
        response = Response(data)
        response.add_etag()
        if fault == "ignore if-range":
            del environ["HTTP_IF_RANGE"]
        if fault != "ignore range":
            response.make_conditional(environ, accept_ranges=True, complete_length=len(data))
        body = b"".join(response(environ, respond))
        yield body[: 1 << 17] if fault in ("drop", "stall") else body
        if fault in ("drop", "stall"):
            time.sleep(1 if fault == "stall" else 0)
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)

    with serving(application) as port:
        state.url = f"http://127.0.0.1:{port}"
        yield state


def fetch_one(server, folder, name="f.bin", **known):
    fetch.fetch_all([RemoteFile(f"{server.url}/{name}", **known)], str(folder), folder)
    return contents(folder)


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_a_broken_transfer_resumes_where_it_stopped(server, tmp_path, fault):
    server.faults = [503, fault, 429]
    sha256 = hashlib.sha256(DATA).hexdigest()
    assert fetch_one(server, tmp_path, size=len(DATA), sha256=sha256) == {"f.bin": DATA}
    assert server.ranges == [None, None, "bytes=131072-", "bytes=131072-"]
    assert fetch_one(server, tmp_path) == {"f.bin": DATA} and len(server.ranges) == 4


@pytest.mark.parametrize(
    ("fault", "data"),
    [(None, DATA), ("ignore range", DATA), (None, OTHER), ("ignore if-range", OTHER)],
    ids=["resumed", "range ignored", "changed", "changed and if-range ignored"],
)
def test_retries_are_bounded_and_a_rerun_never_splices(server, tmp_path, fault, data):
    server.faults = ["drop", *[503] * 50]
    with pytest.raises(UserError, match=r"f\.bin: 503"):
        fetch_one(server, tmp_path)
    assert len(server.ranges) == 6 and not (tmp_path / "f.bin").exists()
    server.faults, server.files["f.bin"] = [fault], data
    assert fetch_one(server, tmp_path) == {"f.bin": data}
    assert server.ranges[6] == "bytes=131072-"


@pytest.mark.parametrize(
    ("name", "data", "known", "cause"),
    [
        ("f.zip", b"\n<!DOCTYPE html>", {}, "login"),
        ("f.zip", DATA, {}, "not a whole zip"),
        ("f.tar", DATA, {}, "not a whole tar"),
        ("f.bin", DATA, {"size": 7}, "not 7"),
        ("f.bin", DATA, {"sha256": "00"}, "SHA-256"),
        ("f.bin", None, {}, "404"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_and_not_kept(server, tmp_path, name, data, known, cause):
    server.files[name] = data
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        fetch_one(server, tmp_path, name, **known)
    assert contents(tmp_path) == {} and len(server.ranges) == 1


def test_a_users_own_half_file_is_named_and_left_alone(server, tmp_path):
    write(tmp_path / "f.bin", DATA[:10])
    with pytest.raises(UserError, match="has 10 bytes"):
        fetch_one(server, tmp_path, size=len(DATA))
    assert contents(tmp_path) == {"f.bin": DATA[:10]}


def test_what_is_downloaded_builds(server, world, tmp_path, s3):
    tars = {"cc3m-train-0000.tar": (world / "cc3m/00000.tar").read_bytes()}
    server.files = contents(world / "coco") | tars
    flags = [f"--output={tmp_path}/data", f"--mirror={server.url}"]
    main(["coco", *flags])
    assert "cc3m-train-0001.tar: 404" in refusal(main, ["cc3m", "--limit=2", *flags])
    shards = build(tmp_path / "data", tmp_path / "shards")
    assert [report(shards, name)["counts"]["images"] for name in ("coco", "cc3m")] == [51, 30]

    flags = ["--output=s3://bucket/fetched", flags[1], f"--staging={tmp_path}/staging"]
    python("-m", "pipeline.download", "coco", *flags, env=s3.env)
    assert download(s3, "fetched/coco") == contents(world / "coco")
    assert contents(tmp_path / "staging") == {}


def test_visualsem_says_how_to_get_access(tmp_path):
    assert "password" in refusal(main, ["visualsem", f"--output={tmp_path}"])
