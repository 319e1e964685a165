"""Sets up a fine-tuning run from its flags: the task, the model and the objective."""

import re

from schemas.errors import require
from schemas.image_ids import ImageId
from schemas.io import storage
from schemas.io.files import File
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData, example_hashes
from trainer.config.training import FinetuneConfig
from trainer.engine.loop import train
from trainer.engine.messages import truncation_note
from trainer.engine.objective import TrainSpec
from trainer.engine.ranks import join_world
from trainer.engine.run import Run
from trainer.finetuning.batches import FinetuneBatches
from trainer.finetuning.objective import FineTuning
from trainer.tasks.base import MatchingTask, task_class


def finetune(config: FinetuneConfig) -> None:
    """Starts or resumes the run in `config.output`, and trains it to its last step."""
    require(not config.name.startswith("sugarcrepe"), f"{config.name} is for evaluation only.")
    with join_world() as world:
        task: MatchingTask = task_class(config.name)(config.data, training=True, world=world)
        with Run(config, world, _resume_settings(config, task)) as run:
            if run.finished:
                return
            loaded = run.load_model(config.checkpoint)

            # Checkpoints list what the model has seen, so that evaluation can detect leaks.
            loaded.tasks = list(dict.fromkeys([*loaded.tasks, task.name]))
            loaded.seen |= SeenData.of(
                [image_id for file in task.digests for image_id in task.ids(file)],
                example_hashes(example.texts for example in task.examples if not example.file),
            )

            matching = task.training_matching()
            batches = FinetuneBatches(
                matching,
                loaded.model.packer,
                config.recipe.batch_size,
                config.labels_per_step,
                config.recipe.seed,
            )
            world.say(f"Fine-tuning {loaded.name} on {task.name}, {task.split}: {task.size()}.")
            if unanswerable := len(matching.queries) - len(batches.answerable):
                world.say(f"Left out {unanswerable:,} with no right answer among the candidates.")
            cut, alike = loaded.model.packer.count_truncated(task.parts([matching]))
            if note := truncation_note(cut, alike):
                world.say(note)
            spec = TrainSpec(FineTuning(loaded.model, matching.kind), batches, batches.progress)
            train(run, loaded, spec)


def _resume_settings(config: FinetuneConfig, task: MatchingTask) -> dict[str, object]:
    """Returns what a resumed run must repeat besides its recipe, by flag name."""
    examples = (
        (example.texts, example.label, _checksum_ids(example.file, task) if example.file else None)
        for example in task.examples
    )
    settings: dict[str, object] = {
        "data": f"{config.name} with checksum {stable_hash(*examples):016x}",
        "checkpoint": config.checkpoint,
        **config.clip.identity(config.checkpoint),
    }
    if config.name == "classification":
        names_file = config.data.class_names
        settings |= {
            "templates": config.data.templates,
            "class_names": names_file,
            "class_names_content": storage.sha256(names_file) if names_file else names_file,
            "labels_per_step": config.labels_per_step,
        }
    elif config.name == "vqa":
        settings |= {"answers": config.data.answers, "labels_per_step": config.labels_per_step}
    return settings


def _checksum_ids(file: File, task: MatchingTask) -> list[ImageId]:
    """Returns what stands for an image in the data's checksum: its digest, and any id in its name.

    Checkpoints store that checksum, so if this changed, their runs could not resume.
    """
    name = file.basename.lower()
    if coco := re.fullmatch(r"(?:coco_\w+_)?(0\d{11})\.(?:jpe?g|png)", name):
        return [task.digests[file], ("coco", int(coco[1]))]
    flickr = re.fullmatch(r"(\d{1,18})\.jpe?g", name)
    if flickr and int(flickr[1]) > 10**4:
        return [task.digests[file], ("flickr", int(flickr[1]))]
    return [task.digests[file]]
