"""A training run's output folder: whether the run is new or resumes, and what it saves there."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Self

import msgspec
import torch

from schemas.errors import UserError, is_user_error, require
from schemas.io import storage
from schemas.io.locks import writer_lock
from schemas.io.outputs import foreign_file_error
from trainer.checkpoint import checkpoints, exports
from trainer.checkpoint.loading import LoadedModel, load_with_history
from trainer.config.training import RunConfig
from trainer.engine.ranks import World

LOGS = ("metrics.jsonl", "held_out.jsonl")


class Run(ExitStack):
    """A context in which the main rank is the only writer of the output folder.

    It never replaces or removes anyone else's files. A complete checkpoint is this run's if its
    metadata has this run's settings and its folder's step. One that is being saved or pruned has no
    metadata, so its step is first listed in the run record, a small file at the top of the folder.
    That file also shows that the logs belong to a run.
    """

    def __init__(self, config: RunConfig, world: World, settings: dict[str, Any]) -> None:
        """`settings` holds, by flag name, what a resumed run must repeat besides its recipe."""
        super().__init__()
        self.config = config
        self.world = world
        settings = settings | asdict(config.recipe) | {"fusion": config.recipe.fusion or "full"}
        # Through JSON and back, so that they compare equal to the settings in a checkpoint.
        self._settings = msgspec.json.decode(msgspec.json.encode(settings))
        self._record = storage.join(config.output, checkpoints.RUN_RECORD)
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
        if not self.finished:
            self._find_own_files(url)

    def _find_own_files(self, url: str) -> None:
        """Finds this run's checkpoints. Refuses any other file that training could replace."""
        require(not exports.is_export(url), f"{url} holds an export. Choose another --output.")
        folders = {
            step: checkpoints.step_folder(url, step) for step in checkpoints.saved_steps(url)
        }
        self._complete = [step for step, folder in folders.items() if self._is_own(folder, step)]
        self._unfinished: set[int] = set()  # steps whose saving or pruning was interrupted
        if storage.exists(self._record):
            self._unfinished = {
                step
                for step in msgspec.json.decode(storage.read_bytes(self._record), type=list[int])
                if not checkpoints.is_complete(checkpoints.step_folder(url, step))
            }
        elif not self._complete and (logs := set(storage.list_names(url)) & set(LOGS)):
            # Formats 1 and 2 have no record, so there a checkpoint vouches for the logs.
            raise foreign_file_error(storage.join(url, min(logs)))
        coming_steps = range(self.first_step + 1, self.config.recipe.steps + 1)
        for step in set(folders).intersection(coming_steps) - self._unfinished:
            if clashes := set(storage.list_names(folders[step])) & set(checkpoints.FILES):
                raise foreign_file_error(storage.join(folders[step], min(clashes)))

    def _is_own(self, folder: str, step: int) -> bool:
        try:
            metadata = checkpoints.read_metadata(folder)
        except (UserError, FileNotFoundError):
            return False
        return metadata.step == step and not metadata.changes_in(self._settings)

    @property
    def finished(self) -> bool:
        return self.first_step == self.config.recipe.steps

    def load_model(self, checkpoint: str | None) -> LoadedModel:
        """Returns the model to train: the run's own if it resumes, else `checkpoint`, else CLIP."""
        if self.resumed_from:
            return load_with_history(self.resumed_from, blend=1)  # the weights as they were trained
        loaded = load_with_history(checkpoint, self.config.clip, self.config.recipe.fusion)
        require(
            self.config.recipe.blend in (None, 1) or loaded.model.config.has_known_start,
            "--blend needs a pretrained or tiny backbone. Pass --blend 1.",
        )
        return loaded

    def write_record(self, *more_steps: int) -> None:
        """Writes the run record, which lists the unfinished steps and `more_steps`."""
        storage.write_bytes(
            self._record, msgspec.json.encode(sorted({*self._unfinished, *more_steps}))
        )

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
        self._complete.append(step)
        to_prune = self._unfinished.union(self._complete[: -self.config.runtime.keep]) - {step}
        self.write_record(step, *to_prune)
        folder = checkpoints.step_folder(self.config.output, step)
        checkpoints.save(folder, metadata, loaded.model, optimizer, loaded.seen)
        storage.remove_drafts(folder)
        for old_step in sorted(to_prune):
            checkpoints.remove(checkpoints.step_folder(self.config.output, old_step))
        self._complete = self._complete[-self.config.runtime.keep :]
        self._unfinished = set()
        self.write_record(step)
