"""Scores two models on one task, and says how far the difference can be trusted."""
