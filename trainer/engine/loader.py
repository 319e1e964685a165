"""Prepares the coming steps' batches in worker processes, and moves them to the device."""

import signal
from collections.abc import Callable, Generator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from schemas.errors import UserError, is_user_error


class _Steps(Dataset):
    def __init__(self, prepare: Callable[[int], Any]) -> None:
        self._prepare = prepare

    def __getitem__(self, step: int) -> Any:
        try:
            return self._prepare(step)
        except Exception as error:
            if not is_user_error(error):
                raise
            return UserError(str(error))  # raised here, it would arrive wrapped in a traceback


def _unchanged(batch: Any) -> Any:
    return batch


def _ignore_signals(_: int) -> None:
    """Pre-emption and Ctrl-C signal every process, and the trainer must live until it has saved."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def to_device(batch: Any, device: torch.device) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.to(device, non_blocking=True), batch)


def load(
    prepare: Callable[[int], Any], steps: range, workers: int, device: torch.device
) -> Generator[Any, None, None]:
    loader = DataLoader(
        _Steps(prepare),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_signals,
        generator=torch.Generator(),  # leaves the global one alone
    )
    copies = torch.cuda.Stream(device) if device.type == "cuda" else None
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield batch if copies is None else _copy_beside_step(batch, device, copies)


def _copy_beside_step(batch: Any, device: torch.device, copies: torch.cuda.Stream) -> Any:
    """The host runs ahead of the GPU, so this copy overlaps the step before."""
    with torch.cuda.stream(copies):
        batch = to_device(batch, device)
    compute = torch.cuda.current_stream(device)
    compute.wait_stream(copies)
    tree_map_only(torch.Tensor, lambda x: x.record_stream(compute), batch)
    return batch
