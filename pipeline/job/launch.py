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
from pipeline.job.stages import Job, locate_source
from pipeline.job.transforms import BuildShards
from pipeline.output.build_folder import DONE, ERROR, RESULTS, TASK_LIST, BuildFolder
from schemas.errors import UserError, is_user_error, require
from schemas.io import storage
from schemas.runtime.console import progress, say


def launch(job: Job, options: PipelineOptions, overwrite: bool) -> bool:
    """Runs the job to its end and returns True. A dry run only checks it, and returns False."""
    is_local = runners.is_local(options)
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL if is_local else logging.WARNING)
    logging.getLogger("apache_beam.runners.portability.stager").setLevel(logging.ERROR)
    say(f"Building {', '.join(job.sources)}.")
    if not is_local:  # find a missing file now, and not after a cluster has started
        for source in job.sources:
            locate_source(job, source)
    with runners.shipping_code(options):
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UserError(f"Beam refuses its flags: {error}") from error
        if runners.is_dry_run(options):
            pipeline | BuildShards(replace(job, output=job.output.inspect(overwrite)))
            pipeline.run()
            say("The inputs and the job passed their checks. Nothing was submitted.")
            return False
        with job.output.open(overwrite) as output:
            pipeline | BuildShards(replace(job, output=output))
            _run(pipeline, output, job.sources)
    return True


def _run(pipeline: beam.Pipeline, output: BuildFolder, sources: tuple[str, ...]) -> None:
    try:
        with _showing_progress(output, sources):
            runners.run_to_end(pipeline)
    except Exception as error:
        cause = _root_cause(error, output)
        # A build that failed while planning has nothing to resume. A remote one may still run.
        if runners.is_local(pipeline.options) and not output.claimed_paths():
            output.remove_scratch()
        raise cause from None
    require(
        storage.exists(output.scratch(DONE)),
        f"the job ended without finishing {output.url}. See the runner's logs.",
    )


def _root_cause(error: Exception, output: BuildFolder) -> BaseException:
    """Returns the error that a worker raised, without the runner's wrapping."""
    if storage.size(output.scratch(ERROR)):
        return UserError(storage.read_bytes(output.scratch(ERROR)).decode())
    inner: BaseException | None = error
    while inner and not (is_user_error(inner) or isinstance(inner, KeyboardInterrupt)):
        inner = inner.__cause__ or inner.__context__
    if isinstance(inner, UserError):
        return UserError(str(inner).partition(" [while running ")[0])
    return inner or error


@contextmanager
def _showing_progress(output: BuildFolder, sources: tuple[str, ...]) -> Iterator[None]:
    """Prints the plan, and then a count of finished tasks, from a background thread.

    Most runners report nothing until the end, so the thread polls the output folder.
    """
    stopped = threading.Event()
    poll_seconds = 0.1 if storage.is_local(output.url) else 5.0

    def watch() -> None:
        while not storage.exists(output.scratch(TASK_LIST)):
            if stopped.is_set():
                return
            stopped.wait(poll_seconds)
        bytes_by_task = msgspec.json.decode(
            storage.read_bytes(output.scratch(TASK_LIST)), type=dict[str, float]
        )
        say("\n".join(line for name in sources for line in output.load_result(name).input_report))
        say(f"The shards will take about {decimal(round(sum(bytes_by_task.values())))}.")
        with progress("tasks") as update:
            is_last_poll = False
            while not is_last_poll:
                is_last_poll = stopped.wait(max(poll_seconds, 0.5))
                finished = bytes_by_task.keys() & storage.list_names(output.scratch(RESULTS))
                update(len(finished), len(bytes_by_task), "written")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
