"""The build as Beam transforms. Each wraps a plain function of `stages.py`.

    PlanSources -> ClaimOutput -> WriteShards -> WriteManifest

Only descriptions of tasks pass between the stages, never images. The job is one chain with no side
outputs, and the manifest is summed from saved results and not from Beam's counters, because the
Dask runner runs one branch only, and has neither tagged outputs nor metrics.

docs/dataflow.md shows how to use these transforms in a pipeline of your own.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import get_ident

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from pipeline.job import stages
from pipeline.job.stages import FinishedTask, Job, PlannedTask
from pipeline.output.task_result import TaskResult
from schemas.manifest import Manifest

METRICS_NAMESPACE = "knowledge_clip"


@dataclass(eq=False)
class _Stage(beam.PTransform):
    job: Job


class BuildShards(_Stage):
    """The whole build, from the input files to the manifest."""

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[Manifest]:
        return (
            begin
            | PlanSources(self.job)
            | ClaimOutput(self.job)
            | WriteShards(self.job)
            | WriteManifest(self.job)
        )


class PlanSources(_Stage):
    """Reads each source's annotations, selects its rows, and divides them into tasks."""

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[PlannedTask]:
        # Dask never has more partitions than the first step has elements, so the list is padded.
        partitions = begin.pipeline.options.get_all_options().get("npartitions") or 1
        padding = [""] * (partitions - len(self.job.sources))
        return (
            begin
            | "ListSources" >> beam.Create([*self.job.sources, *padding])
            | "DropPadding" >> beam.Filter(bool)
            | "Plan" >> beam.FlatMap(self._plan)
        )

    def _plan(self, source: str) -> list[PlannedTask]:
        tasks, result = stages.plan_source(self.job, source)
        _count_rows(result)
        return tasks


class ClaimOutput(_Stage):
    """Waits for every plan, reserves the names of the output files, and passes the tasks on."""

    def expand(self, tasks: beam.PCollection[PlannedTask]) -> beam.PCollection[PlannedTask]:
        return (
            tasks
            | "AwaitAllPlans" >> beam.GroupBy(_one_group)
            | "Claim" >> beam.FlatMapTuple(lambda _, group: stages.claim_output(self.job, group))
        )


class WriteShards(_Stage):
    """Spreads the tasks over the workers, which read their images and write their shards."""

    def expand(self, tasks: beam.PCollection[PlannedTask]) -> beam.PCollection[FinishedTask]:
        return tasks | "Spread" >> beam.Reshuffle() | "Write" >> beam.ParDo(_WriteFn(self.job))


class WriteManifest(_Stage):
    """Waits for every task, writes the index and the other tables, and last the manifest."""

    def expand(self, tasks: beam.PCollection[FinishedTask]) -> beam.PCollection[Manifest]:
        return (
            tasks
            | "AwaitAllShards" >> beam.GroupBy(_one_group)
            | "Write" >> beam.MapTuple(lambda _, group: stages.write_manifest(self.job, group))
        )


class _WriteFn(beam.DoFn):
    """Commits one task's shards in the background, while the next task's images use the cores."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # The commit under way, for each thread, since Dask's threads share one instance.
        self._commits: dict[int, tuple[str, Future[TaskResult]]] = {}

    def process(self, task: PlannedTask) -> Iterator[FinishedTask]:
        writer = stages.encode_task(self._job, task)
        yield from self._await_commit()
        background = ThreadPoolExecutor(1)
        commit = background.submit(stages.commit_task, self._job, task, writer)
        background.shutdown(wait=False)
        self._commits[get_ident()] = task.name, commit

    def finish_bundle(self) -> Iterator[object]:
        yield from map(GlobalWindows.windowed_value, self._await_commit())

    def _await_commit(self) -> Iterator[FinishedTask]:
        """Yields this thread's previous task, if it has one, once its shards are written."""
        if get_ident() in self._commits:
            name, commit = self._commits.pop(get_ident())
            result = commit.result()
            _count_rows(result)
            yield FinishedTask(name, result.shards)


def _count_rows(result: TaskResult) -> None:
    """Adds the rows of a plan or a task to its source's counters, such as `coco_rows_kept`."""
    rows_by_outcome = {
        "read": result.stats.read,
        "kept": sum(result.by_relation.values()),
        "left_out": sum(result.stats.left_out.values()),
        "rejected": result.stats.rejected().total(),
    }
    for outcome, rows in rows_by_outcome.items():
        beam.metrics.Metrics.counter(METRICS_NAMESPACE, f"{result.source}_rows_{outcome}").inc(rows)


def _one_group(_: object) -> int:
    """Gives every element the same key, so that the next step waits for all of them."""
    return 0
