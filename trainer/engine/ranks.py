"""The device, the precision, and the ranks that torchrun started."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from schemas.runtime import console
from trainer.engine.device import default_device

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.is_main:
            console.say(message)

    def default_workers(self) -> int:
        if self.device.type == "cpu":  # its cores are busy with the step
            return 0
        return max(1, min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))

    def any_rank(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any rank. It stays on the host, so no GPU waits."""
        votes = torch.tensor(flags, dtype=torch.uint8)
        if self.size > 1:
            dist.all_reduce(votes, dist.ReduceOp.MAX)
        return votes.bool().tolist()

    def all_gather_object(self, own: list[T]) -> list[T]:
        """Every rank's items."""
        lists = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(lists, own)
        return [item for items in lists for item in items]

    def gather(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every rank's rows, in rank order. Gradients reach this rank's rows only."""
        if self.size == 1:
            return dict(own)
        counts = torch.stack(self._from_all(torch.tensor([len(rows) for rows in own.values()])))
        gathered = {}
        for (name, rows), sizes in zip(own.items(), counts.T.tolist(), strict=True):
            padding = [0, 0] * (rows.ndim - 1) + [0, max(*sizes, 1) - len(rows)]
            padded = self._from_all(F.pad(rows.detach(), padding))
            pieces = [piece[:size] for piece, size in zip(padded, sizes, strict=True)]
            pieces[self.rank] = rows
            gathered[name] = torch.cat(pieces)
        return gathered

    def _from_all(self, tensor: Tensor) -> list[Tensor]:
        pieces = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(pieces, tensor)
        return pieces


@contextmanager
def join_world() -> Iterator[World]:
    device = default_device()
    world = World(device, int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
        if ranks < gpus:
            world.say(f"Using {ranks} of {gpus} GPUs. For all: torchrun --nproc-per-node gpu ...")
    if world.size > 1:
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    yield world
    if world.size > 1:
        dist.destroy_process_group()
