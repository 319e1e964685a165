"""Which files in a run's folder are its own, so that it never replaces or prunes another's."""

from typing import Any

import msgspec

from schemas import storage
from schemas.errors import UserError, require
from schemas.outputs import not_ours
from trainer import checkpoints
from trainer.exports import is_export

LOGS = ("metrics.jsonl", "held_out.jsonl")


class RunFolder:
    """A record lists each step before its checkpoint is written. It also marks the logs as ours."""

    def __init__(self, url: str, settings: dict[str, Any], steps: range) -> None:
        """Refuses the folder if another's file has a name that the coming `steps` could need."""
        require(not is_export(url), f"{url} holds an export. Choose another --output.")
        self._url, self._record = url, storage.join(url, checkpoints.RUN_RECORD)
        saved = checkpoints.saved_steps(url)
        if storage.exists(self._record):
            listed = msgspec.json.decode(storage.read_bytes(self._record), type=list[int])
        else:  # formats 1 and 2 have no record, and a copied run may lack it
            listed = [step for step in saved if self._has_settings(step, settings)]
            for log in (storage.join(url, name) for name in LOGS):
                if not listed and storage.exists(log):
                    raise not_ours(log)
        self._steps = set(listed) & set(saved)
        for step in (step for step in saved if step in steps and step not in self._steps):
            folder = checkpoints.folder_of(url, step)
            if clashes := set(storage.list_names(folder)) & set(checkpoints.FILES):
                raise not_ours(storage.join(folder, min(clashes)))
        self._write_record()

    def _has_settings(self, step: int, settings: dict[str, Any]) -> bool:
        folder = checkpoints.folder_of(self._url, step)
        try:
            return not checkpoints.describe(folder).changes_in(settings)
        except (UserError, FileNotFoundError):
            return False

    def _write_record(self) -> None:
        storage.write_bytes(self._record, msgspec.json.encode(sorted(self._steps)))

    def claim(self, step: int) -> str:
        """The folder for this step's checkpoint."""
        self._steps.add(step)
        self._write_record()
        return checkpoints.folder_of(self._url, step)

    def prune(self, keep: int) -> None:
        """Removes our unfinished checkpoints, and all whole ones but the last `keep`."""
        folders = {step: checkpoints.folder_of(self._url, step) for step in sorted(self._steps)}
        kept = [step for step, folder in folders.items() if checkpoints.is_whole(folder)][-keep:]
        for step, folder in folders.items():
            storage.remove_drafts(folder)
            if step not in kept:
                for name in checkpoints.FILES:  # the description first, in case we are killed here
                    storage.remove_file(storage.join(folder, name))
                storage.remove_if_empty(folder)
        self._steps = set(kept)
        self._write_record()
