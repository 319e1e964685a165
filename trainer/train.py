"""Pre-train Knowledge-CLIP on the shards of pipeline.build. The same command again resumes.

Example:

    torchrun trainer/train.py --shards out/shards --output out/run --steps 60 --batch-size 32
"""

from dataclasses import dataclass, field
from typing import Annotated

import tyro

from schemas.cli import heavy_imports, parse
from schemas.errors import reported, require
from trainer.options import Backbone, Execution, LossWeights, Recipe


@dataclass(frozen=True)
class Command:
    shards: str
    """The output of pipeline.build."""
    output: str
    """Where checkpoints and logs go."""
    init: Annotated[str | None, tyro.conf.arg(aliases=["--checkpoint"])] = None
    """Start from this checkpoint instead of CLIP. Its relation classes are matched by phrase."""
    evaluate_every: int = 1000
    """Steps between scores on the held-out dev triplets. The first and last are always scored."""
    reverse: bool = False
    """Ask half of the graph's triplets from tail to head, so that heads can be ranked too."""
    start: Backbone = field(default_factory=Backbone)
    recipe: Recipe = field(default_factory=Recipe)
    weights: LossWeights = field(default_factory=LossWeights)
    execution: Execution = field(default_factory=Execution)

    def __post_init__(self) -> None:
        size = self.recipe.batch_size
        require(size % 4 == 0, f"--batch-size {size} is not a multiple of 4: a quarter is pairs.")
        require(self.evaluate_every >= 1, "--evaluate-every must be at least 1.")


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        with heavy_imports():
            from trainer.pretraining.setup import pretrain

        pretrain(**vars(command))


if __name__ == "__main__":
    main()
