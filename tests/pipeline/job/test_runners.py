"""The build on object stores, on Dask, and on a mock of Dataflow."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from pipeline.shards.__main__ import main as inspect
from tests.support.helpers import ROOT, contents, python, write
from tests.support.stores import (
    download,
    free_port,
    is_listening,
    running,
    serving,
    upload,
    wait_for,
)

pytestmark = pytest.mark.slow

FLAGS = "--held-out=0.2", "--images-per-shard=100"  # those of the `shards` fixture
GOOGLE = "--runner=DataflowRunner", "--project=test-project", "--region=us-central1", "--no_auth"


# The cloud clients read their addresses from the environment, so they get a process of their own.
BUILD_AND_INSPECT = """
import contextlib, sys
from pipeline.build import main as build
from pipeline.shards.__main__ import main as inspect

data, output, page, *flags = sys.argv[1:]
with contextlib.redirect_stdout(sys.stderr):
    build(["--input", data, "--output", output, *flags])
for command in ("stats", "show", "verify"):
    inspect([command, output])
inspect(["report", output, "--output", page])
"""


@pytest.mark.parametrize("name", ["s3", "gcs"])
def test_a_bucket_gives_the_same_bytes_and_can_be_inspected(
    world, shards, tmp_path, request, capsys, name
):
    store = request.getfixturevalue(name)
    data = upload(store, contents(world), "world")
    output = f"{store.url}/built"
    page = f"{store.url}/page/r.html"
    remote = python("-c", BUILD_AND_INSPECT, data, output, page, *FLAGS, env=store.env)
    assert download(store, "built") == contents(shards)
    if name == "s3":  # the input is read about once
        bytes_read = sum(size for _, path, size in store.sent if path.startswith("/bucket/world/"))
        assert 0.5 < bytes_read / sum(map(len, contents(world).values())) < 2

    capsys.readouterr()
    for command in ("stats", "show", "verify"):
        inspect([command, str(shards)])
    inspect(["report", str(shards), f"--output={tmp_path}/r.html"])
    assert remote.stdout.replace(output, str(shards)) == capsys.readouterr().out
    assert download(store, "page") == contents(tmp_path)


def test_a_store_that_does_not_answer_gets_one_line(s3):
    closed_port = f"http://127.0.0.1:{free_port()}"
    env = s3.env | {
        "FSSPEC_S3_ENDPOINT_URL": closed_port,
        "AWS_ENDPOINT_URL": closed_port,
        "AWS_MAX_ATTEMPTS": "1",
    }
    result = python("-m", "pipeline.shards", "stats", "s3://bucket/x", env=env, check=False)
    assert result.returncode == 1 and re.fullmatch(r"error: .*127\.0\.0\.1.*\n", result.stderr)


def test_dask_gives_the_same_bytes_even_when_a_worker_is_killed(world, shards, tmp_path):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    with ExitStack() as stack:
        stack.enter_context(
            running("-m", "distributed.cli.dask_scheduler", *local, f"--port={port}")
        )
        wait_for(lambda: is_listening(port))
        worker = "-m", "distributed.cli.dask_worker", address, *local, "--nthreads=1", "--no-nanny"
        workers = [stack.enter_context(running(*worker)) for _ in range(2)]
        for name in ("whole", "killed"):
            output = tmp_path / name
            command = [sys.executable, "-m", "pipeline.build", "--input", world, "--output", output]
            command += [*FLAGS, "--runner=DaskRunner", f"--dask_client_address={address}"]
            job = stack.enter_context(
                subprocess.Popen([*command, "--dask_npartitions=6"], cwd=ROOT)
            )
            stack.callback(job.kill)
            if name == "killed":
                wait_for(lambda: list(output.glob("*/*.tar")))  # noqa: B023
                workers[0].kill()
                assert not (output / "manifest.json").exists()
            assert job.wait(120) == 0
            assert contents(output) == contents(shards)


@pytest.fixture(scope="module")
def dataflow_flags(gcs, world):
    data = upload(gcs, contents(world), "input")
    paths = f"--input={data}", "--output=gs://bucket/flow", "--temp_location=gs://bucket/tmp"
    return [*paths, *FLAGS, *GOOGLE]


# Runs one build for each list of flags, and prints the message with which it stops, or null.
BUILD_EACH = """
import json, sys
from pipeline.build import main

