"""Prepares the batches of the coming steps in worker processes, and moves them to the device."""

import signal
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

from schemas.errors import UserError, is_user_error

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)  # pre-emption and Ctrl-C


def load_batches(
    make_batch: Callable[[int], Any], steps: range, workers: int, device: torch.device
) -> Generator[Any, None, None]:
    """Yields `make_batch(step)` for each step, with its tensors on the device."""
    # The data set is just the step numbers, and the workers "collate" each into its batch.
    loader: DataLoader = DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        num_workers=workers,
        collate_fn=partial(_batch_or_error, make_batch),
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_stop_signals,
        generator=torch.Generator(),  # so that the loader draws nothing from the global one
    )
    copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield batch if copy_stream is None else _copy_to_gpu(batch, device, copy_stream)


def to_device(batch: Any, device: torch.device) -> Any:
    """Returns a copy of any nest of tuples, lists and dicts, with its tensors on the device."""
    return tree_map_only(torch.Tensor, lambda x: x.to(device, non_blocking=True), batch)


def _batch_or_error(make_batch: Callable[[int], Any], step: Any) -> Any:
    """Returns a user's error instead of raising it, as DataLoader would wrap it in a traceback."""
    try:
        return make_batch(step)
    except Exception as error:
        if not is_user_error(error):
            raise
        return UserError(str(error))


def _ignore_stop_signals(_worker: int) -> None:
    """Keeps a worker alive until the trainer has saved: a stop signal goes to every process."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _copy_to_gpu(batch: Any, device: torch.device, copy_stream: torch.cuda.Stream) -> Any:
    """Copies the batch on its own CUDA stream.

    The host runs ahead of the GPU, so the copy overlaps the previous step.
    """
    with torch.cuda.stream(copy_stream):
        batch = to_device(batch, device)
    compute_stream = torch.cuda.current_stream(device)
    compute_stream.wait_stream(copy_stream)
    tree_map_only(torch.Tensor, lambda x: x.record_stream(compute_stream), batch)
    return batch
