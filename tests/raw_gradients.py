"""Run by torchrun: saves the gradients of one global batch, before Adam hides a wrong factor."""

import sys

import torch
from reference import gradients, stirred_model

from schemas.reader import Build
from trainer.data.stream import Stream
from trainer.hardware import World, join_world
from trainer.options import Execution, LossWeights, Recipe
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.setup import Batches
from trainer.step import Stepper


def raw_gradients(shards, size, each, world=None):
    world = world or World(torch.device("cpu"))
    build = Build(str(shards))
    model, teacher = (stirred_model(build.manifest.relations, seed) for seed in (0, 1))
    objective = Pretraining(model, teacher.towers, LossWeights())
    stepper = Stepper(objective, Recipe(drop_path=0), Execution("fp32"), world)
    batches = Batches(Stream(build, size, seed=0), model)
    found = []
    for step in range(3):
        pieces = [batches(step, world.rank * each + n, world.size * each) for n in range(each)]
        loss = stepper.backward(step, pieces)["loss"]
        found.append({"loss": loss, **gradients(model)})
    return found


if __name__ == "__main__":
    shards, output, *cases = sys.argv[1:]
    with join_world() as world:
        results = [raw_gradients(shards, *map(int, case.split("x")), world) for case in cases]
        torch.save(results, f"{output}/{world.rank}.pt")
