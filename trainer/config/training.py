"""The flags of pre-training and fine-tuning. It imports no torch, so that --help is quick."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from schemas.errors import require
from schemas.runtime.cli import refuse_ignored, require_at_least
from trainer.config.model import BackboneConfig, Precision, check_blend
from trainer.config.tasks import TaskData, TaskName

DEFAULT_CACHE = Path("~/.cache/knowledge-clip/images")


@dataclass(frozen=True)
class Recipe:
    """The settings that decide the result. A run resumes only if they are the same."""

    steps: int = 1000
    """Optimizer steps."""
    batch_size: int = 32
    """Samples in a step, over all ranks."""
    seed: int = 0
    """Seeds the new layers' weights, the order of the data and every random draw."""
    tower_lr: float | None = None
    """Peak learning rate of CLIP's towers. By default 1e-5, or 1e-3 with --backbone tiny."""
    new_lr: float | None = None
    """Peak learning rate of the other layers.
    By default 1e-4, or 2e-3 with --fusion small, or 1e-3 with --backbone tiny."""
    warmup_steps: int | None = None
    """Linear warm-up before the cosine decay. By default a tenth of the steps, 2,000 at most."""
    weight_decay: float = 0.05
    """AdamW's weight decay, which applies to matrices only."""
    max_grad_norm: float = 5.0
    """Gradients are clipped to this norm."""
    drop_path: float = 0.1
    """Stochastic depth: the probability that a sequence skips a branch of a fusion layer."""
    freeze: Literal["none", "image", "text", "both"] = "none"
    """Towers that do not train. With both, a CPU encodes each entity only once."""
    image_blocks: int | None = None
    """Train only this many of the image tower's top blocks, and what follows them."""
    text_blocks: int | None = None
    """Likewise for the text tower."""
    blend: float | None = None
    """Whenever the result is loaded for use, its towers are this share of the trained weights, and
    for the rest the CLIP that it started from. By default 1."""
    fusion: Literal["full", "small"] | None = None
    """The size of the fusion Transformer. By default full, or the starting checkpoint's.
    small is one narrow layer, which can move a single image's or text's embedding only a little."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "steps", "batch_size", "image_blocks", "text_blocks")
        require_at_least(self, 0, "tower_lr", "new_lr", "warmup_steps", "weight_decay")
        require(self.max_grad_norm > 0, "--max-grad-norm must be above 0.")
        require(0 <= self.drop_path < 1, "--drop-path must be at least 0 and less than 1.")
        require(
            self.tower_lr is None or self.freeze != "both",
            "--tower-lr would be ignored: --freeze both trains no tower.",
        )
        for tower, blocks in (("image", self.image_blocks), ("text", self.text_blocks)):
            require(
                blocks is None or self.freeze not in (tower, "both"),
                f"--{tower}-blocks would be ignored: --freeze {self.freeze} fixes that tower.",
            )
        check_blend(self.blend)


@dataclass(frozen=True)
class RuntimeConfig:
    """The settings for speed, memory, logs and saving. They may change when a run resumes."""

    precision: Precision = "auto"
    """auto is bf16 if the processor supports it natively, else fp32. Weights stay fp32."""
    micro_batch_size: int | None = None
    """Samples that a rank runs at once. By default as many as fit the device's memory.
    The gradients stay those of the whole batch (GradCache)."""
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
    """Also save when this many minutes have passed since the last checkpoint."""
    keep: int = 2
    """How many checkpoints to keep."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "micro_batch_size", "save_every", "keep")
        require_at_least(self, 0, "workers", "save_minutes")


class _LossFlags:
    """The flags of a group of losses. None may be negative, and NAME_weight weighs a loss."""

    def __post_init__(self) -> None:
        require_at_least(self, 0, *vars(self))

    @property
    def weights(self) -> dict[str, float]:
        """Each loss's weight, by the name that the logs give the loss."""
        flags = (name for name in vars(self) if name.endswith("_weight"))
        return {name.removesuffix("_weight"): getattr(self, name) for name in flags}


