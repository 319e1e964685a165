"""Configures and starts the Beam runners: the local one, Dask and Dataflow."""

import argparse
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)

from pipeline.job.worker_wheel import write_worker_wheel
from schemas.errors import UserError, require
from schemas.io import storage
from schemas.runtime.console import say

# FnApiRunner works in this process and opens no port. DirectRunner would download a program.
LOCAL = "FnApiRunner"
DATAFLOW = "DataflowRunner"
DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
ALIASES = {"direct": LOCAL, "fnapi": LOCAL, "dask": DASK, "dataflow": DATAFLOW}
DASK_PARTITIONS = 32
DATAFLOW_MACHINE = "n2-highmem-2"  # a plan takes up to 4 GB, more than the default machine has


def beam_options(flags: list[str]) -> PipelineOptions:
    """Parses and checks the flags that are meant for Beam, and fills in the runner's defaults."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--runner", default=LOCAL)
    chosen, flags = parser.parse_known_args(flags)
    runner = ALIASES.get(chosen.runner.lower().removesuffix("runner"), chosen.runner)
    if runner == DASK:
        import_module("distributed")  # names the extra, if that is missing
        from apache_beam.runners.dask.dask_runner import DaskOptions  # adds the --dask_* flags
    _refuse_unknown(flags)
    options = PipelineOptions([*flags, f"--runner={runner}"])
    options.view_as(SetupOptions).save_main_session = False
    if runner == DASK:
        dask = options.view_as(DaskOptions)
        require(dask.address or dask.scheduler_file, "Dask needs --dask_client_address.")
        dask.npartitions = dask.npartitions or DASK_PARTITIONS
    if runner == DATAFLOW:
        import_module("google.cloud.storage")  # names the extra, if that is missing
        cloud = options.view_as(GoogleCloudOptions)
        # Without a temp_location, Beam would create a bucket unasked.
        needed = ("project", "region", "temp_location")
        missing = [f"--{name}" for name in needed if not getattr(cloud, name)]
        require(not missing, f"Dataflow needs {' and '.join(missing)}.")
        workers = options.view_as(WorkerOptions)
        workers.machine_type = workers.machine_type or DATAFLOW_MACHINE
    return options


def _refuse_unknown(flags: list[str]) -> None:
    """Refuses flags that Beam does not know. It would ignore them, and so hide a typing mistake."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    _, unknown = parser.parse_known_args(flags)
    require(not unknown, f"neither the build nor Beam has the flag {' '.join(unknown)}.")


def is_local(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL


def is_dataflow(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == DATAFLOW


def is_dry_run(options: PipelineOptions) -> bool:
    """Returns whether Beam will submit no job: with --dry_run, or when it writes a template."""
    dry_run = options.view_as(TestOptions).dry_run
    require(not dry_run or is_dataflow(options), "--dry_run is for Dataflow alone.")
    return bool(dry_run or options.view_as(GoogleCloudOptions).template_location)


def refuse_unreachable(
    options: PipelineOptions, flags_and_paths: Iterable[tuple[str, str]]
) -> None:
    """Refuses, on Dataflow, any path that is not in a bucket."""
    if is_dataflow(options):
        for flag, path in flags_and_paths:
            require(
                re.match(r"(gs|gcs|s3)://", storage.absolute(path)),
                f"Dataflow's workers cannot reach --{flag} {path}. Use a gs:// URL.",
            )


@contextmanager
def shipping_code(options: PipelineOptions) -> Iterator[None]:
    """On Dataflow, adds this package to what the workers install. Submit the job in the block."""
    with tempfile.TemporaryDirectory() as folder:
        if is_dataflow(options):
            setup = options.view_as(SetupOptions)
            wheel = write_worker_wheel(Path(folder))
            setup.extra_packages = [*(setup.extra_packages or ()), str(wheel)]
        yield


def run_to_end(pipeline: beam.Pipeline) -> None:
    """Runs the pipeline, and waits until it has finished."""
    if not is_dataflow(pipeline.options):
        pipeline.run().wait_until_finish()
        return
    try:
        result = pipeline.run()
        say(f"Submitted Dataflow job {result.job_id()}. Ctrl-C stops the waiting, not the job.")
        result.wait_until_finish()
    except Exception as error:  # Google's clients raise many kinds, each with its own cause
        raise UserError(f"Dataflow: {error}") from error
