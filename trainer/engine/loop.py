"""The training loop: it takes a step, then logs, evaluates and saves when each is due."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import Event
from typing import Any

from schemas.errors import require
from trainer.checkpoint import checkpoints
from trainer.checkpoint.loading import LoadedModel
from trainer.engine import memory
from trainer.engine.device import choose_precision
from trainer.engine.loader import STOP_SIGNALS, load_batches
from trainer.engine.metrics_logger import MetricsLogger
from trainer.engine.objective import TrainSpec
from trainer.engine.ranks import World
from trainer.engine.run import Run
from trainer.engine.step import TrainStep
from trainer.model.feature_cache import FeatureCache


def train(run: Run, loaded: LoadedModel, spec: TrainSpec) -> None:
    """Trains the loaded model for the steps that the run has left. Every rank calls this."""
    recipe = run.config.recipe
    world = run.world
    model = loaded.model
    train_step = TrainStep(spec.objective, recipe, run.config.runtime, world)
    runtime = train_step.runtime
    if recipe.freeze == "both" and world.device.type == "cpu":
        model.feature_cache = FeatureCache(model.towers, memory.capacity(world) // 4)
    if run.resumed_from:
        checkpoints.load_optimizer_state(run.resumed_from, model, train_step.optimizer)
    precision = choose_precision(runtime.precision, world.device)
    world.say(f"Training {model.config.backbone}: {world.size} x {world.device.type}, {precision}.")

    per_rank = _micro_batches_per_rank(recipe.batch_size, runtime.micro_batch_size, world)
    batches = load_batches(
        partial(_make_micro_batches, spec.make_batch, per_rank, world),
        steps=range(run.first_step, recipe.steps),
        workers=world.default_workers() if runtime.workers is None else runtime.workers,
        device=world.device,
    )
    saved_at = time.monotonic()
    with (
        closing(batches),
        _catch_stop_signals() as stop_requested,
        memory.report_out_of_memory(world),
        MetricsLogger(run, spec) as logger,
    ):
        if spec.evaluate and world.is_main and not run.resumed_from:
            logger.log_held_out(0, spec.evaluate())
        # Logs and checkpoints count the steps done, from 1. Batches and the schedule count from 0.
        for step, micro_batches in enumerate(logger.time_loading(batches), run.first_step + 1):
            logger.record(step, train_step(step - 1, micro_batches))

            # Signals and clocks differ between ranks, which must all take the same branches.
            should_stop, save_is_overdue, flush_is_due = world.any_rank(
                stop_requested.is_set(),
                time.monotonic() - saved_at > 60 * runtime.save_minutes,
                logger.flush_is_due(),
            )
            is_last = step == recipe.steps
            evaluate = spec.evaluate if is_last or step % spec.evaluate_every == 0 else None
            save = is_last or should_stop or save_is_overdue or step % runtime.save_every == 0
            if flush_is_due or evaluate or save:
                logger.flush()
            if evaluate and world.is_main:
                logger.log_held_out(step, evaluate())
            if save:
                if world.is_main:
                    logger.upload()
                    run.save(step, loaded, train_step.optimizer)
                saved_at = time.monotonic()
                world.barrier()  # if a rank exited during the save, torchrun would kill the others
            require(
                is_last or not should_stop,
                f"stopped and saved at step {step}. The same command resumes.",
            )
    world.say(f"Saved step {recipe.steps} in {run.config.output}.")


def _micro_batches_per_rank(batch_size: int, micro_batch_size: int | None, world: World) -> int:
    require(
        batch_size % world.size == 0,
        f"--batch-size {batch_size} is not a multiple of the {world.size} ranks.",
    )
    return math.ceil(batch_size / world.size / micro_batch_size) if micro_batch_size else 1


def _make_micro_batches(
    make_batch: Callable[[int, int, int], Any], per_rank: int, world: World, step: int
) -> list[Any]:
    """Returns this rank's micro-batches of a step."""
    indices = range(world.rank * per_rank, (world.rank + 1) * per_rank)
    return [make_batch(step, index, world.size * per_rank) for index in indices]


@contextmanager
def _catch_stop_signals() -> Iterator[Event]:
    """Yields an event that SIGTERM and Ctrl-C set, so that the step can finish and be saved."""
    requested = Event()
    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            previous_handler = signal.signal(number, lambda *_: requested.set())
            stack.callback(signal.signal, number, previous_handler)
        yield requested
