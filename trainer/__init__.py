"""Trains, fine-tunes and evaluates Knowledge-CLIP. `trainer.api` is for use from Python."""

import os

# Huge pages for large CPU tensors: a step otherwise spends a tenth of its time in page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
