"""Trains, fine-tunes and evaluates Knowledge-CLIP. `trainer.api` is for use from Python."""
