"""Trains Knowledge-CLIP from shards."""
