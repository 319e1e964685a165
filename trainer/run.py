"""A training run's folder: whether it starts afresh or resumes, and what it saves."""

from dataclasses import asdict
from typing import Any

import msgspec
import torch

from schemas.errors import require
from schemas.picture_ids import encode_ids
from trainer import checkpoints
from trainer.hardware import World
from trainer.options import Backbone, Execution, Recipe
from trainer.trained import Trained, load_trained


class Run:
    def __init__(
        self, url: str, recipe: Recipe, execution: Execution, world: World, **identity: Any
    ) -> None:
        """`identity` is what else must be as it was for a run to resume, by flag name."""
        self.url, self.recipe, self.execution, self.world = url, recipe, execution, world
        self._settings = msgspec.json.decode(msgspec.json.encode(identity | asdict(recipe)))
        self.resumed = checkpoints.latest(url)
        self.first_step = 0
        if self.resumed:
            earlier = checkpoints.describe(self.resumed)
            changes = [
                f"--{name.replace('_', '-')} was {earlier.run.get(name)} and is now {value}"
                for name, value in self._settings.items()
                if earlier.run.get(name) != value
            ]
            require(
                not changes,
                f"{url} holds another run: {'; '.join(changes)}. "
                "Repeat its command to resume it, or choose another --output.",
            )
            self.first_step = earlier.step
            world.say(
                f"{url} has finished its {recipe.steps} steps."
                if self.finished
                else f"Resuming after step {earlier.step}."
            )
        torch.manual_seed(recipe.seed)

    @property
    def finished(self) -> bool:
        return self.first_step == self.recipe.steps

    def start(self, checkpoint: str | None, backbone: Backbone) -> Trained:
        """The model to train: this run's own if it resumes, else the given one, else CLIP."""
        return load_trained(self.resumed or checkpoint, backbone, self.recipe.fusion)

    def save(self, step: int, trained: Trained, optimizer: torch.optim.Optimizer) -> None:
        model, version = trained.model, checkpoints.FORMAT_VERSION
        about = checkpoints.Description(version, step, model.config, self._settings, trained.tasks)
        pictures = encode_ids(trained.pictures)
        checkpoints.save(self.url, about, model, optimizer, pictures, self.execution.keep)
