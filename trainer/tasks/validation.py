"""Looks a task up by name and reads it, validated. Also words what commands say of their data."""

from importlib import import_module
from typing import Any

from schemas.image_ids import ImageId
from schemas.io.files import File
from schemas.records import RecordValue
from schemas.runtime.console import describe_item
from trainer.config.tasks import TaskData, TaskName
from trainer.engine.ranks import World
from trainer.tasks.task import Task


def task_class(name: str) -> Any:
    """Returns the `TASK` of trainer.tasks.<name>. Only the task that is asked for is imported."""
    return import_module(f"trainer.tasks.{name}").TASK


def read_task(
    name: TaskName, options: TaskData, training: bool, world: World
) -> tuple[Task, dict[File, list[ImageId]]]:
    """Returns the task, and the ids of each of its images."""
    task: Task = task_class(name)(options, training, world)
    return task, {file: task.ids(file) for file in task.digests}


def describe_fact(triplet: RecordValue) -> str:
    """Returns "(head, relation, tail)", short enough for a person to check at a glance."""
    head, tail = (describe_item(e.texts, e.id if e.images else None) for e in triplet.entities)
    return f"({head}, {triplet.relations[0]}, {tail})"


def cut_texts_note(cut: int, alike: int) -> str | None:
    """Returns a sentence on the counts of `Packer.count_cut`, or None if no text is cut."""
    if not cut:
        return None
    return (
        f"The model cuts {cut:,} texts short, and can then no longer tell {alike:,} of them apart."
    )
