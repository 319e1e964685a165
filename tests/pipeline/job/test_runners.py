"""The build on object stores, on Dask, and as far towards Dataflow as goes without Google."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from packaging.requirements import Requirement

from pipeline.job.worker_wheel import worker_requirements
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


@pytest.mark.parametrize("name", ["s3", "gcs"])
def test_a_bucket_gives_the_same_bytes_and_can_be_inspected(world, shards, tmp_path, request, name):
    store = request.getfixturevalue(name)
    data, output = upload(store, contents(world), "world"), f"{store.url}/built"
    python("-m", "pipeline.build", "--input", data, "--output", output, *FLAGS, env=store.env)
    assert download(store, "built") == contents(shards)
    if name == "s3":
        read = sum(size for _, path, size in store.sent if path.startswith("/bucket/world/"))
        assert 0.5 < read / sum(map(len, contents(world).values())) < 2
    script = (
        "import sys\nfrom pipeline.shards.__main__ import main\n"
        "for command in ('stats', 'show', 'verify'): main([command, sys.argv[1]])\n"
        "main(['report', sys.argv[1], '--output', sys.argv[2]])"
    )
    remote = python("-c", script, output, f"{store.url}/page/r.html", env=store.env).stdout
    local = python("-c", script, shards, tmp_path / "r.html").stdout
    assert remote.replace(output, str(shards)) == local
    assert download(store, "page") == contents(tmp_path)


def test_a_store_that_does_not_answer_gets_one_line(s3):
    dead = f"http://127.0.0.1:{free_port()}"
    env = s3.env | {
        "FSSPEC_S3_ENDPOINT_URL": dead,
        "AWS_ENDPOINT_URL": dead,
        "AWS_MAX_ATTEMPTS": "1",
    }
    result = python("-m", "pipeline.shards", "stats", "s3://bucket/x", env=env, check=False)
    assert result.returncode == 1 and re.fullmatch(r"error: .*127\.0\.0\.1.*\n", result.stderr)


def test_dask_gives_the_same_bytes_even_when_a_worker_is_killed(world, shards, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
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
def dataflow(gcs, world):
    data = upload(gcs, contents(world), "input")

    def build(*flags, check=False):
        paths = f"--input={data}", "--output=gs://bucket/flow", "--temp_location=gs://bucket/tmp"
        arguments = "-m", "pipeline.build", *paths, *FLAGS, *GOOGLE, *flags
        return python(*arguments, env=gcs.env, check=check, timeout=120)

    return build


def test_a_dry_run_checks_the_flags_and_the_inputs(dataflow, gcs):
    assert "Nothing was submitted" in dataflow("--dry_run=true", check=True).stderr
    assert not gcs.fs.exists("bucket/flow")
    login = upload(gcs, {"conceptnet/conceptnet-assertions-5.7.0.csv.gz": b"<html>"}, "login")
    for flag, cause in [
        ("--project=NOT VALID", "project"),
        ("--output=out/shards", "cannot reach --output"),
        (f"--input={login}", "is a web page"),
    ]:
        result = dataflow("--dry_run=true", flag)
        assert (
            result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
        )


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


def test_the_submitted_graph_runs_with_only_the_shipped_wheel(dataflow, gcs, shards, tmp_path):
    """The mock of Dataflow runs what was staged, in a process that cannot see the clone."""
    submissions, pool = [], ThreadPoolExecutor(1)

    def work():
        staged = {name.rpartition("/")[2]: data for name, data in download(gcs, "tmp").items()}
        (wheel,) = (write(tmp_path / n, data) for n, data in staged.items() if n.endswith(".whl"))
        python(
            "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel
        )
        paths = tmp_path / "site", sysconfig.get_path("purelib")
        python(
            "-I",
            "-S",
            "-c",
            WORKER,
            *paths,
            write(tmp_path / "pb", staged["pipeline.pb"]),
            env=gcs.env,
        )

    def mock(request, respond):
        if request["REQUEST_METHOD"] == "POST":
            job = json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
            submissions.append((request["PATH_INFO"], job, pool.submit(work)))
            wait([submissions[0][2]])
        respond("200 OK", [("Content-Type", "application/json")])
        return [b'{"id": "job-1", "currentState": "JOB_STATE_DONE"}']

    with serving(mock) as port:
        result = dataflow(f"--dataflow_endpoint=http://localhost:{port}")
    ((path, job, worker),) = submissions
    worker.result()
    assert result.returncode == 0, result.stderr
    assert path == "/v1b3/projects/test-project/locations/us-central1/jobs"
    assert job["environment"]["workerPools"][0]["machineType"] == "n2-highmem-2"
    assert "job-1" in result.stderr and "left out" in result.stdout
    assert download(gcs, "flow") == contents(shards)


def test_worker_requirements_and_dockerfile_are_in_step_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = [*project["dependencies"], *extras["pipeline"], *extras["gcs"], *extras["s3"]]
    listed = (ROOT / "beam_requirements.txt").read_text().splitlines()[1:]

    def versions(lines):
        return {r.name.replace(".", "-"): r.specifier for r in map(Requirement, lines)}

    assert versions(listed) == versions(needed) == versions(worker_requirements())
    dockerfile, lowest = (ROOT / "Dockerfile").read_text(), project["requires-python"][2:]
    beam = str(versions(needed)["apache-beam"]).removeprefix("==")
    assert f"apache/beam_python{lowest}_sdk:{beam} " in dockerfile
    assert set(re.findall(r"FROM python:([\d.]+)", dockerfile)) == {lowest}
    assert set(re.search(r'"\.\[(.*)\]"', dockerfile)[1].split(",")) <= set(extras)
    for sources in re.findall(r"^COPY ([^-].*) \S+$", dockerfile, re.MULTILINE):
        assert all((ROOT / name).exists() for name in sources.split())


def test_kclip_shards_is_installed(shards):
    program = os.path.join(sysconfig.get_path("scripts"), "kclip-shards")
    assert "cc3m" in subprocess.check_output([program, "stats", shards], text=True)
