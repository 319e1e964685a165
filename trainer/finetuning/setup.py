"""Joins a task, a model and the objective into a run."""

import re
from contextlib import ExitStack

from schemas.errors import require
from schemas.image_ids import ImageId
from schemas.io import storage
from schemas.io.files import File
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData, example_hashes
from trainer.config.training import FinetuneConfig
from trainer.engine.loop import TrainSpec, train
from trainer.engine.ranks import join_world
from trainer.engine.run import Run
from trainer.finetuning.batches import FinetuneBatches
from trainer.finetuning.objective import FineTuning
from trainer.tasks.task import Task
from trainer.tasks.validation import cut_texts_note, read_task


def _checksum_ids(file: File, task: Task) -> list[ImageId]:
    """What stands for an image in a run's checksum of its data.

    Checkpoints store that checksum, so this must not change, or their runs could not resume.
    """
    name = file.basename.lower()
    if coco := re.fullmatch(r"(?:coco_\w+_)?(0\d{11})\.(?:jpe?g|png)", name):
        return [task.digests[file], ("coco", int(coco[1]))]
    number = re.fullmatch(r"(\d{1,18})\.jpe?g", name)
    flickr = [("flickr", int(number[1]))] if number and int(number[1]) > 10**4 else []
    return [task.digests[file], *flickr]


def finetune(config: FinetuneConfig) -> None:
    require(config.name != "sugarcrepe", "sugarcrepe is for evaluation only.")
    with join_world() as world, ExitStack() as stack:
        task, ids = read_task(config.name, config.data, True, world)
        content = (
            (e.texts, e.label, e.file and _checksum_ids(e.file, task)) for e in task.examples
        )
        identity: dict[str, object] = {
            "data": f"{config.name} with checksum {stable_hash(*content):016x}",
            "checkpoint": config.checkpoint,
            **config.clip.identity(config.checkpoint),
        }
        if config.name == "classification":
            names_content = config.data.class_names and storage.sha256(config.data.class_names)
            identity |= {"templates": config.data.templates, "class_names": config.data.class_names}
            identity |= {
                "class_names_content": names_content,
                "labels_per_step": config.labels_per_step,
            }
        elif config.name == "vqa":
            identity |= {"answers": config.data.answers, "labels_per_step": config.labels_per_step}
        run = stack.enter_context(
            Run(config.output, config.recipe, config.runtime, world, **identity)
        )
        if run.finished:
            return
        trained = run.start(config.checkpoint, config.clip)
        trained.tasks = list(dict.fromkeys([*trained.tasks, task.name]))
        texts = example_hashes(example.texts for example in task.examples if not example.file)
        trained.seen |= SeenData.of([id for found in ids.values() for id in found], texts)

        matching, model = task.training_matching(), trained.model
        batches = FinetuneBatches(
            matching,
            model.packer,
            config.recipe.batch_size,
            config.labels_per_step,
            config.recipe.seed,
        )
        world.say(f"Fine-tuning {trained.name} on {task.name}, {task.split}: {task.size()}.")
        if unanswerable := len(matching.queries) - len(batches.usable):
            world.say(f"Left out {unanswerable:,} with no right answer among the candidates.")
        if note := cut_texts_note(*model.packer.count_cut(task.parts([matching]))):
            world.say(note)
        train(run, trained, TrainSpec(FineTuning(model, matching.kind), batches, batches.progress))
