"""Runs the job on a Beam runner, shows its progress, and reports its failure in one message."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import apache_beam as beam
import msgspec
from apache_beam.options.pipeline_options import PipelineOptions
from rich.filesize import decimal

from pipeline import runners
from pipeline.job import Agenda, Job
from pipeline.workspace import AGENDA, DONE, ERROR, Workspace
from schemas import storage
from schemas.console import progress, say
from schemas.errors import UserError, is_mendable, require
from schemas.locks import sole_writer


def launch(job: Job, options: PipelineOptions, overwrite: bool) -> bool:
    """Whether the job ran: a dry run only checks it."""
    local = runners.is_local(options)
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL if local else logging.WARNING)
    logging.getLogger("apache_beam.runners.portability.stager").setLevel(logging.ERROR)
    say(f"Building {', '.join(job.sources)}.")
    if not local:
        job.check_inputs()
    with runners.shipping_code(options):
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UserError(f"Beam refuses its flags: {error}") from error
        lanes = runners.lanes(options)
        if runners.is_dry_run(options):
            replace(job, workspace=job.workspace.inspect(overwrite)).add_to(pipeline, lanes)
            pipeline.run()
            say("The inputs and the job are sound. Nothing was submitted.")
            return False
        with sole_writer(job.workspace.url):
            job = replace(job, workspace=job.workspace.open(overwrite))
            job.add_to(pipeline, lanes)
            _run(pipeline, job.workspace, local)
    return True


def _run(pipeline: beam.Pipeline, workspace: Workspace, local: bool) -> None:
    try:
        with _watching(workspace):
            runners.run_to_end(pipeline)
    except Exception as error:
        cause = _cause(error, workspace)
        if local and not workspace.claimed():
            workspace.remove_scratch()  # only plans, so nothing to go on from
        raise cause from None
    require(
        storage.exists(workspace.scratch(DONE)),
        f"the job ended without finishing {workspace.url}. See the runner's logs.",
    )
    workspace.remove_scratch()


def _cause(error: Exception, workspace: Workspace) -> BaseException:
    """What a worker raised, from under the runner's wrapping."""
    if storage.size(workspace.scratch(ERROR)):
        return UserError(storage.read_bytes(workspace.scratch(ERROR)).decode())
    inner: BaseException | None = error
    while inner and not (is_mendable(inner) or isinstance(inner, KeyboardInterrupt)):
        inner = inner.__cause__ or inner.__context__
    if isinstance(inner, UserError):
        return UserError(str(inner).partition(" [while running ")[0])
    return inner or error


@contextmanager
def _watching(workspace: Workspace) -> Iterator[None]:
    """Beam reports nothing until the end, so progress is the count of receipts."""
    stopped, pause = threading.Event(), 0.1 if storage.is_local(workspace.url) else 5.0

    def watch() -> None:
        while not storage.exists(workspace.scratch(AGENDA)):
            if stopped.is_set():
                return
            stopped.wait(pause)
        agenda = msgspec.json.decode(storage.read_bytes(workspace.scratch(AGENDA)), type=Agenda)
        say("\n".join(agenda.account))
        say(f"The shards will take about {decimal(round(agenda.expected_bytes))}.")
        with progress("tasks") as update:
            last_look = False
            while not last_look:
                last_look = stopped.wait(max(pause, 0.5))
                done = set(agenda.tasks) & set(storage.list_names(workspace.scratch("receipts")))
                update(len(done), len(agenda.tasks), "written")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
