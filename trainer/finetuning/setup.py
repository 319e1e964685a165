"""Joins a task, a model and the objective into a run."""

from schemas.errors import require
from schemas.hashing import stable_hash
from trainer.finetuning.batches import Batches
from trainer.finetuning.objective import FineTuning
from trainer.hardware import join_world
from trainer.loop import Course, train
from trainer.options import Backbone, Execution, Recipe, TaskData, TaskName
from trainer.run import Run
from trainer.tasks.vetting import count_truncated, read_task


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
    with join_world() as world:
        task, ids = read_task(name, data, True, world)
        content = ((e.texts, e.label, e.file and ids[e.file]) for e in task.examples)
        run = Run(
            output,
            recipe,
            execution,
            world,
            data=f"{name} with checksum {stable_hash(*content):016x}",
            templates=data.templates,
            class_names=data.class_names,
            answers=data.answers,
            labels_per_step=labels_per_step,
            checkpoint=checkpoint,
            **start.identity,
        )
        if run.finished:
            return
        trained = run.start(checkpoint, start)
        trained.tasks = list(dict.fromkeys([*trained.tasks, task.name]))
        trained.pictures.update(id for found in ids.values() for id in found)

        matching, model = task.matchings()[0], trained.model
        batches = Batches(matching, model.packer, recipe.batch_size, labels_per_step, recipe.seed)
        world.say(f"Fine-tuning {trained.name} on {task.name}, {task.split}: {task.size()}.")
        if unanswerable := len(matching.queries) - len(batches.usable):
            world.say(f"Left out {unanswerable:,} with no right answer among the candidates.")
        if truncated := count_truncated(matching.all_queries, model.config.context_length):
            world.say(f"{truncated:,} texts are cut to {model.config.context_length} tokens.")
        train(run, trained, Course(FineTuning(model, matching.kind), batches, batches.progress))
