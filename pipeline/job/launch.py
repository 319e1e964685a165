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

from pipeline.job import runners
from pipeline.job.transforms import Job, TaskList
from pipeline.output.build_folder import DONE, ERROR, TASK_LIST, BuildFolder
from schemas.errors import UserError, is_user_error, require
from schemas.io import storage
from schemas.io.locks import writer_lock
from schemas.runtime.console import progress, say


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
            replace(job, build_folder=job.build_folder.inspect(overwrite)).add_to(pipeline, lanes)
            pipeline.run()
            say("The inputs and the job are sound. Nothing was submitted.")
            return False
        with writer_lock(job.build_folder.url):
            job = replace(job, build_folder=job.build_folder.open(overwrite))
            job.add_to(pipeline, lanes)
            _run(pipeline, job.build_folder, local)
    return True


def _run(pipeline: beam.Pipeline, build_folder: BuildFolder, local: bool) -> None:
    try:
        with _watching(build_folder):
            runners.run_to_end(pipeline)
    except Exception as error:
        cause = _cause(error, build_folder)
        if local and not build_folder.claimed():
            build_folder.remove_scratch()  # only plans, so nothing to go on from
        raise cause from None
    require(
        storage.exists(build_folder.scratch(DONE)),
        f"the job ended without finishing {build_folder.url}. See the runner's logs.",
    )
    build_folder.remove_scratch()


def _cause(error: Exception, build_folder: BuildFolder) -> BaseException:
    """What a worker raised, from under the runner's wrapping."""
    if storage.size(build_folder.scratch(ERROR)):
        return UserError(storage.read_bytes(build_folder.scratch(ERROR)).decode())
    inner: BaseException | None = error
    while inner and not (is_user_error(inner) or isinstance(inner, KeyboardInterrupt)):
        inner = inner.__cause__ or inner.__context__
    if isinstance(inner, UserError):
        return UserError(str(inner).partition(" [while running ")[0])
    return inner or error


@contextmanager
def _watching(build_folder: BuildFolder) -> Iterator[None]:
    """Beam reports nothing until the end, so progress is the count of receipts."""
    stopped, pause = threading.Event(), 0.1 if storage.is_local(build_folder.url) else 5.0

    def watch() -> None:
        while not storage.exists(build_folder.scratch(TASK_LIST)):
            if stopped.is_set():
                return
            stopped.wait(pause)
        agenda = msgspec.json.decode(
            storage.read_bytes(build_folder.scratch(TASK_LIST)), type=TaskList
        )
        say("\n".join(agenda.account))
        say(f"The shards will take about {decimal(round(agenda.expected_bytes))}.")
        with progress("tasks") as update:
            last_look = False
            while not last_look:
                last_look = stopped.wait(max(pause, 0.5))
                done = set(agenda.tasks) & set(storage.list_names(build_folder.scratch("receipts")))
                update(len(done), len(agenda.tasks), "written")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
