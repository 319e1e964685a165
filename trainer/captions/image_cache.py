"""Keeps a frozen image tower's embeddings of the shards' pairs on disk, one file for each shard.

A file's name is a hash of the tower's weights, the precision and the shard. So any later run with
the same three starts at once, and no run can be given another's embeddings.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from schemas.io import storage
from schemas.io.images import load_stored
from schemas.runtime.console import progress
from schemas.runtime.threads import prefetch
from schemas.shard_reader import ShardReader
from trainer.config.model import Precision
from trainer.engine.device import autocast, inference_precision
from trainer.engine.ranks import World
from trainer.engine.transfer import to_device
from trainer.inference.encoding import TOKENS_PER_BATCH
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import LazyImage


class ImageCache:
    """Looks up the embedding of a pair's image by the record's number.

    It holds only file names, so it is cheap to send to a worker, and its memory does not grow.
    """

    def __init__(
        self,
        reader: ShardReader,
        model: KnowledgeClip,
        folder: Path,
        precision: Precision,
        world: World,
    ) -> None:
        """Computes the files that are missing. The ranks of each machine share that work."""
        precision = inference_precision(precision, world.device)
        tower_folder = folder.expanduser() / f"{_tower_hash(model)}-{precision}"
        shards = list(reader.shards("pairs"))
        self._numbers = [numbers for _, numbers in shards]
        self._paths = [tower_folder / f"{shard.sha256}.npy" for shard, _ in shards]

        share = list(zip(self._paths, self._numbers, strict=True))
        share = share[world.rank % world.local_size :: world.local_size]
        if missing := [(path, numbers) for path, numbers in share if not path.exists()]:
            world.say(f"Embedding the images once. Later runs find them in {tower_folder}.")
            total, done = sum(len(numbers) for _, numbers in missing), 0
            with progress("images") as show:
                for path, numbers in missing:
                    rows = []
                    for embeddings in _embed(reader, numbers, model.to(world.device), precision):
                        rows.append(embeddings)
                        done += len(embeddings)
                        if world.is_main:
                            show(done, total, "")
                    with storage.atomic_write(str(path)) as draft, draft.open("wb") as file:
                        np.save(file, torch.cat(rows).numpy())
        world.barrier()

    def __getitem__(self, number: int) -> Tensor:
        """Returns one record's embedding, [embed_dim]."""
        shard = bisect_right(self._numbers, number, key=lambda numbers: numbers.start) - 1
        rows = np.load(self._paths[shard], mmap_mode="r")
        return torch.tensor(rows[number - self._numbers[shard].start])

    def spread_sample(self, size: int) -> tuple[Tensor, Tensor]:
        """Returns the numbers and embeddings of about `size` records, evenly from all shards."""
        stride = -(-sum(map(len, self._numbers)) // size)
        numbers = [number for numbers in self._numbers for number in numbers[::stride]]
        rows = [np.array(np.load(path, mmap_mode="r")[::stride]) for path in self._paths]
        return torch.tensor(numbers), torch.from_numpy(np.concatenate(rows))


def _tower_hash(model: KnowledgeClip) -> str:
    """Returns a hash of all that decides an image's embedding."""
    visual = model.towers.clip.visual
    settings = model.config.clip["vision_cfg"], model.config.clip.get("quick_gelu", False)
    digest = hashlib.sha256(f"{settings} {model.config.mean} {model.config.std}".encode())
    for weight in visual.parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _embed(
    reader: ShardReader, numbers: range, model: KnowledgeClip, precision: Precision
) -> Iterator[Tensor]:
    """Yields the embeddings of these records' images, a batch at a time, on the CPU."""
    batch_size = max(1, TOKENS_PER_BATCH[model.device.type] // model.packer.image_tokens)

    def images(batch: tuple[int, ...]) -> list[LazyImage]:
        return [
            LazyImage(key, partial(load_stored, record.members["jpg"]))
            for key, record in reader.read(batch)
        ]

    with ThreadPoolExecutor() as decoders:
        batches = map(images, batched(numbers, batch_size))
        for inputs in prefetch(model.packer.pack_parts(batch, decoders.map) for batch in batches):
            with torch.no_grad(), autocast(precision, model.device):
                features = model.towers(to_device(inputs, model.device), keep_tokens=False)
            yield features.embeddings.cpu()
