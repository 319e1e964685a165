"""Runs a model without gradients: encodes queries, and ranks candidates."""
