"""Writes a build: its shards, its row counts, its index and its manifest."""
