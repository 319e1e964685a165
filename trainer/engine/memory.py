"""Keeps a run within its device's memory, and says what to change when it is not."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from schemas.errors import UserError
from trainer.config.training import RuntimeConfig
from trainer.engine.ranks import World

LARGE_MODEL, SMALL_DEVICE = 400e6, 36 * 2**30  # weights; bytes
SMALL_MICRO_BATCH = 8


def capacity(world: World) -> int:
    if world.device.type == "cuda":
        return torch.cuda.get_device_properties(world.device).total_memory
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks


def fit(runtime: RuntimeConfig, model: nn.Module, world: World) -> RuntimeConfig:
    """ViT-L/14 needs about 1.4 GB a triplet, so on a small device it starts with a small piece."""
    is_large = sum(weight.numel() for weight in model.parameters()) > LARGE_MODEL
    if runtime.micro_batch_size or not is_large or capacity(world) > SMALL_DEVICE:
        return runtime
    world.say(
        f"To fit this device: --micro-batch-size {SMALL_MICRO_BATCH} --recompute-activations."
    )
    return replace(runtime, micro_batch_size=SMALL_MICRO_BATCH, recompute_activations=True)


@contextmanager
def guard(world: World) -> Iterator[None]:
    try:
        with _refusing_beyond(capacity(world) if world.device.type == "cpu" else None):
            yield
    except (RuntimeError, MemoryError) as error:
        on_cpu = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
        if not (on_cpu or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise UserError(
            "out of memory. Lower --micro-batch-size, which leaves the gradients as they are, "
            "or add --recompute-activations."
        ) from error


@contextmanager
def _refusing_beyond(limit: int | None) -> Iterator[None]:
    """Linux grants memory that it lacks, and later kills the process without a word."""
    if limit is None or sys.platform != "linux":
        yield
        return
    earlier = resource.getrlimit(resource.RLIMIT_DATA)
    if earlier[0] == resource.RLIM_INFINITY:
        _, resident, _, _, _, granted, _ = map(int, Path("/proc/self/statm").read_text().split())
        untouched = max(granted - resident, 0) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_DATA, (limit + untouched, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, earlier)
