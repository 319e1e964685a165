"""The one training loop: take a step, then log, evaluate and save when each is due."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

from schemas.errors import UserError, require
from trainer import checkpoints, memory
from trainer.data.loader import load
from trainer.hardware import choose_precision
from trainer.model.tower_memory import TowerMemory
from trainer.monitor import Monitor
from trainer.objective import Objective
from trainer.run import Run
from trainer.step import Stepper
from trainer.trained import Trained


@dataclass(frozen=True)
class Course:
    """What a run learns from."""

    objective: Objective
    prepare: Callable[[int, int, int], Any]  # (step, piece, pieces) to that piece of a batch
    details: Callable[[int], dict[str, Any]] = lambda steps: {}  # more to log after so many steps
    evaluate: Callable[[], list[dict[str, Any]]] | None = None
    evaluate_every: int = 1000


def train(run: Run, trained: Trained, course: Course) -> None:
    recipe, world, model = run.recipe, run.world, trained.model
    execution = memory.fit(run.execution, model, world)
    stepper = Stepper(course.objective, recipe, execution, world)
    if recipe.freeze == "both" and world.device.type == "cpu":
        model.tower_memory = TowerMemory(model.towers, memory.capacity(world) // 4)
    if run.resumed:
        checkpoints.load_moments(run.resumed, model, stepper.optimizer)
    precision = choose_precision(execution.precision, world.device)
    world.say(f"Training {model.config.backbone}: {world.size} x {world.device.type}, {precision}.")

    workers = world.default_workers() if execution.workers is None else execution.workers
    prepare = partial(_pieces, course.prepare, *_division(run, execution.micro_batch_size))
    batches = load(prepare, range(run.first_step, recipe.steps), workers, world.device)
    saved_at = time.monotonic()
    run.begin()
    with (
        closing(batches),
        _stop_requests() as stop,
        memory.guard(world),
        Monitor(run, course.details) as log,
    ):
        if course.evaluate and world.leads and not run.resumed:
            log.held_out(0, course.evaluate())
        for step, pieces in enumerate(log.timed(batches), run.first_step + 1):
            log.record(step, stepper(step - 1, pieces))
            overdue = time.monotonic() - saved_at > 60 * execution.save_minutes
            stopping, overdue, flush = world.anyone(stop.is_set(), overdue, log.is_due())
            last = step == recipe.steps
            evaluate = course.evaluate and (last or step % course.evaluate_every == 0)
            save = last or stopping or overdue or step % execution.save_every == 0
            if flush or evaluate or save:
                log.flush()
            if course.evaluate and evaluate and world.leads:
                log.held_out(step, course.evaluate())
            if save:
                if world.leads:
                    log.publish()
                    run.save(step, trained, stepper.optimizer)
                saved_at = time.monotonic()
                world.anyone(False)  # torchrun ends every rank once one has left
            if stopping and not last:
                raise UserError(f"stopped and saved at step {step}. The same command resumes.")
    world.say(f"Saved step {recipe.steps} in {run.url}.")


def _division(run: Run, micro_batch_size: int | None) -> tuple[range, int]:
    """This rank's pieces of each global batch, and how many pieces there are."""
    size, ranks = run.recipe.batch_size, run.world.size
    require(size % ranks == 0, f"--batch-size {size} is not a multiple of the {ranks} ranks.")
    each = -(-size // ranks // (micro_batch_size or size))
    return range(run.world.rank * each, (run.world.rank + 1) * each), each * ranks


def _pieces(
    prepare: Callable[[int, int, int], Any], own: range, count: int, step: int
) -> list[Any]:
    return [prepare(step, piece, count) for piece in own]


@contextmanager
def _stop_requests() -> Iterator[Event]:
    """SIGTERM and Ctrl-C let the step finish, so that it can be saved."""
    requested = Event()
    numbers = (signal.SIGTERM, signal.SIGINT)
    earlier = [signal.signal(number, lambda *_: requested.set()) for number in numbers]
    try:
        yield requested
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)
