"""Trains, fine-tunes and evaluates Knowledge-CLIP. `trainer.api` uses a model from Python."""

import os

# Ask PyTorch for transparent huge pages for large CPU tensors. Without them, a training step spends
# a tenth of its time in page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
