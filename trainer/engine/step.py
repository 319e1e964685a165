"""One optimizer step, with the gradients of the whole global batch however that is divided."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from schemas.runtime import allocator
from schemas.runtime.hashing import stable_hash
from trainer.config.training import Recipe, RuntimeConfig
from trainer.engine.device import autocast
from trainer.engine.memory import fit_to_device
from trainer.engine.objective import Features, Objective, StepMetrics
from trainer.engine.optimizer import build_optimizer, freeze_towers, learning_rate_factor
from trainer.engine.ranks import World
from trainer.model.packed import compile_blocks


class TrainStep:
    """Prepares an objective's model for training. Each call then takes one optimizer step."""

    def __init__(
        self, objective: Objective, recipe: Recipe, runtime: RuntimeConfig, world: World
    ) -> None:
        self.objective = objective.to(world.device)
        self._recipe = recipe
        self._world = world
        if world.device.type == "cpu":
            allocator.reuse_everything()
        model = objective.model.train()
        model.fusion.drop_path = recipe.drop_path
        freeze_towers(model, recipe)
        self.runtime = fit_to_device(runtime, objective, recipe.batch_size, world)
        model.towers.recompute = model.fusion.recompute = self.runtime.recompute_activations
        if runtime.compile:
            compile_blocks(model)
        self.optimizer = build_optimizer(model, recipe)
        self._trainable = [weight for weight in model.parameters() if weight.requires_grad]
        self._ddp: Any = objective  # a single rank needs no wrapper
        if world.size > 1:
            self._ddp = nn.parallel.DistributedDataParallel(
                objective,
                find_unused_parameters=True,  # a rank with no images leaves the image tower unused
                broadcast_buffers=False,
            )

    def __call__(self, step: int, micro_batches: Sequence[Any]) -> StepMetrics:
        """Takes a step on this rank's micro-batches, and returns the global batch's metrics.

        Steps count from 0. Nothing here waits for the GPU.
        """
        metrics = self.backward(step, micro_batches)
        grad_norm = nn.utils.get_total_norm(
            [weight.grad for weight in self._trainable if weight.grad is not None]
        )
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor(step, self._recipe)
        # Fused AdamW reads these two attributes, which GradScaler normally sets. It divides the
        # gradients by `grad_scale`, which clips them at no cost. If `found_inf` is set, it leaves
        # the weights and the optimizer state alone.
        vars(self.optimizer).update(
            grad_scale=(grad_norm / self._recipe.max_grad_norm).clamp(min=1),
            found_inf=(grad_norm + metrics["loss"]).isfinite().logical_not().float(),
        )
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.objective.model.cap_scale()
        return metrics | {"grad_norm": grad_norm}

    def backward(self, step: int, micro_batches: Sequence[Any]) -> StepMetrics:
        """Leaves the global batch's gradients in the parameters, and returns its metrics.

        A contrastive loss needs all features at once, so plain gradient accumulation would change
        it. This is GradCache (Gao et al. 2021), which holds one micro-batch's activations at a
        time and runs each micro-batch twice. A single micro-batch keeps its graph and runs once.
        """
        # First pass: compute the features, and cache them as leaves of a new graph.
        is_single = len(micro_batches) == 1
        with torch.set_grad_enabled(is_single):
            first_pass = [
                self._forward(self._ddp if is_single else self.objective, step, index, batch)
                for index, batch in enumerate(micro_batches)
            ]
        cached = [
            {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in features.items()}
            for features in first_pass
        ]

        # Compute the loss of the global batch, and its gradient to the cached features.
        local = {name: torch.cat([features[name] for features in cached]) for name in cached[0]}
        metrics = self.objective.losses(self._world.all_gather_rows(local))
        # Each rank's gradient is one term of a sum, but DDP averages them.
        (metrics["loss"] * self._world.size).backward()

        # Second pass: carry each micro-batch's cached gradients back through the model.
        for index, batch in enumerate(micro_batches):
            delay_sync = self._world.size > 1 and index < len(micro_batches) - 1
            with self._ddp.no_sync() if delay_sync else nullcontext():
                features = (
                    first_pass[0] if is_single else self._forward(self._ddp, step, index, batch)
                )
                outputs = {name: x for name, x in features.items() if x.requires_grad}
                gradients = [_gradient_or_zero(cached[index][name]) for name in outputs]
                torch.autograd.backward(list(outputs.values()), gradients)
        return {name: value.detach() for name, value in metrics.items()}

    def _forward(self, module: nn.Module, step: int, index: int, batch: Any) -> Features:
        """Runs a micro-batch, seeded so that a second pass or a resume draws the same drop path."""
        seed = stable_hash(self._recipe.seed, step, self._world.rank, index)
        torch.manual_seed(seed)  # on every device
        with autocast(self.runtime.precision, self._world.device):
            return module(batch)


def _gradient_or_zero(feature: Tensor) -> Tensor:
    """Returns zeros for a feature that no loss used, as DDP still waits for its parameters."""
    return torch.zeros_like(feature) if feature.grad is None else feature.grad
