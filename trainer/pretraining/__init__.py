"""Pre-training on graphs and pairs: its losses, its held-out scores, and its set-up."""
