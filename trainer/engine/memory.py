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
from torch import nn

from schemas.errors import UserError
from trainer.config.model import Precision
from trainer.config.training import RuntimeConfig
from trainer.engine.device import choose_precision
from trainer.engine.objective import Objective
from trainer.engine.ranks import World
from trainer.model.knowledge_clip import KnowledgeClip

USABLE_SHARE = 0.85  # of a device; the rest is for the losses, the libraries and fragmentation
FEWEST_SAMPLES = 8  # in a micro-batch; with fewer, recomputing activations is the faster way
# The weight, its gradient, DDP's copy of that and AdamW's two moments in fp32, and a copy in bf16.
BYTES_PER_TRAINED_WEIGHT = 5 * 4 + 2
BYTES_PER_ACTIVATION = {"bf16": 40, "fp32": 68}  # what a block keeps of each value of its input
ENTITIES_PER_SAMPLE = 2.5  # a triplet's head and tail, and its share of the subgraphs' nodes
FUSED_ENTITIES_PER_SAMPLE = 6  # each of those is in two or three of the fusion's queries
LONG_TEXT_TOKENS = 40  # as a mean over a batch

# On a CPU a failed allocation is a plain RuntimeError, from torch's allocator or from oneDNN.
# oneDNN's "could not create a primitive descriptor" is another fault: an unsupported operation.
CPU_OUT_OF_MEMORY = re.compile(r"can't allocate memory|could not create a primitive(?! descriptor)")


def capacity(world: World) -> int:
    """Returns the bytes that this rank may use: its GPU's, or its share of the machine's RAM."""
    if world.device.type == "cuda":
        return torch.cuda.get_device_properties(world.device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // world.local_size


def fit_to_device(
    runtime: RuntimeConfig, objective: Objective, batch_size: int, world: World
) -> RuntimeConfig:
    """Chooses a micro-batch size if the user gave none, and a rank's samples may not fit.

    If only very few samples fit, it turns on activation checkpointing too. Every rank calls this,
    and gets the answer for the smallest device, since all must divide the batch alike.
    """
    if runtime.micro_batch_size:
        return runtime
    smallest = min(world.all_gather_object([capacity(world)]))
    room = USABLE_SHARE * smallest - weight_bytes(objective)
    precision = choose_precision(runtime.precision, world.device)
    per_rank = batch_size // world.size
    recompute = runtime.recompute_activations or room < (
        min(per_rank, FEWEST_SAMPLES) * sample_bytes(objective.model, precision, recompute=False)
    )
    size = max(1, int(room / sample_bytes(objective.model, precision, recompute)))
    if size >= per_rank and recompute == runtime.recompute_activations:
        return runtime
    more = " --recompute-activations" if recompute else ""
    world.say(f"To fit {smallest / 2**30:.0f} GiB: --micro-batch-size {size}{more}.")
    return replace(runtime, micro_batch_size=size, recompute_activations=recompute)


def weight_bytes(objective: Objective) -> int:
    """Estimates the memory that does not depend on the batch: the model, its teacher and AdamW."""
    return sum(
        weight.numel() * (BYTES_PER_TRAINED_WEIGHT if weight.requires_grad else weight.itemsize)
        for weight in objective.parameters()
    )


def sample_bytes(model: KnowledgeClip, precision: Precision, recompute: bool) -> float:
    """Estimates the activations of one sample, for data that is all images or all texts."""
    per_value = BYTES_PER_ACTIVATION[precision]

    def per_token(blocks: nn.ModuleList) -> int:
        """The running block holds all its activations, and each earlier one what backward needs."""
        norms = [next(block.parameters()) for block in blocks]  # each has the blocks' width
        trained = sum(weight.requires_grad for weight in norms[:-1])
        return len(norms[0]) * (per_value + trained * (4 if recompute else per_value))

    clip = model.towers.clip
    in_fusion = FUSED_ENTITIES_PER_SAMPLE * per_token(model.fusion.blocks)
    return max(
        tokens * (ENTITIES_PER_SAMPLE * per_token(tower.transformer.resblocks) + in_fusion)
        for tower, tokens in ((clip.visual, model.packer.image_tokens), (clip, LONG_TEXT_TOKENS))
    )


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
