"""Run by torchrun: the trainer, with an access key for each rank and a NaN on one at one step."""

import math
import os
import sys

from trainer import train
from trainer.pretraining.objective import Pretraining

os.environ["AWS_ACCESS_KEY_ID"] = f"rank{os.environ['RANK']}"
forward, calls = Pretraining.forward, []


def poisoned(self, batch):
    features = forward(self, batch)
    calls.append(batch)
    if os.environ["RANK"] == "1" and len(calls) == 3:
        features["tails"] = features["tails"] * math.nan
    return features


Pretraining.forward = poisoned
train.main(sys.argv[1:])
