"""What each Beam runner needs: the local one, Dask and Dataflow."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import apache_beam as beam
from apache_beam.options import pipeline_options as groups
from apache_beam.options.pipeline_options import PipelineOptions

from pipeline.job.worker_wheel import write_worker_wheel
from schemas.errors import UserError, require
from schemas.runtime.console import say

# The local runner works in this process and opens no port. DirectRunner would download a program.
LOCAL, DATAFLOW = "FnApiRunner", "DataflowRunner"
DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
ALIASES = {"direct": LOCAL, "fnapi": LOCAL, "dask": DASK, "dataflow": DATAFLOW}
DASK_PARTITIONS = 32
DATAFLOW_MACHINE = "n2-highmem-2"  # a plan takes up to 4 GB, more than the default machine has


def beam_options(flags: list[str]) -> PipelineOptions:
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--runner", default=LOCAL)
    chosen, flags = chooser.parse_known_args(flags)
    runner = ALIASES.get(chosen.runner.lower().removesuffix("runner"), chosen.runner)
    if runner == DASK:
        import_module("distributed")
        import_module(DASK.rpartition(".")[0])  # which defines its flags
    _refuse_unknown(flags)
    options = PipelineOptions([*flags, f"--runner={runner}"])
    options.view_as(groups.SetupOptions).save_main_session = False
    if runner == DATAFLOW:
        import_module("google.cloud.storage")
        cloud, workers = (
            options.view_as(g) for g in (groups.GoogleCloudOptions, groups.WorkerOptions)
        )
        # Without a temp_location, Beam would create a bucket unasked.
        needed = ("project", "region", "temp_location")
        missing = [f"--{name}" for name in needed if not getattr(cloud, name)]
        require(not missing, f"Dataflow needs {' and '.join(missing)}.")
        workers.machine_type = workers.machine_type or DATAFLOW_MACHINE
    return options


def _refuse_unknown(flags: list[str]) -> None:
    """Beam ignores flags that it does not know, which would hide a mistyped one of ours."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    unknown = parser.parse_known_args(flags)[1]
    require(not unknown, f"neither the build nor Beam has the flag {' '.join(unknown)}.")


def _runner(options: PipelineOptions) -> str:
    return options.view_as(groups.StandardOptions).runner


def is_local(options: PipelineOptions) -> bool:
    return _runner(options) == LOCAL


def is_dry_run(options: PipelineOptions) -> bool:
    dry = options.view_as(groups.TestOptions).dry_run
    require(not dry or _runner(options) == DATAFLOW, "--dry_run is for Dataflow alone.")
    return bool(dry or options.view_as(groups.GoogleCloudOptions).template_location)


def lanes(options: PipelineOptions) -> int:
    if _runner(options) != DASK:
        return 1
    dask = options.view_as(import_module(DASK.rpartition(".")[0]).DaskOptions)
    require(dask.address or dask.scheduler_file, "Dask needs --dask_client_address.")
    dask.npartitions = dask.npartitions or DASK_PARTITIONS
    return dask.npartitions


def refuse_unreachable(options: PipelineOptions, **urls: str) -> None:
    for name, url in urls.items() if _runner(options) == DATAFLOW else ():
        require(
            re.match(r"(gs|gcs|s3)://", url),
            f"Dataflow's workers cannot reach --{name} {url}. Use a gs:// URL.",
        )


@contextmanager
def shipping_code(options: PipelineOptions) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        if _runner(options) == DATAFLOW:
            setup = options.view_as(groups.SetupOptions)
            wheel = write_worker_wheel(Path(folder))
            setup.extra_packages = [*(setup.extra_packages or ()), str(wheel)]
        yield


def run_to_end(pipeline: beam.Pipeline) -> None:
    if _runner(pipeline.options) != DATAFLOW:
        pipeline.run().wait_until_finish()
        return
    try:
        result = pipeline.run()
        say(f"Submitted Dataflow job {result.job_id()}. Ctrl-C stops the waiting, not the job.")
        result.wait_until_finish()
    except Exception as error:  # Google's clients raise many kinds, each with its own cause
        raise UserError(f"Dataflow: {error}") from error
