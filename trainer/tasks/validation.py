"""Reads a task, and sets aside the examples that cannot be used, never in silence."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from schemas.errors import require
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, open_image
from trainer.config.tasks import TaskData, TaskName
from trainer.engine.ranks import World
from trainer.tasks.files import Skip, TaskFiles
from trainer.tasks.task import Task

SKIPS_SHOWN = 20
FEW_SKIPS = 3  # never stop a run, however small the task


def read_task(
    name: TaskName, options: TaskData, training: bool, world: World
) -> tuple[Task, dict[File, list[ImageId]]]:
    """The task, and the ids of each of its images."""
    task: Task = import_module(f"trainer.tasks.{name}").TASK(TaskFiles(options), training)
    files = list(dict.fromkeys(example.file for example in task.examples if example.file))
    own = files[world.rank :: world.size]
    with ThreadPoolExecutor() as pool:
        checked = dict(
            world.all_gather_object(list(zip(own, pool.map(check_image, own), strict=True)))
        )
    faults = {file: found for file, found in checked.items() if isinstance(found, str)}
    task.skipped += [
        Skip(example.place, f"{faults[example.file]}: {example.file.name}")
        for example in task.examples
        if example.file and example.file in faults
    ]
    task.examples = [example for example in task.examples if example.file not in faults]
    task.digests = {file: found for file, found in checked.items() if not isinstance(found, str)}
    for line in task.sources.account():
        world.say(line)
    _report_skips(task, training, world)
    world.say(f"{task.name}, {task.split}: {task.size()}, such as:")
    for example in task.examples[:3]:
        world.say(f"  {task.describe_item(example)}")
    return task, {file: task.ids(file) for file in task.digests}


def check_image(file: File) -> ImageId | str:
    """What is wrong with the image; or its id."""
    try:
        open_image(data := file.read_image())
    except BadImage as fault:
        return str(fault)
    return content_id(data)


def _report_skips(task: Task, in_full: bool, world: World) -> None:
    """Evaluation shortens the list, since --json has all of it."""
    max_share, passed_over = task.sources.options.max_skipped, task.sources.passed_over
    skipped, total = len(task.skipped), len(task.skipped) + len(task.examples)
    require(total, f"{task.sources.options.data} holds nothing of the split '{task.split}'.")
    task.skipped += passed_over
    shown = task.skipped if in_full else task.skipped[:SKIPS_SHOWN]
    for place, reason in shown:
        world.say(f"Skipped {place}: {reason}")
    if task.skipped:
        others = f", and {len(passed_over):,} other files" * bool(passed_over)
        more = f" The first {SKIPS_SHOWN} are above." * (len(shown) < len(task.skipped))
        world.say(f"Skipped {skipped:,} of {total:,} items{others}.{more}")
    require(task.examples, f"none of the {total:,} items can be used. Check --data and --images.")
    require(
        skipped <= max(FEW_SKIPS, max_share * total),
        f"{skipped:,} of {total:,} items have a bad row or image. Check --data and --images, "
        "or raise --max-skipped to go on without them.",
    )


def cut_texts_note(cut: int, alike: int) -> str | None:
    if not cut:
        return None
    return (
        f"The model cuts {cut:,} texts short, and can then no longer tell {alike:,} of them apart."
    )
