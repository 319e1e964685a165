"""Computes the gradients of a few global batches, before Adam could hide a wrong factor in them.

Under torchrun it takes the shards, an output folder and cases such as 16x3 (a batch of 16, with 3
micro-batches on each rank), and saves each rank's gradients there.
"""

import sys
from functools import partial

import torch

from schemas.shard_reader import ShardReader
from tests.support.reference import gradients, perturbed_model
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine.ranks import World, join_world
from trainer.engine.step import TrainStep
from trainer.pretraining.collate import make_batch
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.stream import Stream


def raw_gradients(shards, batch_size, per_rank=1, world=None):
    """Returns the loss and the gradients of each of three steps, with no update between them."""
    world = world or World(torch.device("cpu"))
    reader = ShardReader(str(shards))
    model, teacher = (perturbed_model(reader.manifest.relations, seed) for seed in (0, 1))
    objective = Pretraining(model, teacher.towers, LossWeights())
    train_step = TrainStep(objective, Recipe(drop_path=0), RuntimeConfig("fp32"), world)
    stream = Stream(reader, batch_size, seed=0)
    batch = partial(make_batch, stream, model.packer, model.config.relations)
    indices = range(world.rank * per_rank, (world.rank + 1) * per_rank)
    by_step = []
    for step in range(3):
        micro_batches = [batch(step, index, world.size * per_rank) for index in indices]
        loss = train_step.backward(step, micro_batches)["loss"]
        by_step.append({"loss": loss, **gradients(model)})
    return by_step


if __name__ == "__main__":
    shards, output, *cases = sys.argv[1:]
    with join_world() as world:
        results = [raw_gradients(shards, *map(int, case.split("x")), world) for case in cases]
        torch.save(results, f"{output}/{world.rank}.pt")
