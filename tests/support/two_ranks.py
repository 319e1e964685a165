"""The trainer, for torchrun, with an S3 access key for each rank and a NaN on rank 1 at step 3."""

import math
import os
import sys
from itertools import count

from trainer import train
from trainer.pretraining.objective import Pretraining

os.environ["AWS_ACCESS_KEY_ID"] = f"rank{os.environ['RANK']}"
real_forward = Pretraining.forward
steps = count(1)


def forward_with_a_nan(self, batch):
    features = real_forward(self, batch)
    if next(steps) == 3 and os.environ["RANK"] == "1":
        features["tails"] = features["tails"] * math.nan
    return features


if __name__ == "__main__":  # the loader's workers import this file too
    Pretraining.forward = forward_with_a_nan
    train.main(sys.argv[1:])
