"""Which parameters train, with which optimizer, and at which learning rate."""

import math
from collections import defaultdict

import torch

from trainer.config.training import Recipe
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import tower_of


def freeze_towers(model: KnowledgeClip, recipe: Recipe) -> None:
    """Turns off the gradients of what --freeze, --image-blocks and --text-blocks leave alone."""
    clip = model.towers.clip
    image_end = [clip.visual.proj, *clip.visual.ln_post.parameters()]
    text_end = [clip.text_projection, *clip.ln_final.parameters()]
    for tower, blocks, count, end in (
        ("image", clip.visual.transformer.resblocks, recipe.image_blocks, image_end),
        ("text", clip.transformer.resblocks, recipe.text_blocks, text_end),
    ):
        if count or recipe.freeze in (tower, "both"):
            trained = {*blocks[-count:].parameters(), *end} if count else set()
            for name, weight in clip.named_parameters():
                if tower_of(name) == tower and weight not in trained:
                    weight.requires_grad_(False)


def build_optimizer(model: KnowledgeClip, recipe: Recipe) -> torch.optim.AdamW:
    """Returns AdamW over the trainable parameters. Each group has its "peak_lr" for the schedule.

    The towers and the new layers have a learning rate each, and only matrices have weight decay.
    """
    tower_lr, new_lr = _default_learning_rates(model)
    tower_lr = tower_lr if recipe.tower_lr is None else recipe.tower_lr
    new_lr = new_lr if recipe.new_lr is None else recipe.new_lr
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            peak_lr = tower_lr if name.startswith("towers.") else new_lr
            weight_decay = recipe.weight_decay if weight.ndim > 1 else 0.0
            groups[peak_lr, weight_decay].append((name, weight))
    return torch.optim.AdamW(
        [
            {"params": weights, "peak_lr": peak_lr, "weight_decay": weight_decay}
            for (peak_lr, weight_decay), weights in groups.items()
        ],
        betas=(0.9, 0.98),  # as in CLIP
        eps=1e-6,
        fused=True,  # TrainStep relies on it to clip gradients and skip steps
    )


def _default_learning_rates(model: KnowledgeClip) -> tuple[float, float]:
    """Returns the peak learning rates of the towers and of the new layers."""
    if model.config.backbone == "tiny":
        return 1e-3, 1e-3
    # Only the small fusion bounds how far an embedding can move. Without that bound, its higher
    # rate would destroy what CLIP knows.
    return 1e-5, (2e-3 if model.config.single_entity_radius else 1e-4)


def learning_rate_factor(step: int, recipe: Recipe) -> float:
    """Returns the share of the peak learning rate at a step, which counts from 0.

    A linear warm-up is followed by a cosine that would reach zero one step after the last.
    """
    warmup = min(recipe.steps // 10, 2000) if recipe.warmup_steps is None else recipe.warmup_steps
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (recipe.steps - warmup))) / 2
