"""Which files in a run's folder are its own, so that it never replaces or prunes another's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.outputs import not_ours
from trainer.checkpoint import checkpoints
from trainer.checkpoint.exports import is_export

LOGS = ("metrics.jsonl", "held_out.jsonl")


class RunFolder:
    """A whole checkpoint is ours if it describes this run and its own step.

    One that is being saved or pruned has no description, so a record lists its step beforehand.
    The record also shows that the logs are ours.
    """

    def __init__(self, url: str, settings: dict[str, Any], steps: range) -> None:
        """Refuses the folder if another's file has a name that the coming `steps` could need."""
        require(not is_export(url), f"{url} holds an export. Choose another --output.")
        self._url, self._record = url, storage.join(url, checkpoints.RUN_RECORD)
        saved, listed = checkpoints.saved_steps(url), []
        self._whole = [step for step in saved if self._is_of_this_run(step, settings)]
        if storage.exists(self._record):
            listed = msgspec.json.decode(storage.read_bytes(self._record), type=list[int])
        elif not self._whole:  # formats 1 and 2 have no record
            for log in filter(storage.exists, (storage.join(url, name) for name in LOGS)):
                raise not_ours(log)
        self._unfinished = {n for n in listed if not checkpoints.is_whole(self._folder(n))}
        for step in set(saved).intersection(steps) - self._unfinished:
            if clashes := set(storage.list_names(self._folder(step))) & set(checkpoints.FILES):
                raise not_ours(storage.join(self._folder(step), min(clashes)))

    def _folder(self, step: int) -> str:
        return checkpoints.folder_of(self._url, step)

    def _is_of_this_run(self, step: int, settings: dict[str, Any]) -> bool:
        try:
            about = checkpoints.read_metadata(self._folder(step))
        except (UserError, FileNotFoundError):
            return False
        return about.step == step and not about.changes_in(settings)

    def write_record(self, *more_steps: int) -> None:
        steps = sorted(self._unfinished.union(more_steps))
        storage.write_bytes(self._record, msgspec.json.encode(steps))

    @contextmanager
    def saving(self, step: int, keep: int) -> Iterator[str]:
        """Yields the folder for a checkpoint. Then it removes all of ours but the last `keep`."""
        self._whole.append(step)
        old = self._unfinished.union(self._whole[:-keep]) - {step}
        self.write_record(step, *old)
        yield self._folder(step)
        storage.remove_drafts(self._folder(step))
        for folder in map(self._folder, sorted(old)):
            if not os.path.islink(folder):  # the user has moved it somewhere to keep it
                storage.remove_drafts(folder)
                for name in checkpoints.FILES:  # the description first, in case we are killed here
                    storage.remove_file(storage.join(folder, name))
                storage.remove_if_empty(folder)
        self._whole, self._unfinished = self._whole[-keep:], set()
        self.write_record(step)
