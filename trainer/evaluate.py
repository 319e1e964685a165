"""Score a checkpoint on a task, beside a baseline, on pictures that neither was trained on.

Example:

    python -m trainer.evaluate retrieval --checkpoint out/run --data flickr30k
"""

from dataclasses import dataclass, field

import tyro

from schemas.cli import parse
from schemas.errors import reported
from trainer.options import Backbone, Precision, TaskData, TaskName


@dataclass(frozen=True)
class Command:
    name: tyro.conf.Positional[TaskName]
    """The task."""
    data: TaskData
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP."""
    baseline: str | None = None
    """Another to compare with. Without it, the CLIP that the checkpoint started from."""
    include_seen: bool = False
    """Score the whole split, also pictures that a model was trained on. The result says so."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and bf16 on a GPU."""
    json: bool = False
    """Print one JSON object instead of the table."""
    report: str | None = None
    """Write a page of examples to this HTML file."""
    results: str | None = None
    """vqa: write the checkpoint's answers to this file, as the test server takes them."""
    start: Backbone = field(default_factory=Backbone)


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        from trainer.evaluation.setup import evaluate

        evaluate(**vars(command))


if __name__ == "__main__":
    main()
