"""Fine-tuning on any task's matching, with the loop that pre-training uses."""