for flags in json.loads(sys.argv[1]):
    try:
        print(json.dumps(main(flags)))
    except SystemExit as stop:
        print(json.dumps(stop.code))
"""


def test_a_dry_run_checks_the_flags_and_the_inputs(dataflow_flags, gcs):
    login = upload(gcs, {"conceptnet/conceptnet-assertions-5.7.0.csv.gz": b"<html>"}, "login")
    cause_by_flag = {
        "--project=NOT VALID": "project",
        "--output=out/shards": "cannot reach --output",
        f"--input={login}": "is a web page",
    }
    valid = [*dataflow_flags, "--dry_run=true"]
    builds = [valid, *([*valid, flag] for flag in cause_by_flag)]
    result = python("-c", BUILD_EACH, json.dumps(builds), env=gcs.env, timeout=120)
    success, *errors = map(json.loads, result.stdout.splitlines())
    assert success is None and result.stderr.count("Nothing was submitted") == 1
    for error, cause in zip(errors, cause_by_flag.values(), strict=True):
        assert error.startswith("error: ") and cause in error
    assert "Traceback" not in result.stderr and not gcs.fs.exists("bucket/flow")


# Runs a submitted graph with only the wheel's folder and the libraries on its path.
WORKER = """
import sys
sys.path[:] = [sys.argv[1], *(path for path in sys.path if path), sys.argv[2]]
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

graph = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[3], "rb").read())
for environment in graph.components.environments.values():
    environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
assert sys.modules["pipeline.job.transforms"].__file__.startswith(sys.argv[1])
"""


def test_the_submitted_graph_runs_with_only_the_shipped_wheel(
    dataflow_flags, gcs, shards, tmp_path
):
    """The mock of Dataflow runs what was staged, in a process that cannot see the clone."""
    submissions, pool = [], ThreadPoolExecutor(1)

    def run_staged_graph():
        staged = {name.rpartition("/")[2]: data for name, data in download(gcs, "tmp").items()}
        (wheel,) = (write(tmp_path / n, data) for n, data in staged.items() if n.endswith(".whl"))
        python(
            "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel
        )
        paths = tmp_path / "site", sysconfig.get_path("purelib")
        graph = write(tmp_path / "pb", staged["pipeline.pb"])
        python("-I", "-S", "-c", WORKER, *paths, graph, env=gcs.env)

    def mock(request, respond):
        if request["REQUEST_METHOD"] == "POST":
            job = json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
            submissions.append((request["PATH_INFO"], job, pool.submit(run_staged_graph)))
            wait([submissions[0][2]])
        respond("200 OK", [("Content-Type", "application/json")])
        return [b'{"id": "job-1", "currentState": "JOB_STATE_DONE"}']

    with serving(mock) as port:
        flags = *dataflow_flags, f"--dataflow_endpoint=http://localhost:{port}"
        result = python("-m", "pipeline.build", *flags, env=gcs.env, check=False, timeout=120)
    ((path, job, worker),) = submissions
    worker.result()
    assert result.returncode == 0, result.stderr
    assert path == "/v1b3/projects/test-project/locations/us-central1/jobs"
    assert job["environment"]["workerPools"][0]["machineType"] == "n2-highmem-2"
    assert "job-1" in result.stderr and "left out" in result.stdout
    assert download(gcs, "flow") == contents(shards)


def test_kclip_shards_is_installed(shards):
    program = os.path.join(sysconfig.get_path("scripts"), "kclip-shards")
    assert "cc3m" in subprocess.check_output([program, "stats", shards], text=True)
