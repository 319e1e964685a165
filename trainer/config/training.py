"""The flags that pre-training and fine-tuning share. No torch here, so that --help is quick."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import tyro

from schemas.errors import require
from schemas.runtime.cli import refuse_ignored, require_at_least
from trainer.config.model import BackboneConfig, Precision
from trainer.config.tasks import TaskData, TaskName


@dataclass(frozen=True)
class Recipe:
    """What decides the result. A run resumes only with the same recipe."""

    steps: int = 1000
    """Optimizer steps."""
    batch_size: int = 32
    """Samples in a step, over all ranks."""
    seed: int = 0
    """Decides the new layers' start, the order of the data and every draw."""
    tower_lr: float | None = None
    """Peak learning rate of CLIP's towers. By default 1e-5, or 1e-3 with --backbone tiny."""
    new_lr: float | None = None
    """Peak learning rate of the other layers. By default 1e-4; 2e-3 with --fusion small;
    1e-3 with --backbone tiny."""
    warmup_steps: int | None = None
    """Before the cosine decay. By default a tenth of the steps, and 2,000 at most."""
    weight_decay: float = 0.05
    """AdamW's, on matrices only."""
    max_grad_norm: float = 5.0
    """Gradients are clipped to this norm."""
    drop_path: float = 0.1
    """How often a fusion layer's branch skips a sequence."""
    freeze: Literal["none", "image", "text", "both"] = "none"
    """Towers that do not train. With both, a CPU encodes each entity only once."""
    fusion: Literal["full", "small"] | None = None
    """By default full, or the starting checkpoint's. small is one narrow layer, which can
    move the embedding of a lone image or text only a little."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "steps", "batch_size")
        require_at_least(self, 0, "tower_lr", "new_lr", "warmup_steps", "weight_decay")
        require(self.max_grad_norm > 0, "--max-grad-norm must be above 0.")
        require(0 <= self.drop_path < 1, "--drop-path must be at least 0 and less than 1.")
        require(
            self.tower_lr is None or self.freeze != "both",
            "--tower-lr would be ignored: --freeze both trains no tower.",
        )


@dataclass(frozen=True)
class RuntimeConfig:
    """How the work is done. These may change when a run resumes."""

    precision: Precision = "auto"
    """auto is bf16 where the processor multiplies it natively, else fp32. Weights stay fp32."""
    micro_batch_size: int | None = None
    """Samples that a rank holds at once. The gradients stay those of the whole batch."""
    recompute_activations: bool = False
    """Activation checkpointing: less memory for about a third more time."""
    compile: bool = False
    """Run the Transformer blocks through torch.compile. The first steps take minutes."""
    tensorboard: bool = False
    """Also log to TensorBoard, in the output's tensorboard/."""
    workers: int | None = None
    """Loader processes for each rank. By default up to 8 on a GPU, and none on a CPU."""
    save_every: int = 1000
    """Steps between checkpoints. The last step is always saved."""
    save_minutes: float = 30
    """Also save after this long."""
    keep: int = 2
    """How many checkpoints to keep."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "micro_batch_size", "save_every", "keep")
        require_at_least(self, 0, "workers", "save_minutes")


@dataclass(frozen=True)
class LossWeights:
    """A weight of 0 turns a loss off."""

    e2e_weight: float = 1.0
    """Y(h,r,-) against Y(-,-,t)."""
    e2r_weight: float = 1.0
    """The relation, from R(h,-,t)."""
    g2e_weight: float = 1.0
    """A node against the messages from its subgraph."""
    kd_weight: float = 1.0
    """Distillation from the starting CLIP. It is off without pretrained weights."""

    def __post_init__(self) -> None:
        require_at_least(self, 0, *vars(self))
        require(any(vars(self).values()), "At least one loss needs a weight above 0.")


@dataclass(frozen=True)
class PretrainConfig:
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
    clip: BackboneConfig = field(default_factory=BackboneConfig)
    recipe: Recipe = field(default_factory=Recipe)
    weights: LossWeights = field(default_factory=LossWeights)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)

    def __post_init__(self) -> None:
        size = self.recipe.batch_size
        require(size % 4 == 0, f"--batch-size {size} is not a multiple of 4: a quarter is pairs.")
        require(self.evaluate_every >= 1, "--evaluate-every must be at least 1.")


@dataclass(frozen=True)
class FinetuneConfig:
    name: tyro.conf.Positional[TaskName]
    """The task."""
    data: TaskData
    output: str
    """Where checkpoints and logs go."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export to start from. Without it, plain CLIP."""
    labels_per_step: int = 256
    """Of many classes or answers, a step contrasts the batch's own and others up to this many."""
    clip: BackboneConfig = field(default_factory=BackboneConfig)
    recipe: Recipe = field(default_factory=Recipe)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)

    def __post_init__(self) -> None:
        require(self.labels_per_step >= 2, "--labels-per-step must be at least 2.")
        self.data.check_use_with(self.name)
        refuse_ignored(self, {"labels_per_step": ["vqa", "classification"]}, [self.name])
