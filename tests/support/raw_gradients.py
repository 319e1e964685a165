"""Run by torchrun: saves the gradients of one global batch, before Adam hides a wrong factor."""

import sys

import torch

from schemas.shard_reader import ShardReader
from tests.support.reference import gradients, stirred_model
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine.ranks import World, join_world
from trainer.engine.step import TrainStep
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.setup import PretrainBatches
from trainer.pretraining.stream import Stream


def raw_gradients(shards, size, each, world=None):
    world = world or World(torch.device("cpu"))
    build = ShardReader(str(shards))
    model, teacher = (stirred_model(build.manifest.relations, seed) for seed in (0, 1))
    objective = Pretraining(model, teacher.towers, LossWeights())
    train_step = TrainStep(objective, Recipe(drop_path=0), RuntimeConfig("fp32"), world)
    batches = PretrainBatches(Stream(build, size, seed=0), model)
    found = []
    for step in range(3):
        pieces = [batches(step, world.rank * each + n, world.size * each) for n in range(each)]
        loss = train_step.backward(step, pieces)["loss"]
        found.append({"loss": loss, **gradients(model)})
    return found


if __name__ == "__main__":
    shards, output, *cases = sys.argv[1:]
    with join_world() as world:
        results = [raw_gradients(shards, *map(int, case.split("x")), world) for case in cases]
        torch.save(results, f"{output}/{world.rank}.pt")
