"""Inspection of a finished build."""
