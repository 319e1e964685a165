"""Saves and prunes a run's checkpoints, without ever replacing or removing anyone else's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.outputs import foreign_file_error
from trainer.checkpoint.checkpoints import (
    FILES,
    RUN_RECORD,
    is_complete,
    read_metadata,
    saved_steps,
    step_folder,
)
from trainer.checkpoint.exports import is_export

LOGS = ("metrics.jsonl", "held_out.jsonl")


class RunFolder:
    """Tracks which checkpoints in an --output folder belong to this run.

    A complete checkpoint does if its metadata has this run's settings and its folder's step. One
    that is being saved or pruned has no metadata, so its step is first listed in the run record,
    a small file at the top of the folder. That file also shows that the logs belong to a run.
    """

    def __init__(self, url: str, settings: dict[str, Any], steps: range) -> None:
        """Raises a UserError if training the remaining `steps` could replace a foreign file."""
        require(not is_export(url), f"{url} holds an export. Choose another --output.")
        self._url = url
        self._record = storage.join(url, RUN_RECORD)
        saved = saved_steps(url)
        self._complete = [step for step in saved if self._is_of_this_run(step, settings)]
        self._unfinished: set[int] = set()  # steps whose saving or pruning was interrupted
        if storage.exists(self._record):
            listed = msgspec.json.decode(storage.read_bytes(self._record), type=list[int])
            self._unfinished = {s for s in listed if not is_complete(step_folder(url, s))}
        elif not self._complete:  # formats 1 and 2 have no record, so a checkpoint vouches instead
            for log in filter(storage.exists, (storage.join(url, name) for name in LOGS)):
                raise foreign_file_error(log)
        for step in set(saved).intersection(steps) - self._unfinished:
            if clashes := set(storage.list_names(step_folder(url, step))) & set(FILES):
                raise foreign_file_error(storage.join(step_folder(url, step), min(clashes)))

    def _is_of_this_run(self, step: int, settings: dict[str, Any]) -> bool:
        try:
            metadata = read_metadata(step_folder(self._url, step))
        except (UserError, FileNotFoundError):
            return False
        return metadata.step == step and not metadata.changes_in(settings)

    def write_record(self, *more_steps: int) -> None:
        """Writes the run record, which lists the unfinished steps and `more_steps`."""
        storage.write_bytes(
            self._record, msgspec.json.encode(sorted({*self._unfinished, *more_steps}))
        )

    @contextmanager
    def saving(self, step: int, keep: int) -> Iterator[str]:
        """Yields the folder for a new checkpoint, and then prunes all but the run's last `keep`."""
        self._complete.append(step)
        to_prune = self._unfinished.union(self._complete[:-keep]) - {step}
        self.write_record(step, *to_prune)
        yield step_folder(self._url, step)
        storage.remove_drafts(step_folder(self._url, step))
        for folder in (step_folder(self._url, old_step) for old_step in sorted(to_prune)):
            if not os.path.islink(folder):  # a link means that the user has moved it, to keep it
                storage.remove_drafts(folder)
                for name in FILES:  # metadata first, so a half-removed one never looks complete
                    storage.remove_file(storage.join(folder, name))
                storage.remove_if_empty(folder)
        self._complete = self._complete[-keep:]
        self._unfinished = set()
        self.write_record(step)
