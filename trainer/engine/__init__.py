"""The training loop that pre-training and fine-tuning share, and its parts."""
