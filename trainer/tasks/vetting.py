"""Reads a task, and sets aside the examples that cannot be used, never in silence."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from schemas.errors import require
from schemas.files import File
from schemas.picture_ids import PictureId, content_id
from schemas.pictures import BadPicture, open_picture
from trainer.hardware import World
from trainer.model.queries import Picture, Query, tokenize
from trainer.options import TaskData, TaskName
from trainer.tasks.sources import Sources
from trainer.tasks.task import Skip, Task

SKIPS_SHOWN = 20
FEW_SKIPS = 3  # never stop a run, however small the task


def read_task(
    name: TaskName, options: TaskData, training: bool, world: World
) -> tuple[Task, dict[File, list[PictureId]]]:
    """The task, and the ids of each of its pictures."""
    task: Task = import_module(f"trainer.tasks.{name}").TASK(Sources(options), training)
    files = list(dict.fromkeys(example.file for example in task.examples if example.file))
    own = files[world.rank :: world.size]
    with ThreadPoolExecutor() as pool:
        checked = dict(world.pool(list(zip(own, pool.map(check_picture, own), strict=True))))
    faults = {file: found for file, found in checked.items() if isinstance(found, str)}
    task.skipped += [
        Skip(example.place, f"{faults[example.file]}: {example.file.name}")
        for example in task.examples
        if example.file and example.file in faults
    ]
    task.examples = [example for example in task.examples if example.file not in faults]
    _report_skips(task, options.max_skipped, world)
    sound = {file: found for file, found in checked.items() if not isinstance(found, str)}
    return task, {file: [found, *task.ids(file)] for file, found in sound.items()}


def check_picture(file: File) -> PictureId | str:
    """What is wrong with the picture; or its id."""
    try:
        open_picture(data := file.read_picture())
    except BadPicture as fault:
        return str(fault)
    return content_id(data)


def _report_skips(task: Task, max_share: float, world: World) -> None:
    skipped, total = len(task.skipped), len(task.skipped) + len(task.examples)
    require(total, f"{task.sources.options.data} holds nothing of the split '{task.split}'.")
    for place, reason in task.skipped[:SKIPS_SHOWN]:
        world.say(f"Skipped {place}: {reason}")
    if skipped:
        more = f" The first {SKIPS_SHOWN} are above." * (skipped > SKIPS_SHOWN)
        world.say(f"Skipped {skipped:,} of {total:,} items.{more}")
    require(task.examples, f"none of the {total:,} items can be used. Check --data and --images.")
    require(
        skipped <= max(FEW_SKIPS, max_share * total),
        f"{skipped:,} of {total:,} items have a bad row or picture. Check --data and --images, "
        "or raise --max-skipped to go on without them.",
    )


def count_truncated(queries: list[Query], context_length: int) -> int:
    parts = {part for query in queries for part in query.parts if not isinstance(part, Picture)}
    return sum(isinstance(text, str) and len(tokenize(text)) > context_length for text in parts)
