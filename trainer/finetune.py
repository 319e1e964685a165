"""Fine-tune a checkpoint, or plain CLIP, on a task. The same command again resumes.

Example:

    torchrun trainer/finetune.py glue --checkpoint out/run --data glue/SST-2 --output out/sst2
"""

from dataclasses import dataclass, field

import tyro

from schemas.cli import heavy_imports, parse, refuse_ignored
from schemas.errors import reported, require
from trainer.options import Backbone, Execution, Recipe, TaskData, TaskName


@dataclass(frozen=True)
class Command:
    name: tyro.conf.Positional[TaskName]
    """The task."""
    data: TaskData
    output: str
    """Where checkpoints and logs go."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export to start from. Without it, plain CLIP."""
    labels_per_step: int = 256
    """Of many classes or answers, a step contrasts the batch's own and others up to this many."""
    start: Backbone = field(default_factory=Backbone)
    recipe: Recipe = field(default_factory=Recipe)
    execution: Execution = field(default_factory=Execution)

    def __post_init__(self) -> None:
        require(self.labels_per_step >= 2, "--labels-per-step must be at least 2.")
        self.data.check_use_with(self.name)
        refuse_ignored(self, {"labels_per_step": ["vqa", "classification"]}, [self.name])


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        with heavy_imports():
            from trainer.finetuning.setup import finetune

        finetune(**vars(command))


if __name__ == "__main__":
    main()
