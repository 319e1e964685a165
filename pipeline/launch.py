"""Runs the job on a Beam runner, shows its progress, and reports its failure in one message."""

import argparse
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from pipeline.job import ERROR, TASK_NAMES, Job
from pipeline.workspace import Workspace
from schemas import storage
from schemas.console import progress
from schemas.errors import UserError, require

# Runs in this process and opens no port. DirectRunner would download a program first.
LOCAL_RUNNER = "FnApiRunner"
POLL_SECONDS = 0.5


def beam_options(flags: list[str]) -> PipelineOptions:
    """Beam ignores flags that it does not know, which would hide a mistyped one of ours."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    unknown = parser.parse_known_args(flags)[1]
    require(not unknown, f"neither the build nor Beam has the flag {' '.join(unknown)}.")
    options = PipelineOptions(flags)
    standard = options.view_as(StandardOptions)
    if (standard.runner or "direct").lower() in ("direct", "directrunner"):
        standard.runner = LOCAL_RUNNER
    return options


def launch(job: Job, options: PipelineOptions) -> None:
    workspace = job.workspace
    for name in (ERROR, TASK_NAMES):
        storage.remove(workspace.scratch(name))
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    try:
        pipeline = beam.Pipeline(options=options)
    except ValueError as error:
        raise UserError(f"Beam refuses its flags: {error}") from error
    job.add_to(pipeline)
    try:
        with _watching(workspace):
            pipeline.run().wait_until_finish()
    except Exception as error:
        cause = _cause(error, workspace)
        started = storage.list_names(workspace.scratch("receipts"))
        if set(started) <= set(job.sources):  # only plans, so nothing to go on from
            storage.remove(workspace.scratch())
        raise cause from None
    storage.remove(workspace.scratch())


def _cause(error: Exception, workspace: Workspace) -> BaseException:
    """What a worker raised, from under the runner's wrapping."""
    if storage.size(workspace.scratch(ERROR)):
        return UserError(storage.read_bytes(workspace.scratch(ERROR)).decode())
    inner: BaseException | None = error
    while inner and not isinstance(inner, UserError | OSError | KeyboardInterrupt):
        inner = inner.__cause__ or inner.__context__
    return inner or error


@contextmanager
def _watching(workspace: Workspace) -> Iterator[None]:
    """Beam reports nothing until the end, so progress is the count of receipts."""
    stopped = threading.Event()

    def watch() -> None:
        with progress("tasks") as update:
            while True:
                last_look = stopped.wait(POLL_SECONDS)
                if storage.exists(workspace.scratch(TASK_NAMES)):
                    names = storage.read_bytes(workspace.scratch(TASK_NAMES)).decode().split()
                    done = set(names) & set(storage.list_names(workspace.scratch("receipts")))
                    update(len(done), len(names), "written")
                if last_look:
                    return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
