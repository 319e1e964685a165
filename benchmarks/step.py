"""Time the trainer's own optimizer step, and print one JSON line.

The workload, for every 32 triplets: 14 of two images, 7 of two concepts, 3 of an image and a
gloss, 8 image-text pairs, and two subgraphs of eight nodes, one of images and one of concepts.
Weights and inputs are random. Example:

    python benchmarks/step.py --against plain_step.py
"""

import copy
import json
import random
import statistics
import sys
import time
from contextlib import nullcontext
from itertools import count

import numpy as np
import torch
import tyro
from measure import measure
from torch.utils.flop_counter import FlopCounterMode

from schemas.records import Edge
from trainer.config.model import Precision
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine.device import choose_precision, default_device
from trainer.engine.ranks import World
from trainer.engine.step import TrainStep
from trainer.engine.transfer import to_device
from trainer.model.backbones import start_model
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import LazyImage
from trainer.model.tokenizer import tokenize
from trainer.pretraining.collate import PretrainBatch, collate
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.samples import SampledEntity, SubgraphSample, TripletSample

# The least and the most tokens of a text, with its start and end tokens. None is an image.
CONCEPT, RELATION, CAPTION, GLOSS = (3, 6), (3, 5), (9, 19), (8, 40)
FORMS = [(14, None, None), (7, CONCEPT, CONCEPT), (3, None, GLOSS), (8, None, CAPTION)]
RELATIONS = 82
SYLLABLES = [a + b + c for a in "bcdfghlmnprstw" for b in "aeiou" for c in "bdglmnprst"]
WORDS = [word for word in SYLLABLES if len(tokenize(word)) == 3]  # one token each
_ids = count()


def random_text(lengths: tuple[int, int]) -> str:
    return " ".join(random.choices(WORDS, k=random.randint(*lengths) - 2))


def random_entity(lengths: tuple[int, int] | None) -> SampledEntity:
    id = str(next(_ids))
    noise = LazyImage(id, lambda size: np.random.randint(256, size=(size, size, 3), dtype=np.uint8))
    return SampledEntity(id, random_text(lengths) if lengths else noise)


def random_batch(size: int, model: KnowledgeClip) -> PretrainBatch:
    relations = model.config.relations
    samples = [
        TripletSample(
            random_entity(head),
            random.choice(relations),
            random_entity(tail),
            distilled=tail is CAPTION or n % 4 == 0,
            is_pair=tail is CAPTION,
        )
        for number, head, tail in FORMS
        for n in range(number * size // 32)
    ]
    edges = tuple(Edge(node, relations[0], (node - 1) // 2) for node in range(1, 8))
    graphs = [
        SubgraphSample(number, [random_entity(kind) for _ in range(8)], edges)
        for number, kind in enumerate([None, CONCEPT] * (size // 32))
    ]
    return collate(samples, graphs, model.packer, relations)


def time_step(
    backbone: str, batch_size: int, steps: int, runtime: RuntimeConfig
) -> tuple[float, float]:
    """The median seconds, and the TFLOP of the step that warms up."""
    random.seed(0)
    world = World(default_device())
    model = start_model(backbone, None, [random_text(RELATION) for _ in range(RELATIONS)])
    torch.nn.init.normal_(model.projection, std=0.02)  # as after the first steps
    objective = Pretraining(model, copy.deepcopy(model.towers), LossWeights())
    train_step = TrainStep(objective, Recipe(batch_size=batch_size), runtime, world)
    seconds, counter = [], FlopCounterMode(display=False)
    for step in range(steps + 1):
        batch = to_device(random_batch(batch_size, model), world.device)
        start = time.perf_counter()
        with nullcontext() if step or runtime.compile else counter:
            loss = train_step(step, [batch])["loss"]
        if not loss.isfinite().item():  # also waits for the device
            raise SystemExit("the loss is not finite")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), counter.get_total_flops() / 1e12


def main(
    backbone: str = "ViT-B-32-quickgelu",
    batch_size: int = 32,
    steps: int = 3,
    precision: Precision = "auto",
    compile: bool = False,
    against: str | None = None,
) -> None:
    """
    Args:
        backbone: An open_clip ViT.
        batch_size: Triplets, a multiple of 32.
        steps: Timed steps, after one to warm up. The median counts.
        precision: auto is what the trainer would choose.
        compile: As the trainer's flag.
        against: A script with the same flags and output. Runs it and this one in turn, each in
            a process of its own, and adds the ratio and the peak memory of each.
    """
    if batch_size <= 0 or batch_size % 32:
        raise SystemExit("--batch-size must be a positive multiple of 32")
    device = default_device()
    precision = choose_precision(precision, device)
    setup = {"backbone": backbone, "batch_size": batch_size, "steps": steps, "precision": precision}
    if against is None:
        seconds, tflop = time_step(
            backbone, batch_size, steps, RuntimeConfig(precision, compile=compile)
        )
        rate = round(batch_size / seconds, 2)
        metrics = {"step_seconds": round(seconds, 4), "triplets_per_second": rate}
        metrics |= {"tflop": round(tflop, 2)} if tflop else {}
    else:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in setup.items()]
        peer = measure([sys.executable, against, *flags])
        ours = measure([sys.executable, __file__, *flags, *["--compile"] * compile])
        peer_seconds, seconds = (json.loads(run.output)["step_seconds"] for run in (peer, ours))
        metrics = {
            **json.loads(ours.output),
            "peer_step_seconds": peer_seconds,
            "ratio": round(peer_seconds / seconds, 2),
            "peak_gb": ours.peak_gb,
            "peer_peak_gb": peer.peak_gb,
        }
    print(json.dumps({**setup, "device": device.type, **metrics}))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
