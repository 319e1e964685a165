"""Score a checkpoint on a task, beside a baseline, on items that neither was trained on.

Examples:

    python -m trainer.evaluate retrieval --checkpoint out/run --data flickr30k
    python -m trainer.evaluate links --checkpoint out/run --data out/shards --split dev
"""

from dataclasses import dataclass, field
from typing import Literal

import tyro

from schemas.cli import heavy_imports, parse
from schemas.errors import reported, require
from trainer.options import Backbone, Links, Precision, TaskData, TaskName


@dataclass(frozen=True)
class Command:
    name: tyro.conf.Positional[Literal[TaskName, "links"]]
    """The task."""
    data: TaskData
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP."""
    baseline: str | None = None
    """Another to compare with. Without it, the CLIP that the checkpoint started from."""
    include_seen: bool = False
    """Score the whole split, also what a model was trained on. The result says so."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and bf16 on a GPU."""
    json: bool = False
    """Print one JSON object instead of the table."""
    report: str | None = None
    """Write a page of examples to this HTML file."""
    results: str | None = None
    """vqa: write the checkpoint's answers to this file, as the test server takes them."""
    links: Links = field(default_factory=Links)
    start: Backbone = field(default_factory=Backbone)

    def __post_init__(self) -> None:
        require(self.name == "vqa" or not self.results, "--results is for vqa alone.")
        require(self.name != "links" or not self.report, "links has no --report.")
        require(
            self.name == "links" or self.links == Links(),
            "--sources, --heads and --by-picture are for links alone.",
        )
        self.data.check_use_with(self.name)


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        if command.name == "links":
            with heavy_imports():
                from trainer.evaluation.links import evaluate_links

            models = command.checkpoint, command.baseline, command.start
            flags = command.include_seen, command.precision, command.json
            evaluate_links(command.data, command.links, *models, *flags)
        else:
            with heavy_imports():
                from trainer.evaluation.setup import evaluate

            evaluate(**{name: value for name, value in vars(command).items() if name != "links"})


if __name__ == "__main__":
    main()
