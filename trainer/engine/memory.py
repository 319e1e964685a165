"""Keeps a run within its device's memory, and says what to change when it does not fit."""

import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from schemas.errors import UserError
from trainer.config.training import RuntimeConfig
from trainer.engine.ranks import World

LARGE_MODEL_PARAMETERS = 400e6
SMALL_DEVICE_BYTES = 36 * 2**30
SMALL_MICRO_BATCH = 8
# On a CPU a failed allocation is a plain RuntimeError, from torch's allocator or from oneDNN.
# oneDNN's "could not create a primitive descriptor" is another fault: an unsupported operation.
CPU_OUT_OF_MEMORY = re.compile(r"can't allocate memory|could not create a primitive(?! descriptor)")


def capacity(world: World) -> int:
    """Returns the bytes that this rank may use: its GPU's, or its share of the machine's RAM."""
    if world.device.type == "cuda":
        return torch.cuda.get_device_properties(world.device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // world.local_size


def fit_to_device(runtime: RuntimeConfig, model: torch.nn.Module, world: World) -> RuntimeConfig:
    """Turns on micro-batches and activation checkpointing for a large model on a small device.

    ViT-L/14 needs about 1.4 GB for each triplet. A micro-batch size from the user is left alone.
    """
    is_large = sum(weight.numel() for weight in model.parameters()) > LARGE_MODEL_PARAMETERS
    if runtime.micro_batch_size or not is_large or capacity(world) > SMALL_DEVICE_BYTES:
        return runtime
    world.say(
        f"To fit this device: --micro-batch-size {SMALL_MICRO_BATCH} --recompute-activations."
    )
    return replace(runtime, micro_batch_size=SMALL_MICRO_BATCH, recompute_activations=True)


@contextmanager
def report_out_of_memory(world: World) -> Iterator[None]:
    """Turns a failed allocation, on a GPU or a CPU, into a message that names the flags to use."""
    try:
        with ExitStack() as stack:
            if world.device.type == "cpu" and sys.platform == "linux":
                _limit_allocations(capacity(world), stack)
            yield
    except (RuntimeError, MemoryError) as error:
        is_memory_error = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (is_memory_error or CPU_OUT_OF_MEMORY.search(str(error))):
            raise
        raise UserError(
            "out of memory. Lower --micro-batch-size, which leaves the gradients as they are, "
            "or add --recompute-activations."
        ) from error


def _limit_allocations(limit: int, stack: ExitStack) -> None:
    """Makes allocations beyond `limit` bytes fail until `stack` closes, unless a limit is set.

    Otherwise Linux grants memory that it does not have, and later kills the process silently.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        # Pages that are granted but untouched count towards the limit, though they use no memory.
        _, resident, _, _, _, granted, _ = map(int, Path("/proc/self/statm").read_text().split())
        untouched = max(granted - resident, 0) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_DATA, (limit + untouched, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_DATA, (soft, hard))
