"""A user's own graph: tables of triplets, and optionally of entities and of relations."""

from pipeline.sources.graph.files import locate
from pipeline.sources.graph.planning import plan

__all__ = ["locate", "plan"]
