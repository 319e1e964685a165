"""A training run's folder: whether it starts afresh or resumes, and what it saves."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Self

import msgspec
import torch

from schemas.errors import is_user_error, require
from schemas.io.locks import writer_lock
from trainer.checkpoint import checkpoints
from trainer.checkpoint.loading import LoadedModel, load_with_history
from trainer.checkpoint.run_folder import RunFolder
from trainer.config.model import BackboneConfig
from trainer.config.training import Recipe, RuntimeConfig
from trainer.engine.ranks import World


class Run(ExitStack):
    """While it is entered, its first rank is the only writer of the folder."""

    def __init__(
        self, url: str, recipe: Recipe, runtime: RuntimeConfig, world: World, **identity: Any
    ) -> None:
        """`identity` is what else must be as it was for a run to resume, by flag name."""
        super().__init__()
        self.url, self.recipe, self.runtime, self.world = url, recipe, runtime, world
        settings = identity | asdict(recipe) | {"fusion": recipe.fusion or "full"}
        self._settings = msgspec.json.decode(msgspec.json.encode(settings))
        self.resumed: str | None = None
        self.first_step = 0

    def __enter__(self) -> Self:
        faults = []
        try:
            if self.world.is_main:
                self._check_lock = self.enter_context(writer_lock(self.url))
                self._find_first_step()
                steps = range(self.first_step + 1, self.recipe.steps + 1)
                if steps:
                    self._folder = RunFolder(self.url, self._settings, steps)
        except Exception as error:
            self.close()
            if not is_user_error(error):
                raise
            faults.append(str(error))
        of_each_rank = self.world.all_gather_object([(faults, self.resumed, self.first_step)])
        faults, self.resumed, self.first_step = of_each_rank[0]
        require(not faults, "".join(faults))
        torch.manual_seed(self.recipe.seed)
        return self

    def _find_first_step(self) -> None:
        url, recipe, world = self.url, self.recipe, self.world
        self.resumed = checkpoints.latest(url)
        if self.resumed:
            earlier = checkpoints.read_metadata(self.resumed)
            changes = earlier.changes_in(self._settings)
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

    @property
    def finished(self) -> bool:
        return self.first_step == self.recipe.steps

    def start(self, checkpoint: str | None, backbone: BackboneConfig) -> LoadedModel:
        """The model to train: this run's own if it resumes, else the given one, else CLIP."""
        if self.resumed:
            return load_with_history(self.resumed)
        return load_with_history(checkpoint, backbone, self.recipe.fusion)

    def begin(self) -> None:
        """Marks the folder as this run's, just before the first line of a log."""
        if self.world.is_main:
            self._folder.write_record()

    def save(self, step: int, trained: LoadedModel, optimizer: torch.optim.Optimizer) -> None:
        model, version = trained.model, checkpoints.FORMAT_VERSION
        history = trained.tasks, trained.unlisted_data
        about = checkpoints.CheckpointMetadata(
            version, step, model.config, self._settings, *history
        )
        self._check_lock()
        with self._folder.saving(step, self.runtime.keep) as folder:
            checkpoints.save(folder, about, model, optimizer, trained.seen)
