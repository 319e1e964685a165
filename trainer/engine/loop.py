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
from trainer.checkpoint import checkpoints
from trainer.checkpoint.loading import LoadedModel
from trainer.engine import memory
from trainer.engine.device import choose_precision
from trainer.engine.loader import load
from trainer.engine.metrics_logger import MetricsLogger
from trainer.engine.objective import Objective
from trainer.engine.run import Run
from trainer.engine.step import TrainStep
from trainer.model.feature_cache import FeatureCache


@dataclass(frozen=True)
class TrainSpec:
    """What a run learns from."""

    objective: Objective
    prepare: Callable[[int, int, int], Any]  # (step, piece, pieces) to that piece of a batch
    details: Callable[[int], dict[str, Any]] = lambda steps: {}  # more to log after so many steps
    evaluate: Callable[[], list[dict[str, Any]]] | None = None
    evaluate_every: int = 1000


def train(run: Run, trained: LoadedModel, course: TrainSpec) -> None:
    recipe, world, model = run.recipe, run.world, trained.model
    runtime = memory.fit(run.runtime, model, world)
    train_step = TrainStep(course.objective, recipe, runtime, world)
    if recipe.freeze == "both" and world.device.type == "cpu":
        model.feature_cache = FeatureCache(model.towers, memory.capacity(world) // 4)
    if run.resumed:
        checkpoints.load_optimizer_state(run.resumed, model, train_step.optimizer)
    precision = choose_precision(runtime.precision, world.device)
    world.say(f"Training {model.config.backbone}: {world.size} x {world.device.type}, {precision}.")

    workers = world.default_workers() if runtime.workers is None else runtime.workers
    prepare = partial(_pieces, course.prepare, *_division(run, runtime.micro_batch_size))
    batches = load(prepare, range(run.first_step, recipe.steps), workers, world.device)
    saved_at = time.monotonic()
    run.begin()
    with (
        closing(batches),
        _stop_requests() as stop,
        memory.guard(world),
        MetricsLogger(run, course.details) as log,
    ):
        if course.evaluate and world.is_main and not run.resumed:
            log.held_out(0, course.evaluate())
        for step, pieces in enumerate(log.timed(batches), run.first_step + 1):
            log.record(step, train_step(step - 1, pieces))
            overdue = time.monotonic() - saved_at > 60 * runtime.save_minutes
            stopping, overdue, flush = world.any_rank(stop.is_set(), overdue, log.is_due())
            last = step == recipe.steps
            evaluate = course.evaluate and (last or step % course.evaluate_every == 0)
            save = last or stopping or overdue or step % runtime.save_every == 0
            if flush or evaluate or save:
                log.flush()
            if course.evaluate and evaluate and world.is_main:
                log.held_out(step, course.evaluate())
            if save:
                if world.is_main:
                    log.publish()
                    run.save(step, trained, train_step.optimizer)
                saved_at = time.monotonic()
                world.any_rank(False)  # torchrun ends every rank once one has left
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
