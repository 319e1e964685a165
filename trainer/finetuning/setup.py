"""Joins a task, a model and the objective into a run."""

import re
from contextlib import ExitStack

from schemas import storage
from schemas.errors import require
from schemas.files import File
from schemas.hashing import stable_hash
from schemas.picture_ids import PictureId
from schemas.seen import Seen, example_hashes
from trainer.finetuning.batches import Batches
from trainer.finetuning.objective import FineTuning
from trainer.hardware import join_world
from trainer.loop import Course, train
from trainer.options import Backbone, Execution, Recipe, TaskData, TaskName
from trainer.run import Run
from trainer.tasks.task import Task
from trainer.tasks.vetting import cut_texts_note, read_task


def _checksum_ids(file: File, task: Task) -> list[PictureId]:
    """What stands for an image in a run's checksum of its data.

    Checkpoints store that checksum, so this must not change, or their runs could not resume.
    """
    name = file.basename.lower()
    if coco := re.fullmatch(r"(?:coco_\w+_)?(0\d{11})\.(?:jpe?g|png)", name):
        return [task.digests[file], ("coco", int(coco[1]))]
    number = re.fullmatch(r"(\d{1,18})\.jpe?g", name)
    flickr = [("flickr", int(number[1]))] if number and int(number[1]) > 10**4 else []
    return [task.digests[file], *flickr]


def finetune(
    name: TaskName,
    output: str,
    checkpoint: str | None,
    labels_per_step: int,
    data: TaskData,
    start: Backbone,
    recipe: Recipe,
    execution: Execution,
) -> None:
    require(name != "sugarcrepe", "sugarcrepe is for evaluation only.")
    with join_world() as world, ExitStack() as stack:
        task, ids = read_task(name, data, True, world)
        content = (
            (e.texts, e.label, e.file and _checksum_ids(e.file, task)) for e in task.examples
        )
        identity: dict[str, object] = {
            "data": f"{name} with checksum {stable_hash(*content):016x}",
            "checkpoint": checkpoint,
            **start.identity(checkpoint),
        }
        if name == "classification":
            names_content = data.class_names and storage.sha256(data.class_names)
            identity |= {"templates": data.templates, "class_names": data.class_names}
            identity |= {"class_names_content": names_content, "labels_per_step": labels_per_step}
        elif name == "vqa":
            identity |= {"answers": data.answers, "labels_per_step": labels_per_step}
        run = stack.enter_context(Run(output, recipe, execution, world, **identity))
        if run.finished:
            return
        trained = run.start(checkpoint, start)
        trained.tasks = list(dict.fromkeys([*trained.tasks, task.name]))
        texts = example_hashes(example.texts for example in task.examples if not example.file)
        trained.seen |= Seen.of([id for found in ids.values() for id in found], texts)

        matching, model = task.training_matching(), trained.model
        batches = Batches(matching, model.packer, recipe.batch_size, labels_per_step, recipe.seed)
        world.say(f"Fine-tuning {trained.name} on {task.name}, {task.split}: {task.size()}.")
        if unanswerable := len(matching.queries) - len(batches.usable):
            world.say(f"Left out {unanswerable:,} with no right answer among the candidates.")
        if note := cut_texts_note(*model.packer.count_cut(task.parts([matching]))):
            world.say(note)
        train(run, trained, Course(FineTuning(model, matching.kind), batches, batches.progress))
