"""Prepares the batches of the coming steps in worker processes, and moves them to the device.

A worker sends each batch through a socket, straight into pinned memory. torch's DataLoader would
use shared memory instead, with an open file for each tensor. That needs more of both than a
container or a login shell allows by default.
"""

import multiprocessing
import signal
import socket
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from multiprocessing.connection import Connection
from typing import Any

import torch

from schemas.errors import UserError, is_user_error
from schemas.runtime import allocator
from schemas.runtime.threads import prefetch
from trainer.engine.transfer import FlatBatch

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)  # pre-emption and Ctrl-C


def load_batches(
    make_batch: Callable[[int], Any], steps: range, workers: int, device: torch.device
) -> Generator[Any]:
    """Yields `make_batch(step)` for each step, with its tensors on the device."""
    copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    pin_memory = copy_stream is not None
    with ExitStack() as stack:
        batches = (FlatBatch.of(make_batch(step), pin_memory) for step in steps)
        if workers:
            pool: list[_Worker] = []  # they take the steps in turn
            batches = prefetch(w.receive(pin_memory) for w in islice(cycle(pool), len(steps)))
            stack.callback(batches.close)  # last, since it waits for a worker to answer or to die
            for first in range(min(workers, len(steps))):
                pool.append(_Worker(make_batch, steps[first::workers]))
                stack.callback(pool[-1].kill)
        for batch in batches:
            yield (batch if copy_stream is None else batch.to_gpu(copy_stream)).unflatten()


class _Worker:
    """A process that makes the batches of some steps, each while the one before is in use."""

    def __init__(self, make_batch: Callable[[int], Any], steps: range) -> None:
        # A plain fork would inherit CUDA's and the object store clients' threads in a broken state.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["trainer.model.packer"])  # so torch is imported only once
        self._connection, their_end = context.Pipe()
        with their_end:
            self._process = context.Process(
                target=_send_batches, args=(make_batch, steps, their_end), daemon=True
            )
            self._process.start()

    def receive(self, pin_memory: bool) -> FlatBatch:
        """Waits for the next batch. Raises a UserError if the data is at fault."""
        try:
            header = self._connection.recv()
            if isinstance(header, UserError):
                raise header
            layout, size = header
            buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pin_memory)
            with _as_socket(self._connection) as channel:
                _receive_into(channel, buffer.numpy().data)
        except EOFError:
            raise UserError(
                "a loader worker has ended. If it printed no error, the system probably killed it "
                "for lack of memory: lower --workers."
            ) from None
        return FlatBatch(layout, buffer)

    def kill(self) -> None:
        self._process.kill()


def _send_batches(make_batch: Callable[[int], Any], steps: range, connection: Connection) -> None:
    """Runs in a worker. Sends each batch as a pickled header, and then the buffer's raw bytes."""
    for number in STOP_SIGNALS:  # they go to every process, but the trainer must save first
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)
    allocator.reuse_everything()
    with _as_socket(connection) as channel, suppress(ConnectionError):  # if the trainer has gone
        for step in steps:
            try:
                layout, buffer = FlatBatch.of(make_batch(step))
            except Exception as error:
                if not is_user_error(error):
                    raise
                connection.send(UserError(str(error)))
                return
            connection.send((layout, len(buffer)))
            channel.sendall(buffer.numpy().data)


def _as_socket(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)


def _receive_into(channel: socket.socket, missing: memoryview) -> None:
    """Fills the memory, usually in one system call, which leaves the GIL to the training step."""
    while missing:
        received = channel.recv_into(missing, flags=socket.MSG_WAITALL)
        if not received:
            raise EOFError
        missing = missing[received:]
