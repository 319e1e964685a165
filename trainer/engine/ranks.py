"""The ranks that torchrun started, and the collectives between them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from schemas.runtime import console
from trainer.engine.device import default_device


@dataclass(frozen=True)
class World:
    """This process's place among the ranks. `World(device)` is a single process."""

    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1  # the ranks on this machine

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        """Prints to stderr, on the main rank only."""
        if self.is_main:
            console.say(message)

    def default_workers(self) -> int:
        """Returns how many loader processes this rank starts, unless --workers is given."""
        if self.device.type == "cpu":  # the cores are busy with the step itself
            return 0
        return max(1, min(8, (os.cpu_count() or 1) // self.local_size))

    def any_rank(self, *flags: bool) -> list[bool]:
        """Returns whether each flag is set on any rank. It runs on the host, with no GPU sync."""
        votes = torch.tensor(flags, dtype=torch.uint8)
        if self.size > 1:
            dist.all_reduce(votes, dist.ReduceOp.MAX)
        return votes.bool().tolist()

    def barrier(self) -> None:
        """Waits for all ranks. Unlike `dist.barrier` with NCCL, it does not wait for the GPU."""
        self.any_rank(False)

    def all_gather_object[T](self, items: list[T]) -> list[T]:
        """Returns the items of all ranks, in rank order."""
        by_rank = [items] * self.size
        if self.size > 1:
            dist.all_gather_object(by_rank, items)
        return [item for rank_items in by_rank for item in rank_items]

    def all_gather_rows(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns each tensor with the rows of all ranks, in rank order.

        Ranks may have different numbers of rows. Gradients reach only this rank's rows.
        """
        if self.size == 1:
            return tensors
        row_counts = self._all_gather(torch.tensor([len(rows) for rows in tensors.values()]))
        counts_by_tensor = torch.stack(row_counts, dim=1).tolist()  # on the CPU, so no GPU sync
        gathered = {}
        for (name, rows), counts in zip(tensors.items(), counts_by_tensor, strict=True):
            # An all-gather needs equal shapes that are not empty. F.pad lists dimension 0 last.
            padding = [0, 0] * (rows.ndim - 1) + [0, max(*counts, 1) - len(rows)]
            padded = self._all_gather(F.pad(rows.detach(), padding))
            by_rank = [tensor[:count] for tensor, count in zip(padded, counts, strict=True)]
            by_rank[self.rank] = rows  # the copy that has a gradient
            gathered[name] = torch.cat(by_rank)
        return gathered

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        by_rank = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(by_rank, tensor)
        return by_rank


@contextmanager
def join_world() -> Iterator[World]:
    """Joins the process group that torchrun describes in the environment, if there is one."""
    world = World(
        default_device(),
        rank=int(os.environ.get("RANK", 0)),
        size=int(os.environ.get("WORLD_SIZE", 1)),
        local_size=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    )
    if world.device.type == "cuda":
        torch.cuda.set_device(world.device)
        if world.local_size < torch.cuda.device_count():
            world.say(
                f"Using {world.local_size} of {torch.cuda.device_count()} GPUs. "
                "For all: torchrun --nproc-per-node gpu ..."
            )
    if world.size > 1:
        dist.init_process_group("cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo")
    yield world
    if world.size > 1:
        dist.destroy_process_group()
