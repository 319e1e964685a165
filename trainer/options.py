"""The flags that pre-training and fine-tuning share. No torch here, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from schemas.cli import SOURCES_FLAG, check_headings, refuse_ignored
from schemas.errors import require

Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class Backbone:
    """The CLIP to start from."""

    backbone: str | None = None
    """An open_clip ViT, paper (ViT-L/14) or tiny. By default ViT-B-32-quickgelu."""
    pretrained: str | None = None
    """An open_clip tag, a weights file, or none for random weights. By default openai."""

    @property
    def name(self) -> str:
        return self.backbone or "ViT-B-32-quickgelu"

    @property
    def weights(self) -> str | None:
        if self.pretrained is None:
            return None if self.backbone == "tiny" else "openai"
        return None if self.pretrained.lower() == "none" else self.pretrained

    def identity(self, checkpoint: str | None) -> dict[str, str | None]:
        """What a resumed run must repeat. One that starts from a checkpoint has that instead."""
        if checkpoint:
            self.check_use_with(checkpoint)
        return {} if checkpoint else {"backbone": self.name, "pretrained": self.weights}

    def check_use_with(self, checkpoint: str) -> None:
        require(
            self.pretrained is None,
            f"--pretrained would be ignored: the weights come from {checkpoint}.",
        )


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
    move the embedding of a lone picture or text only a little."""

    def __post_init__(self) -> None:
        _at_least(self, 1, "steps", "batch_size")
        _at_least(self, 0, "tower_lr", "new_lr", "warmup_steps", "weight_decay")
        require(self.max_grad_norm > 0, "--max-grad-norm must be above 0.")
        require(0 <= self.drop_path < 1, "--drop-path must be at least 0 and less than 1.")
        require(
            self.tower_lr is None or self.freeze != "both",
            "--tower-lr would be ignored: --freeze both trains no tower.",
        )


@dataclass(frozen=True)
class Execution:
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
        _at_least(self, 1, "micro_batch_size", "save_every", "keep")
        _at_least(self, 0, "workers", "save_minutes")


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
        _at_least(self, 0, *vars(self))
        require(any(vars(self).values()), "At least one loss needs a weight above 0.")


TaskName = Literal["retrieval", "vqa", "entailment", "classification", "glue", "sugarcrepe"]


@dataclass(frozen=True)
class Links:
    """For the task links."""

    sources: Annotated[tuple[str, ...], SOURCES_FLAG] = ()
    """The graphs to score. By default, all that the shards hold."""
    heads: bool = False
    """Rank the heads too, as published figures do. Train with --reverse for that."""
    by_picture: bool = False
    """An entity with both a text and a picture is ranked by its picture."""


@dataclass(frozen=True)
class TaskData:
    """Where a task's files are."""

    data: str
    """The task's official files, packed or unpacked; a table; class folders. links: shards."""
    images: str | None = None
    """The pictures, if they are not in --data."""
    split: str | None = None
    """By default train for fine-tuning, and the split that papers report for evaluation."""
    subset: str | None = None
    """glue: a task, such as SST-2. retrieval: coco or flickr30k. links: one source."""
    templates: tuple[str, ...] = ()
    """classification: prompts such as 'a photo of a {}.', or openai for CLIP's 80."""
    class_names: str | None = None
    """classification: a table with the columns folder and name."""
    answers: int = 3129
    """vqa: how many of the most frequent training answers are candidates."""
    max_skipped: float = 0.05
    """Stop if more than this share of the items has a bad row or picture."""
    columns: tuple[str, ...] = ()
    """Which column of a table is which, by heading: image=Photo text=Title. For --class-names,
    folder=... and name=..."""

    def __post_init__(self) -> None:
        _at_least(self, 1, "answers")
        require(0 <= self.max_skipped <= 1, "--max-skipped is a share, between 0 and 1.")
        roles = ("folder", "name") if self.class_names else ("image", "text", "split")
        check_headings(self.columns, roles)

    def check_use_with(self, task: str) -> None:
        with_images = ("retrieval", "vqa", "entailment", "classification", "sugarcrepe")
        uses = {
            "images": with_images,
            "columns": ["classification" if self.class_names else "retrieval"],
            "subset": ["glue", "retrieval", "links"],
            "templates": ["classification"],
            "class_names": ["classification"],
            "answers": ["vqa"],
            "max_skipped": [*with_images, "glue"],
        }
        refuse_ignored(self, uses, [task])


def _at_least(options: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        flag = name.replace("_", "-")
        require(value is None or value >= least, f"--{flag} must be at least {least}.")
