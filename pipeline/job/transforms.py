"""The Beam job: plan each source, write each task's shards, then write the manifest.

One chain with no side outputs, and counts that travel as data, so that every runner agrees.
"""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from tempfile import gettempdir
from threading import get_ident
from typing import NamedTuple

import apache_beam as beam

from pipeline.config import OwnGraphConfig, Settings
from pipeline.output import summary
from pipeline.output.build_folder import ERROR, TASK_LIST, BuildFolder, TaskResult
from pipeline.output.shard_writer import TaskOutput
from pipeline.output.source_stats import SourceStats
from pipeline.planning.exclusions import Exclusions
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.tasks import PlanContext, TaskContext
from pipeline.sources import reader
from schemas.errors import UserError
from schemas.io import storage
from schemas.io.files import File, printable
from schemas.runtime.hashing import stable_hash
from schemas.versioned import write_json


class TaskList(NamedTuple):
    """What the launcher needs to show progress."""

    tasks: list[str]
    expected_bytes: float
    account: list[str]  # how the input was understood


class Planned(NamedTuple):
    name: str
    source: str
    number: int
    fingerprint: str
    expected_bytes: float
    task: bytes  # pickled once, so that each shuffle copies bytes instead of walking objects


@dataclass(frozen=True)
class Job:
    input: str | None
    build_folder: BuildFolder
    sources: tuple[str, ...]
    settings: Settings
    excluded: Exclusions
    max_rejected: float
    threads: int | None
    graph: OwnGraphConfig = field(default_factory=OwnGraphConfig)

    def add_to(self, pipeline: beam.Pipeline, lanes: int = 1) -> None:
        """`lanes` is for Dask, which keeps as many partitions as the first step has elements."""
        (
            pipeline
            | "Sources" >> beam.Create([*self.sources, *[""] * (lanes - len(self.sources))])
            | "Real sources" >> beam.Filter(bool)
            | "Plan" >> beam.FlatMap(self.plan)
            | "Await every plan" >> beam.GroupBy(_together)
            | "Begin" >> beam.FlatMapTuple(self.begin)
            | "Spread" >> beam.Reshuffle()
            | "Write" >> beam.ParDo(Write(self))
            | "Await every shard" >> beam.GroupBy(_together)
            | "Finish" >> beam.MapTuple(self.finish)
        )

    def check_inputs(self) -> None:
        """What can be known without planning, for before a job goes to a cluster."""
        for source in self.sources:
            self._locate(source, self._inputs(source))

    def _inputs(self, source: str) -> SourceInputs:
        scratch_url = self.build_folder.scratch("inputs", source)
        return SourceInputs(self.input, self.graph, self.excluded, scratch_url)

    def _locate(self, source: str, inputs: SourceInputs) -> Sequence[File | None]:
        located = reader(source).locate(inputs)
        for file in filter(None, located):
            file.check_start()
        return located

    def plan(self, source: str) -> list[Planned]:
        inputs, stats = self._inputs(source), SourceStats()
        context = PlanContext(
            inputs, self.settings, stats, self.build_folder.scratch("inputs", source)
        )
        with self.reporting():
            tasks = list(reader(source).plan(context, self._locate(source, inputs)))
            stats.check_rejects(source, self.max_rejected)
            if not tasks:
                raise summary.nothing_kept(source, stats)
            state = stable_hash(version("knowledge-clip"), self.settings, inputs.fingerprint)
            fingerprint = f"{state} {self.build_folder.is_staged}"
            account = [
                printable(f"{source}: {line}") for line in (*inputs.account(), *context.account)
            ]
            self.build_folder.save_receipt(source, TaskResult(source, fingerprint, stats, account))
        size = context.expected_bytes / len(tasks)
        names = (f"{source}.{task.group}.{task.number:05d}" for task in tasks)
        return [
            Planned(name, source, task.number, fingerprint, size, pickle.dumps(task))
            for name, task in zip(names, tasks, strict=True)
        ]

    def begin(self, _: int, planned: Iterable[Planned]) -> list[Planned]:
        """With all input found sound, claims the names that the build will write."""
        tasks = sorted(planned)
        with self.reporting():
            self.build_folder.claim({(task.source, task.number) for task in tasks})
            self.build_folder.keep_receipts(
                {name: task.fingerprint for task in tasks for name in (task.name, task.source)}
            )
            account = [
                x for source in self.sources for x in self.build_folder.receipt(source).account
            ]
            size = sum(task.expected_bytes for task in tasks)
            write_json(
                self.build_folder.scratch(TASK_LIST),
                TaskList([t.name for t in tasks], size, account),
            )
        return tasks

    def produce(self, planned: Planned) -> TaskOutput | None:
        """None if an earlier run has finished this task."""
        with self.reporting():
            if storage.exists(self.build_folder.scratch("receipts", planned.name)):
                return None
            context = TaskContext(
                self.settings, SourceStats(), self.threads or self._default_threads()
            )
            receipt = TaskResult(planned.source, planned.fingerprint, context.stats)
            task = pickle.loads(planned.task)
            output = TaskOutput(receipt, task.number, self.settings.seed)
            with storage.wrap_disk_full(gettempdir()):
                output.take(task.produce(task.work, context))
            return output

    def commit(self, name: str, output: TaskOutput) -> None:
        with self.reporting():
            self.build_folder.check_writer()
            self.build_folder.save_receipt(name, output.commit(self.build_folder))

    def finish(self, _: int, names: Iterable[str]) -> None:
        receipts = sorted({*self.sources, *names})
        with self.reporting():
            summary.finish(receipts, self.settings, self.max_rejected, self.build_folder)

    def _default_threads(self) -> int:
        """One more than the cores fills their waits. On a bucket, a thread mostly waits."""
        urls = filter(None, (self.input, self.graph.graph, self.graph.images))
        return _cores() + 1 if all(map(storage.is_local, urls)) else 8 * _cores()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Runners wrap a worker's exception in pages of their own, so it also goes by file."""
        try:
            yield
        except UserError as error:
            with suppress(UserError):  # the disk may be full
                storage.write_bytes(self.build_folder.scratch(ERROR), str(error).encode())
            raise


class Write(beam.DoFn):
    """Commits one task's shards while the next task's images keep the cores busy."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._committing: dict[int, Future[None]] = {}  # by thread: Dask shares one instance

    def process(self, planned: Planned) -> Iterator[str]:
        if output := self._job.produce(planned):
            self.finish_bundle()
            thread = ThreadPoolExecutor(1)
            self._committing[get_ident()] = thread.submit(self._job.commit, planned.name, output)
            thread.shutdown(wait=False)
        yield planned.name

    def finish_bundle(self) -> None:
        """Beam passes a bundle's names on to the next shuffle only once this has returned."""
        if committing := self._committing.pop(get_ident(), None):
            committing.result()


def _together(_: object) -> int:
    return 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
