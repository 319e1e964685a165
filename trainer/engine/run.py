"""A training run's output folder: whether the run is new or resumes, and what it saves there."""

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
from trainer.config.training import RunConfig
from trainer.engine.ranks import World


class Run(ExitStack):
    """A context in which the main rank is the only writer of the output folder."""

    def __init__(self, config: RunConfig, world: World, settings: dict[str, Any]) -> None:
        """`settings` holds, by flag name, what a resumed run must repeat besides its recipe."""
        super().__init__()
        self.config = config
        self.world = world
        settings = settings | asdict(config.recipe) | {"fusion": config.recipe.fusion or "full"}
        # Through JSON and back, so that they compare equal to the settings in a checkpoint.
        self._settings = msgspec.json.decode(msgspec.json.encode(settings))
        self.resumed_from: str | None = None  # the folder of the last checkpoint
        self.first_step = 0  # the steps that were done before this process started

    def __enter__(self) -> Self:
        """Opens the folder on the main rank, and tells every rank the outcome, even an error."""
        error_message = None
        try:
            if self.world.is_main:
                self._open_folder()
        except Exception as error:
            self.close()
            if not is_user_error(error):
                raise
            error_message = str(error)
        by_rank = self.world.all_gather_object(
            [(error_message, self.resumed_from, self.first_step)]
        )
        error_message, self.resumed_from, self.first_step = by_rank[0]
        require(error_message is None, str(error_message))
        torch.manual_seed(self.config.recipe.seed)
        return self

    def _open_folder(self) -> None:
        """Locks the folder and finds the checkpoint to resume from. Another run's is refused."""
        url = self.config.output
        self._check_lock = self.enter_context(writer_lock(url))
        self.resumed_from = checkpoints.latest(url)
        if self.resumed_from:
            metadata = checkpoints.read_metadata(self.resumed_from)
            changes = metadata.changes_in(self._settings)
            require(
                not changes,
                f"{url} holds another run: {'; '.join(changes)}. "
                "Repeat its command to resume it, or choose another --output.",
            )
            self.first_step = metadata.step
            self.world.say(
                f"{url} has finished its {metadata.step} steps."
                if self.finished
                else f"Resuming after step {metadata.step}."
            )
        if coming_steps := range(self.first_step + 1, self.config.recipe.steps + 1):
            self.folder = RunFolder(url, self._settings, coming_steps)

    @property
    def finished(self) -> bool:
        return self.first_step == self.config.recipe.steps

    def load_model(self, checkpoint: str | None) -> LoadedModel:
        """Returns the model to train: the run's own if it resumes, else `checkpoint`, else CLIP."""
        if self.resumed_from:
            return load_with_history(self.resumed_from)
        return load_with_history(checkpoint, self.config.clip, self.config.recipe.fusion)

    def save(self, step: int, loaded: LoadedModel, optimizer: torch.optim.Optimizer) -> None:
        """Saves a checkpoint, and removes the run's older ones beyond --keep."""
        metadata = checkpoints.CheckpointMetadata(
            format_version=checkpoints.FORMAT_VERSION,
            step=step,
            model=loaded.model.config,
            run=self._settings,
            tasks=loaded.tasks,
            unlisted_data=loaded.unlisted_data,
        )
        self._check_lock()
        with self.folder.saving(step, self.config.runtime.keep) as folder:
            checkpoints.save(folder, metadata, loaded.model, optimizer, loaded.seen)