@dataclass(frozen=True)
class LossWeights(_LossFlags):
    """The weight of each pre-training loss. A weight of 0 turns a loss off."""

    e2e_weight: float = 1.0
    """Entity to entity (E2E): match a head and a relation with their tail."""
    e2r_weight: float = 1.0
    """Entity to relation (E2R): classify the relation between a head and a tail."""
    g2e_weight: float = 1.0
    """Graph to entity (G2E): match the messages from a node's subgraph with the node."""
    kd_weight: float = 1.0
    """Knowledge distillation (KD): stay near the starting CLIP, or tiny's fixed random weights.
    Any other backbone has no teacher with --pretrained none, and then KD is off."""


@dataclass(frozen=True)
class CaptionLosses(_LossFlags):
    """The losses on whole captions, which need --freeze image. All are off by default."""

    caption_weight: float = 0.0
    """Contrast each caption with the training images, and each image with the batch's captions."""
    hubness_weight: float = 0.0
    """Every caption must be about equally near to the training images as a whole."""
    hard_negative_weight: float = 0.0
    """An image must prefer its caption, and that caption's hard positive, to a hard negative."""
    rewording_weight: float = 0.0
    """A caption must be nearer to its hard positive than to a hard negative.
    With 0, no hard positives are used at all."""
    negation_weight: float = 0.0
    """An image must prefer the denial of what it lacks to the denial of what it shows."""
    anchor_weight: float = 0.0
    """Prompts about nouns of every kind must stay where the starting CLIP has them."""
    image_centring: float = 0.25
    """The share of the mean image that is taken from an image before it judges two texts."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The flags that pre-training and fine-tuning share."""

    output: str
    """Where checkpoints and logs go."""
    clip: BackboneConfig = field(default_factory=BackboneConfig)
    recipe: Recipe = field(default_factory=Recipe)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)


@dataclass(frozen=True)
class PretrainConfig(RunConfig):
    """The flags of trainer.train."""

    shards: str
    """The output of pipeline.build."""
    init: Annotated[str | None, tyro.conf.arg(aliases=["--checkpoint"])] = None
    """Start from this checkpoint instead of CLIP. Its relation classes are matched by phrase."""
    evaluate_every: int = 1000
    """Steps between evaluations on the dev triplets. There is always one at the start and end."""
    reverse: bool = False
    """Train on half of the graph's triplets from tail to head, so that heads can be ranked too."""
    preset: Literal["compositional"] | None = None
    """Sets the flags of a whole recipe, which any other flag overrides."""
    cache: Path = DEFAULT_CACHE
    """Where the losses on captions keep the images' embeddings for later runs."""
    weights: LossWeights = field(default_factory=LossWeights)
    captions: CaptionLosses = field(default_factory=CaptionLosses)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "evaluate_every")
        require(self.on_graphs or self.on_captions, "At least one loss needs a weight above 0.")
        size = self.recipe.batch_size
        require(
            size % 4 == 0 or not self.on_graphs,
            f"--batch-size {size} is not a multiple of 4: a quarter is pairs.",
        )
        require(self.on_graphs or not self.reverse, "--reverse needs a loss on the graph.")
        if self.on_captions:
            require(self.recipe.freeze == "image", "The losses on captions need --freeze image.")
        else:
            require(
                self.captions == CaptionLosses() and self.cache == DEFAULT_CACHE,
                "--image-centring and --cache would be ignored: no loss on captions is on.",
            )

    @property
    def on_graphs(self) -> bool:
        """Whether any of the paper's four losses is on."""
        return any(vars(self.weights).values())

    @property
    def on_captions(self) -> bool:
        return any(self.captions.weights.values())


@dataclass(frozen=True)
class FinetuneConfig(RunConfig):
    """The flags of trainer.finetune."""

    name: tyro.conf.Positional[TaskName]
    """The task."""
    data: TaskData
    checkpoint: str | None = None
    """A run, a checkpoint or an export to start from. Without it, plain CLIP."""
    labels_per_step: int = 256
    """A step contrasts the batch's own classes or answers, and random others up to this many."""

    def __post_init__(self) -> None:
        require_at_least(self, 2, "labels_per_step")
        self.data.check_use_with(self.name)
        refuse_ignored(self, {"labels_per_step": ["vqa", "classification"]}, [self.name])
