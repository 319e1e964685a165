"""Saves and loads models: checkpoints, exports and a run's folder."""
