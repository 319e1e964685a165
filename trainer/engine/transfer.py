"""Moves a batch between processes and to a GPU as one buffer, however many tensors it has.

A micro-batch has about 40 tensors, most of them tiny. One at a time, each would cost a message
from the worker, a pinned allocation and a copy to the GPU.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

ALIGNMENT = 256  # of each tensor's first byte, as GPU kernels expect of a new allocation


@dataclass(frozen=True)
class _Place:
    """Where one tensor lies in the buffer."""

    bytes: slice
    dtype: torch.dtype
    shape: tuple[int, ...]

    def view(self, buffer: Tensor) -> Tensor:
        return buffer[self.bytes].view(self.dtype).view(self.shape)


class FlatBatch(NamedTuple):
    """A nest of tuples, lists and dicts, whose tensors lie end to end in one buffer."""

    layout: Any  # the nest, with a _Place for each tensor
    buffer: Tensor  # [bytes], uint8

    @classmethod
    def of(cls, batch: Any, pin_memory: bool = False) -> "FlatBatch":
        """Copies the batch's tensors, which must be on the CPU, into a new buffer."""
        placed: list[tuple[_Place, Tensor]] = []
        size = 0

        def place(tensor: Tensor) -> _Place:
            nonlocal size
            found = _Place(slice(size, size + tensor.nbytes), tensor.dtype, tuple(tensor.shape))
            size += tensor.nbytes + -tensor.nbytes % ALIGNMENT
            placed.append((found, tensor))
            return found

        layout = tree_map_only(Tensor, place, batch)
        buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pin_memory)
        for found, tensor in placed:
            found.view(buffer).copy_(tensor)
        return cls(layout, buffer)

    def unflatten(self) -> Any:
        """Returns the batch, whose tensors are views of the buffer."""
        return tree_map_only(_Place, lambda place: place.view(self.buffer), self.layout)

    def to_gpu(self, copy_stream: torch.cuda.Stream) -> "FlatBatch":
        """Copies a pinned buffer on a stream of its own, for use on the current stream.

        The host runs ahead of the GPU, so the copy overlaps the previous step.
        """
        with torch.cuda.stream(copy_stream):
            buffer = self.buffer.to(copy_stream.device, non_blocking=True)
        compute_stream = torch.cuda.current_stream(copy_stream.device)
        compute_stream.wait_stream(copy_stream)
        buffer.record_stream(compute_stream)
        return self._replace(buffer=buffer)


def to_device(batch: Any, device: torch.device) -> Any:
    """Returns a copy of any nest of tuples, lists and dicts, with its tensors on the device."""
    return tree_map_only(Tensor, lambda x: x.to(device, non_blocking=True), batch)
