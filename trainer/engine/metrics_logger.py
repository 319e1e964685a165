"""Reports a run's metrics: in metrics.jsonl and held_out.jsonl, on stderr and in TensorBoard."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from msgspec import DecodeError, json

from schemas.errors import require
from schemas.io import storage
from schemas.io.outputs import foreign_file_error
from schemas.runtime.console import progress, say
from trainer.engine.objective import StepMetrics, TrainSpec
from trainer.engine.run import Run

FLUSH_SECONDS = 1.0
MAX_SKIPPED_IN_A_ROW = 5


class MetricsLogger(ExitStack):
    """Collects each step's metrics, and writes them out about once a second.

    Until then they stay on the device, because reading one waits for the GPU. Only the main rank
    writes, but every rank has a logger, so that all stop together if the run diverges.
    """

    def __init__(self, run: Run, spec: TrainSpec) -> None:
        super().__init__()
        self._run = run
        self._spec = spec
        self._pending: dict[int, StepMetrics] = {}  # by step, since the last flush
        self._data_wait_seconds = 0.0  # since the last flush
        self._skipped_in_a_row = 0
        self._logs: dict[str, Path] = {}  # from each log's URL to the local file that is written
        self._tensorboard: Any = None
        if run.world.is_main:
            run.write_record()  # which marks the logs as this run's
            # An object store cannot append, so its logs are written to a temporary folder.
            self._log_folder = (
                storage.locate(run.config.output)[1]
                if storage.is_local(run.config.output)
                else self.enter_context(TemporaryDirectory())
            )
            if run.config.runtime.tensorboard:
                from torch.utils.tensorboard import SummaryWriter

                folder = storage.join(run.config.output, "tensorboard")
                self._tensorboard = self.enter_context(
                    SummaryWriter(folder, purge_step=run.first_step + 1)
                )
            self._update_progress_bar = self.enter_context(progress("steps"))

    def time_loading(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Starts the clock and yields the batches, adding up the time spent waiting for them."""
        self._flushed_at = asked_at = time.monotonic()
        for batch in batches:
            self._data_wait_seconds += time.monotonic() - asked_at
            yield batch
            asked_at = time.monotonic()

    def record(self, step: int, metrics: StepMetrics) -> None:
        self._pending[step] = metrics

    def flush_is_due(self) -> bool:
        return time.monotonic() - self._flushed_at > FLUSH_SECONDS

    def flush(self) -> None:
        """Writes out the recorded steps, and stops the run if it has diverged."""
        rows = self._pending_rows()
        self._pending.clear()
        self._data_wait_seconds = 0.0
        self._flushed_at = time.monotonic()
        if self._run.world.is_main:
            self._append("metrics.jsonl", rows)
            self._show_progress(rows[-1])
        for row in rows:
            if self._tensorboard:
                self._add_scalars("train", row["step"], row)
            self._check_finite(row)

    def log_held_out(self, step: int, rows: list[dict[str, Any]]) -> None:
        """Writes out the held-out metrics, which have one row for each source."""
        self._append("held_out.jsonl", [{"step": step, **row} for row in rows])
        for row in rows:
            if self._tensorboard:
                self._add_scalars(f"held_out/{row['source']}", step, row)
            fields = (
                f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}"
                for name, value in row.items()
            )
            say(f"Held out, step {step}: {', '.join(fields)}")
        self._flushed_at = time.monotonic()  # evaluation does not count against training speed

    def upload(self) -> None:
        """Copies the logs to the output folder, if that is in an object store."""
        for url, path in self._logs.items():
            if not storage.is_local(url):
                storage.write_bytes(url, path.read_bytes())

    def _pending_rows(self) -> list[dict[str, Any]]:
        """Returns a log row for each recorded step. All values leave the device in one copy."""
        recipe = self._run.config.recipe
        table = torch.stack([torch.stack([*row.values()]) for row in self._pending.values()]).cpu()
        seconds_per_step = (time.monotonic() - self._flushed_at) / len(table)  # after that GPU sync
        return [
            {
                "step": step,
                **dict(zip(metrics, values, strict=True)),
                "triplets_per_second": round(recipe.batch_size / seconds_per_step, 2),
                "data_wait_seconds": round(self._data_wait_seconds / len(table), 4),
                "seconds_left": round((recipe.steps - step) * seconds_per_step),
                **self._spec.data_progress(step),
            }
            for (step, metrics), values in zip(self._pending.items(), table.tolist(), strict=True)
        ]

    def _append(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Appends each row to a log as a line of JSON, in which NaN and infinity become null.

        The log is opened on first use. A run that was killed may have logged past its last
        checkpoint, so those lines are dropped. A new run keeps none of the old lines.
        """
        url = storage.join(self._run.config.output, name)
        if url not in self._logs:
            self._logs[url] = Path(self._log_folder, name)
            last_step = self._run.first_step if self._run.resumed_from else -1
            storage.write_bytes(str(self._logs[url]), _read_log(url, last_step))
        with storage.wrap_disk_full(self._logs[url]), self._logs[url].open("ab") as file:
            file.writelines(json.format(json.encode(row), indent=0) + b"\n" for row in rows)

    def _add_scalars(self, group: str, step: int, row: dict[str, Any]) -> None:
        """Adds a row's numbers to TensorBoard. A nested dict becomes a subgroup."""
        for name, value in row.items():
            if isinstance(value, dict):
                self._add_scalars(f"{group}/{name}", step, value)
            elif name != "step" and not isinstance(value, str):
                self._tensorboard.add_scalar(f"{group}/{name}", value, step)

    def _show_progress(self, row: dict[str, Any]) -> None:
        names = ("loss", *self._spec.objective.loss_weights)
        losses = " ".join(f"{name} {row[name]:.3f}" for name in names)
        self._update_progress_bar(
            row["step"],
            self._run.config.recipe.steps,
            f"{losses}, {row['triplets_per_second']:,.1f} triplets/s, "
            f"{timedelta(seconds=row['seconds_left'])} left",
        )

    def _check_finite(self, row: dict[str, Any]) -> None:
        """Reports a step that the optimizer skipped, and stops the run after several in a row."""
        if math.isfinite(row["loss"] + row["grad_norm"]):
            self._skipped_in_a_row = 0
            return
        self._skipped_in_a_row += 1
        self._run.world.say(f"Step {row['step']} changed no weight: it was not finite.")
        require(
            self._skipped_in_a_row < MAX_SKIPPED_IN_A_ROW,
            f"the loss or its gradient was not finite for {self._skipped_in_a_row} steps in a row, "
            f"up to step {row['step']}. Start again with lower --tower-lr and --new-lr.",
        )


def _read_log(url: str, last_step: int) -> bytes:
    """Returns a log's lines up to `last_step`, without any that is half written."""
    lines = storage.read_bytes(url).splitlines(keepends=True) if storage.exists(url) else []
    try:
        return b"".join(
            line
            for line in lines
            if line.endswith(b"\n") and json.decode(line)["step"] <= last_step
        )
    except (DecodeError, ValueError, KeyError, TypeError):
        raise foreign_file_error(url) from None
