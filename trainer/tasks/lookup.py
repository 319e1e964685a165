"""Looks a task up by its name, and reads it."""

from importlib import import_module
from typing import Any

from schemas.image_ids import ImageId
from schemas.io.files import File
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
