"""The stages of a build, as plain functions that need no Beam. `transforms.py` wraps them.

In order: `plan_source` for each source, `claim_output` once, `encode_task` and `commit_task` for
each task, and `write_manifest` once. A runner may repeat any call, even at the same time.
"""

import os
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from tempfile import gettempdir
from typing import NamedTuple

from pipeline.config import OwnDataConfig, Settings
from pipeline.output import summary
from pipeline.output.build_folder import RESULTS, TASK_LIST, BuildFolder
from pipeline.output.shard_writer import ShardWriter
from pipeline.output.task_result import TaskResult
from pipeline.planning.exclusions import Exclusions
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import PlanContext, TaskContext
from pipeline.sources import source_module
from schemas.io import storage
from schemas.io.files import File, printable
from schemas.manifest import Manifest, Shard
from schemas.versioned import write_json


@dataclass(frozen=True)
class Job:
    """What to build, and where. The fields mean what the flags of `pipeline.build` mean.

    Every worker gets a copy, so on a cluster each path must be one that all workers can reach.
    """

    output: BuildFolder
    sources: tuple[str, ...]  # names of folders in `input`, and "graph" or "pairs" for `own_data`
    input: str | None = None
    own_data: OwnDataConfig = field(default_factory=OwnDataConfig)
    settings: Settings = field(default_factory=Settings)
    excluded: Exclusions = field(default_factory=Exclusions)
    max_rejected: float = 0.1
    threads: int | None = None


class PlannedTask(NamedTuple):
    """A source's `ShardTask` on its way through the job."""

    source: str
    group: str
    number: int
    fingerprint: str  # of the settings and the input: a saved result is reused only if it matches
    expected_bytes: float
    pickled: bytes  # pickled once, so that each shuffle copies bytes instead of walking objects

    @property
    def name(self) -> str:
        """The name of the task's saved result, such as "coco.pairs.00007"."""
        return f"{self.source}.{self.group}.{self.number:05d}"


class FinishedTask(NamedTuple):
    """A task whose shards have been written."""

    name: str
    shards: list[Shard]


def locate_source(job: Job, source: str) -> tuple[PlanContext, Sequence[File | None]]:
    """Returns a source's context and its annotation files, having checked how each file starts.

    This is quick, so the launcher also calls it before it sends a job to a cluster.
    """
    scratch_url = job.output.scratch("inputs", source)
    context = PlanContext(job.input, job.own_data, job.excluded, job.settings, scratch_url)
    files = source_module(source).locate(context)
    for file in filter(None, files):
        file.check_not_web_page()
    return context, files


def plan_source(job: Job, source: str) -> tuple[list[PlannedTask], TaskResult]:
    """Reads a source's annotations. Returns its tasks, and the row counts of the plan itself."""
    with job.output.recording_errors():
        context, files = locate_source(job, source)
        plan = source_module(source).plan(context, files)
        context.stats.check_rejects(source, job.max_rejected)
        if not any(plan.values()):
            raise summary.nothing_kept(source, context.stats)
        fingerprint = f"{version('knowledge-clip')} {context.fingerprint()} {job.output.is_staged}"
        report = [printable(f"{source}: {line}") for line in context.full_report()]
        result = TaskResult(source, context.stats, fingerprint, input_report=report)
        job.output.save_result(source, result)
    task_bytes = context.expected_bytes / sum(map(len, plan.values()))
    planned = [
        PlannedTask(source, group, number, fingerprint, task_bytes, pickle.dumps(task))
        for group, tasks in plan.items()
        for number, task in enumerate(tasks)
    ]
    return planned, result


def claim_output(job: Job, tasks: Iterable[PlannedTask]) -> list[PlannedTask]:
    """Reserves the file names that the tasks will write, and returns the tasks in order.

    It needs the tasks of all sources, so no shard is written until every source's plan has
    succeeded. It also discards the results of an earlier run that no longer apply, and lists the
    tasks in a file, from which the launcher shows their progress.
    """
    tasks = sorted(tasks)
    with job.output.recording_errors():
        job.output.claim({(task.source, task.number) for task in tasks})
        job.output.discard_stale_results(
            {name: task.fingerprint for task in tasks for name in (task.name, task.source)}
        )
        bytes_by_task = {task.name: task.expected_bytes for task in tasks}
        write_json(job.output.scratch(TASK_LIST), bytes_by_task)
    return tasks


def encode_task(job: Job, task: PlannedTask) -> ShardWriter | None:
    """Runs a task, and returns a writer that holds its encoded records.

    Returns None if an earlier run has finished the task.
    """
    with job.output.recording_errors(), storage.wrap_disk_full(gettempdir()):
        if storage.exists(job.output.scratch(RESULTS, task.name)):
            return None
        context = TaskContext(job.settings, SourceStats(), job.threads or _default_threads(job))
        result = TaskResult(task.source, context.stats, task.fingerprint)
        writer = ShardWriter(result, task.number, job.settings.seed)
        shard_task = pickle.loads(task.pickled)
        writer.encode(shard_task(context))
        return writer


def commit_task(job: Job, task: PlannedTask, writer: ShardWriter | None) -> TaskResult:
    """Writes a task's shards and then its result. With no writer, returns the earlier result."""
    if writer is None:
        return job.output.load_result(task.name)
    with job.output.recording_errors():
        job.output.check_writer()
        result = writer.commit(job.output)
        job.output.save_result(task.name, result)
        return result


def write_manifest(job: Job, tasks: Iterable[FinishedTask]) -> Manifest:
    """Sums the results of all plans and tasks, and finishes the build with its manifest."""
    result_names = sorted({*job.sources, *(task.name for task in tasks)})
    with job.output.recording_errors():
        manifest = summary.summarize(job.output, result_names, job.settings, job.max_rejected)
        job.output.publish(manifest)
        return manifest


def _default_threads(job: Job) -> int:
    """Returns the number of threads that keeps this machine's cores busy with images.

    On a disk, one more thread than cores fills the gaps. On a bucket, a thread mostly waits.
    """
    has_affinity = hasattr(os, "sched_getaffinity")  # macOS has none
    cores = len(os.sched_getaffinity(0)) if has_affinity else (os.cpu_count() or 1)
    urls = filter(None, (job.input, *(path for _, path in job.own_data.paths)))
    return cores + 1 if all(map(storage.is_local, urls)) else 8 * cores
