"""Experiments on model quality. Speed is measured in benchmarks/."""
