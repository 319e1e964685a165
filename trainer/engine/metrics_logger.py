"""Shows and logs a run's progress. Figures wait on the device, and are fetched once a second."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Self

import torch
from torch import Tensor

from schemas.errors import require
from schemas.io import storage
from schemas.runtime.console import progress, say
from trainer.engine.jsonl_writer import JsonlWriter
from trainer.engine.run import Run

FLUSH_SECONDS = 1.0
MAX_SKIPPED_IN_A_ROW = 5
SHOWN = ("loss", "e2e", "e2r", "g2e", "kd")


class MetricsLogger(ExitStack):
    """Every rank has one, so that all stop together. Only the first writes."""

    def __init__(self, run: Run, details: Callable[[int], dict[str, Any]]) -> None:
        super().__init__()
        self._run, self._details = run, details
        self._pending: dict[int, dict[str, Tensor]] = {}
        self._waited, self._skipped, self._since = 0.0, 0, time.monotonic()
        self._journals: dict[str, JsonlWriter] = {}
        self._board: Any = None

    def __enter__(self) -> Self:
        if self._run.world.is_main:
            self._update = self.enter_context(progress("steps"))
            if self._run.runtime.tensorboard:
                from torch.utils.tensorboard import SummaryWriter

                folder = storage.join(self._run.url, "tensorboard")
                board = SummaryWriter(folder, purge_step=self._run.first_step + 1)
                self._board = self.enter_context(board)
        return self

    def timed(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Counts the time spent waiting for data."""
        self._since = asked = time.monotonic()
        for batch in batches:
            self._waited += time.monotonic() - asked
            yield batch
            asked = time.monotonic()

    def record(self, step: int, figures: dict[str, Tensor]) -> None:
        self._pending[step] = figures

    def is_due(self) -> bool:
        return time.monotonic() - self._since > FLUSH_SECONDS

    def flush(self) -> None:
        steps, recipe = list(self._pending), self._run.recipe
        names = list(self._pending[steps[0]])
        values = torch.stack([x for row in self._pending.values() for x in row.values()]).tolist()
        seconds = (time.monotonic() - self._since) / len(steps)
        rows = [
            {
                "step": step,
                **dict(zip(names, values[at * len(names) : (at + 1) * len(names)], strict=True)),
                "triplets_per_second": round(recipe.batch_size / seconds, 2),
                "data_wait_seconds": round(self._waited / len(steps), 4),
                "seconds_left": round((recipe.steps - step) * seconds),
                **self._details(step),
            }
            for at, step in enumerate(steps)
        ]
        self._pending, self._waited, self._since = {}, 0.0, time.monotonic()
        if self._run.world.is_main:
            self._journal("metrics").append(rows)
            self._show(rows[-1])
            for row in rows:
                self._chart("train", row["step"], row)
        for row in rows:
            self._check_finite(row)

    def held_out(self, step: int, rows: list[dict[str, Any]]) -> None:
        self._journal("held_out").append([{"step": step, **row} for row in rows])
        for row in rows:
            self._chart(f"held_out/{row['source']}", step, row)
            figures = (
                f"{k} {v:.3f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()
            )
            say(f"Held out, step {step}: {', '.join(figures)}")
        self._since = time.monotonic()

    def publish(self) -> None:
        for journal in self._journals.values():
            journal.publish()

    def _journal(self, name: str) -> JsonlWriter:
        if name not in self._journals:
            last_step = self._run.first_step if self._run.resumed else -1
            self._journals[name] = JsonlWriter(
                storage.join(self._run.url, f"{name}.jsonl"), last_step
            )
        return self._journals[name]

    def _chart(self, group: str, step: int, row: dict[str, Any]) -> None:
        for name, value in row.items() if self._board else ():
            if isinstance(value, dict):
                self._chart(f"{group}/{name}", step, value)
            elif name != "step" and not isinstance(value, str):
                self._board.add_scalar(f"{group}/{name}", value, step)

    def _show(self, row: dict[str, Any]) -> None:
        losses = " ".join(f"{name} {row[name]:.3f}" for name in SHOWN if name in row)
        pace = f"{row['triplets_per_second']:,.1f} triplets/s"
        left = timedelta(seconds=row["seconds_left"])
        self._update(row["step"], self._run.recipe.steps, f"{losses}, {pace}, {left} left")

    def _check_finite(self, row: dict[str, Any]) -> None:
        if math.isfinite(row["loss"] + row["grad_norm"]):
            self._skipped = 0
            return
        self._skipped += 1
        self._run.world.say(f"Step {row['step']} changed no weight: it was not finite.")
        require(
            self._skipped < MAX_SKIPPED_IN_A_ROW,
            f"the loss or its gradient was not finite for {self._skipped} steps in a row, up to "
            f"step {row['step']}. Start again with lower --tower-lr and --new-lr.",
        )
