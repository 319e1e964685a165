"""One optimizer step, with the gradients of the whole global batch however it is divided."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from schemas.runtime import allocator
from schemas.runtime.hashing import stable_hash
from trainer.config.training import Recipe, RuntimeConfig
from trainer.engine.device import autocast
from trainer.engine.objective import Features, Objective
from trainer.engine.ranks import World
from trainer.model.knowledge_clip import KnowledgeClip


class TrainStep:
    def __init__(
        self, objective: Objective, recipe: Recipe, runtime: RuntimeConfig, world: World
    ) -> None:
        self.objective, self.recipe, self.world = objective.to(world.device), recipe, world
        self._precision = runtime.precision
        if world.device.type == "cpu":
            allocator.reuse_everything()
        model = objective.model.train()
        model.fusion.drop_path = recipe.drop_path
        _freeze(model, recipe.freeze)
        if runtime.recompute_activations:
            model.recompute_activations()
        if runtime.compile:
            model.compile_blocks()
        self.optimizer = _optimizer(model, recipe)
        self._trained = [weight for weight in model.parameters() if weight.requires_grad]
        self._module: Any = objective
        if world.size > 1:  # a rank with no images leaves the image tower unused
            self._module = DistributedDataParallel(
                objective, find_unused_parameters=True, broadcast_buffers=False
            )

    def __call__(self, step: int, pieces: Sequence[Any]) -> dict[str, Tensor]:
        """Steps count from 0. Nothing here waits for the device."""
        figures = self.backward(step, pieces)
        norm = nn.utils.get_total_norm([w.grad for w in self._trained if w.grad is not None])
        factor = learning_rate_factor(step, self.recipe)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        # Fused AdamW reads these two, as it does for GradScaler: it divides the gradients by one,
        # which clips them for free, and leaves weights and moments alone if the other is set.
        vars(self.optimizer).update(
            grad_scale=(norm / self.recipe.max_grad_norm).clamp(min=1),
            found_inf=(~(norm + figures["loss"]).isfinite()).float(),
        )
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.objective.model.cap_scale()
        return figures | {"grad_norm": norm}

    def backward(self, step: int, pieces: Sequence[Any]) -> dict[str, Tensor]:
        """Features first, then the loss's gradient to them, then that gradient through the model.

        With several pieces, the first pass keeps no activations and each piece runs again.
        """
        once = len(pieces) == 1
        with torch.set_grad_enabled(once):
            module = self._module if once else self.objective
            found = [self._features(module, step, *item) for item in enumerate(pieces)]
        leaves = [
            {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in features.items()}
            for features in found
        ]
        own = {name: torch.cat([piece[name] for piece in leaves]) for name in leaves[0]}
        figures = self.objective.losses(self.world.gather(own))
        (figures["loss"] * self.world.size).backward()  # DDP averages what should be summed

        for number, piece in enumerate(pieces):
            accumulate = self.world.size > 1 and number < len(pieces) - 1
            with self._module.no_sync() if accumulate else nullcontext():
                features = found[0] if once else self._features(self._module, step, number, piece)
                names = [name for name, x in features.items() if x.requires_grad]
                gradients = [_gradient(leaves[number][name]) for name in names]
                torch.autograd.backward([features[name] for name in names], gradients)
        return {name: value.detach() for name, value in figures.items()}

    def _features(self, module: nn.Module, step: int, number: int, piece: Any) -> Features:
        # The same drop path on a piece's second run, and after a resume.
        torch.default_generator.manual_seed(
            stable_hash(self.recipe.seed, step, self.world.rank, number)
        )
        with autocast(self._precision, self.world.device):
            return module(piece)


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def learning_rate_factor(step: int, recipe: Recipe) -> float:
    """A linear warm-up, then a cosine that would reach zero one step after the last."""
    warmup = min(recipe.steps // 10, 2000) if recipe.warmup_steps is None else recipe.warmup_steps
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (recipe.steps - warmup))) / 2


def _freeze(model: KnowledgeClip, towers: str) -> None:
    for name, weight in model.towers.clip.named_parameters():
        if towers in ("both", "image" if name.startswith("visual.") else "text"):
            weight.requires_grad_(False)


def _optimizer(model: KnowledgeClip, recipe: Recipe) -> torch.optim.AdamW:
    config = model.config
    defaults = 1e-5, 2e-3 if config.lone_radius else 1e-4  # unbounded, that wrecks what CLIP knows
    defaults = (1e-3, 1e-3) if config.backbone == "tiny" else defaults
    tower_lr = defaults[0] if recipe.tower_lr is None else recipe.tower_lr
    new_lr = defaults[1] if recipe.new_lr is None else recipe.new_lr
    groups: dict[tuple[float, float], list[tuple[str, Tensor]]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            rate = tower_lr if name.startswith("towers.") else new_lr
            decay = recipe.weight_decay if weight.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append((name, weight))
    return torch.optim.AdamW(
        [{"params": w, "peak_lr": lr, "weight_decay": decay} for (lr, decay), w in groups.items()],
        betas=(0.9, 0.98),  # CLIP's
        eps=1e-6,
        fused=True,
    )
