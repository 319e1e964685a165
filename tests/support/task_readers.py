"""Reads a task as the commands do."""

import torch

from trainer.config.tasks import TaskData
from trainer.engine.ranks import World
from trainer.tasks.base import task_class


def read(name, data, training=False, **options):
    """Returns the task. `options` are fields of `TaskData`."""
    return task_class(name)(TaskData(str(data), **options), training, World(torch.device("cpu")))


def summary(task):
    """Returns the texts, the label and the image's bytes of each example."""
    return [(e.texts, e.label, e.file and e.file.read()) for e in task.examples]
